"""Blueprints that rebuild each published parser from the tensor shapes in its checkpoint.

A blueprint gives the network, its layers' names in the checkpoint, and its preprocessing.
"""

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

Shapes = Mapping[str, tuple[int, ...]]  # the shape of each tensor in a checkpoint, by key

LIP_CLASSES = 20
SCHP_NON_LIP_SIZE = (512, 512)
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
    """A published network without its weights, and everything needed to load and run it.

    Attributes:
        detail: The text in brackets after the architecture's title, such as the backbone's name.
        network: The module, with no weights loaded.
        names: The checkpoint's name for each layer, or single tensor, of `network`.
        preprocessing: How the authors prepare the network's input and read its output.
        is_input_known: False if the tensors do not reveal which preprocessing was used. The user
            must then give it, and only `align_corners` is taken from `preprocessing`.
        classes: The number of classes, or None if `datasets` determines it.
        datasets: The built-in datasets whose classes the network predicts. If there are several,
            the network takes a dataset's name as its second argument, and the first is the default.
        unused: A regular expression for the keys of tensors that the authors' inference never uses.
        has_abn: Whether the authors' normalisation layers may be InPlaceABN.
        plain_norms: The checkpoint's names of layers that are plain batch norm even with `has_abn`.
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
    """A published architecture: its title, how to recognise it, and how to build it.

    `blueprint` takes the checkpoint's tensor shapes, and the checkpoint's name for error messages.
    """

    title: str
    key_prefix: str  # a prefix of checkpoint keys that identifies it, if no earlier family matched
    blueprint: Callable[[Shapes, object], Blueprint]


def _shape(shapes: Shapes, key: str, origin: object) -> tuple[int, ...]:
    if key not in shapes:
        raise InputError(f"{origin} lacks the tensor {key}. Get the complete checkpoint.")
    return shapes[key]


def _on_builtin_resnet(name: str, shapes: Shapes, origin: object) -> Blueprint:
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
        preprocessing = preprocessing.model_copy(update={"size": SCHP_NON_LIP_SIZE})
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
        # HRNet's models for Cityscapes and other scenes have the same keys but other preprocessing.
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
    """Return the blueprint of Graphonomy's transfer model: CIHP to Pascal, or the reverse."""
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


# Families are tried in this order. CorrPM also has CE2P's key prefix, so it must come before CE2P.
FAMILIES = {
    "corrpm": Family("CorrPM", "nl_SEP.", _corrpm),
    **{
        name: Family(
            PUBLISHED_HEADS[name].TITLE, naming.key_prefix, partial(_on_builtin_resnet, name)
        )
        for name, naming in KEY_NAMES.items()
    },
    "hrnet-ocr": Family("HRNet-OCR", "ocr_distri_head.", partial(_hrnet, with_ocr=True)),
    "hrnet": Family("HRNet", "last_layer.3.", partial(_hrnet, with_ocr=False)),
    "mman": Family("MMAN", "U4.2.U3.", _mman),
    "graphonomy": Family("Graphonomy", "transpose_graph.", _transfer_graphonomy),
    "graphonomy-universal": Family("Graphonomy", "fc_graph_middle.", _universal_graphonomy),
    "grapy-ml": Family("Grapy-ML", "sem2_cihp.", _grapy_ml),
}
