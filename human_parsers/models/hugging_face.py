"""A segmentation model that Transformers itself implements. Remote code is never run."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from human_parsers.models.adapter import unreadable
from human_parsers.models.modules import TorchAdapter
from human_parsers.networks.blocks import resized
from manifests.support.errors import InputError, first_few
from manifests.support.records import read_text

INTERPOLATION_BY_RESAMPLE = {1: "pillow-lanczos", 2: "pillow-bilinear", 3: "pillow-bicubic"}
# Those that predict a class and a mask for each query, with the size at which their own
# post-processing joins the masks.
MASK_SIZES = {"mask2former": (384, 384), "maskformer": None}
MASK_SIZE_DIVISOR = 32
KERNELS_SWITCH = "USE_HUB_KERNELS"


class HuggingFaceAdapter(TorchAdapter):
    def __init__(self, model: str) -> None:
        try:
            with _no_hub_kernels():
                network, missing, processor = _download(model)
        except (OSError, ValueError, RuntimeError, ImportError) as error:
            if isinstance(error, ModuleNotFoundError | InputError):
                raise
            raise unreadable(model, "a file or a Hugging Face segmentation model", error) from error
        if missing:
            raise InputError(
                f"{model} is not a trained segmentation model: it lacks {first_few(missing)}."
            )
        config = network.config
        digest = hashlib.sha256(config.to_json_string().encode())
        for tensor in network.float().state_dict().values():
            digest.update(tensor.numpy().tobytes())
        super().__init__(type(network).__name__, digest.hexdigest(), network.eval())
        self.model_type = config.model_type
        self.resizes_once = self.model_type in MASK_SIZES
        self.classes = config.num_labels if config.num_labels > 1 else None  # one is a sigmoid's
        names = tuple(str(config.id2label.get(index)) for index in range(config.num_labels))
        if self.classes and not all(re.fullmatch(r"(LABEL_)?\d+|None", name) for name in names):
            self.class_names = names
        if processor is not None:
            self.stated_preprocessing = _processor_settings(
                processor, self.model_type in MASK_SIZES
            )
        self.stated_preprocessing["align_corners"] = False
        self.stated_preprocessing["output"] = "logits"

    def _forward(self, inputs: Tensor) -> Any:
        output = super()._forward(inputs)
        if self.model_type not in MASK_SIZES or self._postprocess:
            return output
        masks = output["masks_queries_logits"].float()
        masks = resized(masks, MASK_SIZES[self.model_type] or masks.shape[2:], False).sigmoid()
        shares = output["class_queries_logits"].float().softmax(-1)[..., :-1]  # the last is none
        return {"logits": torch.einsum("bqc,bqhw->bchw", shares, masks)}


@contextmanager
def _no_hub_kernels() -> Iterator[None]:
    """Transformers would fetch compiled layers from the hub, if its `kernels` package is there."""
    before = os.environ.get(KERNELS_SWITCH)
    os.environ[KERNELS_SWITCH] = "NO"
    try:
        yield
    finally:
        del os.environ[KERNELS_SWITCH]
        os.environ.update({} if before is None else {KERNELS_SWITCH: before})


def _download(model: str) -> tuple[Any, list[str], dict[str, Any] | None]:
    """The network, the tensors that it lacks, and its image processor's settings."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)
    stated = read_text(Path(transformers.utils.cached_file(model, "config.json")))
    if kernel := re.search(r'attn_implementation\w*": *[^,]*"([^"]*/[^"]*)"', stated):
        raise InputError(
            f"{model} asks for remote code, {kernel[1]}. Remove that from config.json."
        )
    is_universal = config.model_type in MASK_SIZES
    auto = (
        "AutoModelForUniversalSegmentation" if is_universal else "AutoModelForSemanticSegmentation"
    )
    network, loading = getattr(transformers, auto).from_pretrained(
        model, trust_remote_code=False, output_loading_info=True
    )
    processor = None
    with suppress(OSError):
        if file := transformers.utils.cached_file(model, "preprocessor_config.json"):
            processor = json.loads(read_text(Path(file)))
    return network, sorted(loading["missing_keys"]), processor


def _processor_settings(processor: dict[str, Any], is_universal: bool) -> dict[str, Any]:
    """What an image processor's file says. What we cannot follow is left for the user to give."""
    settings: dict[str, Any] = {"pixel_range": 1 if processor.get("do_rescale", True) else 255}
    settings["channels"] = "bgr" if processor.get("do_flip_channel_order") else "rgb"
    if not processor.get("do_normalize", True):
        settings |= {"mean": 0, "std": 1}
    elif "image_mean" in processor:
        settings |= {"mean": processor["image_mean"], "std": processor["image_std"]}
    if not processor.get("do_resize", True):
        return settings | {"resize": "native"}
    size = processor.get("size")
    if not isinstance(size, dict):  # one side is a square's, but a mask transformer's shorter one
        sides = ["shortest_edge"] if is_universal else ["height", "width"]
        size = dict.fromkeys(sides, size) | {"longest_edge": processor.get("max_size", 1333)}
    exact = [size.get("height"), size.get("width")]
    bounds = [size.get("shortest_edge"), size.get("longest_edge")]
    interpolation = INTERPOLATION_BY_RESAMPLE.get(processor.get("resample", 2))
    if not interpolation or processor.get("do_center_crop"):
        return settings
    if all(exact):
        settings |= {"resize": "stretch", "size": exact, "interpolation": interpolation}
    elif all(bounds) and is_universal:
        settings |= {"resize": "fit", "size": bounds, "interpolation": interpolation}
    if is_universal:
        settings["size_divisor"] = processor.get("size_divisor", MASK_SIZE_DIVISOR) or 1
    return settings
