"""Checkpoints with the key names of the published parsers that the trainer does not build."""

import zlib

import numpy as np
import torch

from human_parsers.models.blueprints import FAMILIES

# By case: the family, and the shapes that decide which of its networks is meant.
HRNET = {"transition1.0.0.weight": (48,)}
CASES = {
    "hrnet": ("hrnet", HRNET | {"last_layer.3.weight": (20,)}),
    "hrnet-ocr": ("hrnet-ocr", HRNET | {"cls_head.weight": (20,)}),
    "corrpm": ("corrpm", {"out_layer.weight": (20,)}),
    "mman": ("mman", {"U4.4.bias": (20,)}),
    "graphonomy": ("graphonomy", {"semantic.weight": (7,), "target_graph_2_fea.node_fea": ()}),
    "graphonomy-cihp": ("graphonomy", {"semantic.weight": (20,)}),
    "graphonomy-universal": ("graphonomy-universal", {}),
    "grapy-ml": ("grapy-ml", {}),
}
PERIOD = 100_003  # repeating so many random values is far quicker than drawing millions


def shapes_of(family, deciding):
    """Return each tensor's shape, under its name in a published checkpoint."""
    with torch.device("meta"):
        blueprint = FAMILIES[family].blueprint(deciding, "")
    names, shapes = blueprint.names, {}
    for key, tensor in blueprint.network.state_dict().items():
        layer, _, kind = key.rpartition(".")
        if kind != "num_batches_tracked":
            shapes[names.get(key) or f"{names[layer]}.{kind}"] = tuple(tensor.shape)
    return shapes


def weight(key, shape):
    """Make a tensor by formula, at a size that keeps the features from fading or overflowing."""
    count = int(np.prod(shape))
    drawn = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(min(count, PERIOD))
    values = torch.from_numpy(np.resize(drawn.astype(np.float32), shape))
    if "depthwise.weight" in key:
        return values / 4 + 0.1
    if len(shape) > 1:
        if len(shape) == 4 and shape[1] > 3:  # or a ReLU's mean would drown the picture
            values = 1.3 * (values - values.mean(1, keepdim=True))
        return values / (shape[0] if len(shape) == 2 else count / shape[0]) ** 0.5
    if key.endswith("running_var"):
        return 1 + values.abs() / 4
    ends_a_residual = key.endswith("bn3.weight") or ("branches" in key and "bn2.weight" in key)
    if key.endswith("weight"):
        scale = 0.3 if ends_a_residual or "fuse" in key else 1.0
        return scale * (values + 1.3).sign() * (1 + values / 8)
    return values / 32


def state_of(case):
    return {key: weight(key, shape) for key, shape in shapes_of(*CASES[case]).items()}
