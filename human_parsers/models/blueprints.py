"""For each published parser: the network that a checkpoint's tensors call for, and its input."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from torch import nn

from human_parsers.heads import CE2P, PUBLISHED_HEADS
from human_parsers.network_config import NetworkConfig
from human_parsers.networks import corrpm, graphonomy, grapy, hrnet, mman
from human_parsers.networks.published_names import KEY_NAMES, resnet_names
from human_parsers.networks.resnet import BLOCKS, ResNet
from human_parsers.transforms.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from manifests.support.errors import InputError
from manifests.support.records import validated

Shapes = Mapping[str, tuple[int, ...]]  # of a checkpoint's tensors, by key

LIP_CLASSES = 20
SCHP_SIZE_OFF_LIP = (512, 512)
HRNET_INPUT = Preprocessing(
    resize="stretch", size=(473, 473), channels="rgb", mean=IMAGENET_MEAN, std=IMAGENET_STD
)
MMAN_INPUT = Preprocessing(
    resize="stretch",
    size=(256, 256),
    interpolation="pillow-lanczos",
    scale_interpolation="pillow-lanczos",
    channels="rgb",
    mean=IMAGENET_MEAN,
    std=IMAGENET_STD,
    average="resized-probabilities",
)
XCEPTION_INPUT = Preprocessing(
    resize="native",
    scale_interpolation="pillow-bilinear",
    channels="bgr",
    mean=(0.5, 0.5, 0.5),
    std=(0.5, 0.5, 0.5),
)


class Blueprint(NamedTuple):
    """A network with no weights yet, and all that is needed to load and run it.

    Attributes:
        detail: What follows its family's title in brackets, such as the backbone.
        network: The module.
        names: For each of its layers, or single tensors, the name in the checkpoint.
        preprocessing: How the authors make its input and read its output.
        is_input_known: False if the tensors do not tell which input was used. The user must then
            give it, and only `align_corners` holds.
        classes: The number of its classes, unless it has `datasets`.
        datasets: The built-in datasets whose classes it gives. If there are several, the network
            takes one's name as its second argument, and the first is the default.
        unused: A pattern for the keys of tensors that the authors' test never reads.
        has_abn: Whether the authors' norms may be InPlaceABN.
        plain_norms: Those that are batch norm even then, by their names in the checkpoint.
    """

    detail: str
    network: nn.Module
    names: Mapping[str, str]
    preprocessing: Preprocessing
    is_input_known: bool = True
    classes: int | None = None
    datasets: tuple[str, ...] = ()
    unused: str | None = None
    has_abn: bool = False
    plain_norms: tuple[str, ...] = ()


class Family(NamedTuple):
    """One published architecture. `blueprint` takes the checkpoint's shapes and its name."""

    title: str
    telltale: str  # how some of its keys begin, and no earlier family's do
    blueprint: Callable[[Shapes, object], Blueprint]


def _shape(shapes: Shapes, key: str, origin: object) -> tuple[int, ...]:
    if key not in shapes:
        raise InputError(f"{origin} lacks the tensor {key}. Get the whole checkpoint.")
    return shapes[key]


def _on_our_resnet(name: str, shapes: Shapes, origin: object) -> Blueprint:
    naming = KEY_NAMES[name]
    final = naming.head_names.get("fusion.out") or naming.head_names["head.out"]
    classes = _shape(shapes, f"{final}.weight", origin)[0]
    last = max((int(m[1]) for key in shapes if (m := re.search(r"layer3\.(\d+)", key))), default=0)
    depth = next((depth for depth, counts in BLOCKS.items() if counts[2] > last), 101)
    table = {"backbone": {"name": "resnet", "depth": depth}, "head": {"name": name}}
    config = validated(NetworkConfig, table | {"classes": classes}, origin)
    network = config.build()
    backbone = network.get_submodule("backbone")
    assert isinstance(backbone, ResNet)
    names = dict(resnet_names(backbone, shapes, "backbone.", naming.backbone_prefix))
    preprocessing = PUBLISHED_HEADS[name].PREPROCESSING
    if name == "schp" and classes != LIP_CLASSES:
        preprocessing = preprocessing.model_copy(update={"size": SCHP_SIZE_OFF_LIP})
    return Blueprint(
        detail=config.backbone.title,
        network=network,
        names=names | naming.head_names,
        preprocessing=preprocessing,
        classes=classes,
        has_abn=name in ("schp", "ce2p", "pgecnet"),
    )


def _hrnet(shapes: Shapes, origin: object, *, with_ocr: bool) -> Blueprint:
    width = _shape(shapes, "transition1.0.0.weight", origin)[0]
    classes = _shape(shapes, "cls_head.weight" if with_ocr else "last_layer.3.weight", origin)[0]
    network = hrnet.HRNet(width, classes, with_ocr=with_ocr)
    return Blueprint(
        detail=f"W{width}",
        network=network,
        names=dict(network.checkpoint_names()),
        preprocessing=HRNET_INPUT.model_copy(update={"align_corners": network.align_corners}),
        # Its models of Cityscapes and other scenes have the same keys, and other inputs.
        is_input_known=classes == LIP_CLASSES,
        classes=classes,
        has_abn=True,
    )


def _corrpm(shapes: Shapes, origin: object) -> Blueprint:
    classes = _shape(shapes, "out_layer.weight", origin)[0]
    network = corrpm.CorrPM(classes)
    return Blueprint(
        detail="ResNet-101",
        network=network,
        names=dict(network.checkpoint_names()),
        preprocessing=CE2P.PREPROCESSING,
        classes=classes,
        unused=corrpm.UNUSED_KEYS,
        has_abn=True,
        plain_norms=corrpm.PLAIN_NORMS,
    )


def _mman(shapes: Shapes, origin: object) -> Blueprint:
    classes = _shape(shapes, "U4.4.bias", origin)[0]
    network = mman.MMAN(classes)
    return Blueprint(
        detail="ResNet-101, per-image norm statistics",
        network=network,
        names=dict(network.checkpoint_names()),
        preprocessing=MMAN_INPUT,
        classes=classes,
        unused=mman.UNUSED_KEYS,
    )


def _transfer_graphonomy(shapes: Shapes, origin: object) -> Blueprint:
    """Plan the model that parses Pascal with help from CIHP, or the one that does the reverse."""
    source, target = graphonomy.CIHP, graphonomy.PASCAL
    if _shape(shapes, "semantic.weight", origin)[0] == graphonomy.class_count(source):
        source, target = target, source
    has_pixel_rows = "target_graph_2_fea.node_fea" in shapes
    network = graphonomy.TransferGraphonomy(source, target, has_pixel_rows=has_pixel_rows)
    source_prefix = "" if "graph_conv1.weight" in shapes else "source_"
    return Blueprint(
        detail="Xception",
        network=network,
        names=dict(network.checkpoint_names(source_prefix)),
        preprocessing=XCEPTION_INPUT,
        datasets=(target,),
        unused=graphonomy.UNUSED_TRANSFER_KEYS,
    )


def _universal_graphonomy(shapes: Shapes, origin: object) -> Blueprint:
    network = graphonomy.UniversalGraphonomy()
    return Blueprint(
        detail="Xception, universal",
        network=network,
        names=dict(network.checkpoint_names()),
        preprocessing=XCEPTION_INPUT,
        datasets=(graphonomy.CIHP, graphonomy.PASCAL, graphonomy.ATR),
        unused=graphonomy.UNUSED_UNIVERSAL_KEYS,
    )


def _grapy_ml(shapes: Shapes, origin: object) -> Blueprint:
    network = grapy.GrapyML()
    return Blueprint(
        detail="Xception",
        network=network,
        names=dict(network.checkpoint_names()),
        preprocessing=XCEPTION_INPUT,
        datasets=tuple(grapy.GROUPS),
        unused=grapy.UNUSED_KEYS,
    )


# In the order in which they are tried. CorrPM also has CE2P's telltale, and so comes before it.
FAMILIES = {
    "corrpm": Family("CorrPM", "nl_SEP.", _corrpm),
    **{
        name: Family(PUBLISHED_HEADS[name].TITLE, naming.telltale, partial(_on_our_resnet, name))
        for name, naming in KEY_NAMES.items()
    },
    "hrnet-ocr": Family("HRNet-OCR", "ocr_distri_head.", partial(_hrnet, with_ocr=True)),
    "hrnet": Family("HRNet", "last_layer.3.", partial(_hrnet, with_ocr=False)),
    "mman": Family("MMAN", "U4.2.U3.", _mman),
    "graphonomy": Family("Graphonomy", "transpose_graph.", _transfer_graphonomy),
    "graphonomy-universal": Family("Graphonomy", "fc_graph_middle.", _universal_graphonomy),
    "grapy-ml": Family("Grapy-ML", "sem2_cihp.", _grapy_ml),
}
