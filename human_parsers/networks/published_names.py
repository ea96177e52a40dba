"""Mappings from the built-in networks' layer names to their names in published checkpoints.

This file covers the ResNet-based networks that the trainer can build. Each other network has a
`checkpoint_names` method in its own file. Throughout, `ours` is a name or prefix in the built-in
network, and `theirs` is its counterpart in the checkpoint.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from torch import nn

from human_parsers.networks.blocks import ConvNormAct
from human_parsers.networks.resnet import ResNet

# Pairs of a layer's name in a built-in network and its name in the published checkpoint.
Names = Iterator[tuple[str, str]]


def unit_names(ours: str, conv: str, norm: str) -> Names:
    """Yield (layer name, name in the checkpoint) pairs for one convolution and its batch norm.

    `ours` names the `ConvNormAct`. `conv` and `norm` are its layers' names in the checkpoint.
    """
    yield from ((f"{ours}.conv", conv), (f"{ours}.norm", norm))


def numbered_names(ours: str, theirs: str, first: int = 0) -> Names:
    """Pair a `ConvNormAct`'s convolution and batch norm with their numbered checkpoint names.

    In the checkpoint they are layers `first` and `first + 1` of the `Sequential` named `theirs`.
    """
    return unit_names(ours, f"{theirs}.{first}", f"{theirs}.{first + 1}")


def _named(ours: str, theirs: str) -> Names:
    return unit_names(ours, f"{theirs}.conv", f"{theirs}.bn")


def resnet_names(
    backbone: ResNet, state: Collection[str], ours: str = "", theirs: str = ""
) -> Names:
    """Yield (layer name, name in the checkpoint) pairs for a ResNet backbone.

    `state` has the checkpoint's keys, which show whether its stem is named as in torchvision, timm,
    SCHP or mmsegmentation. `ours` and `theirs` are prefixes for the two names.
    """
    for index in range(len(backbone.stem)):
        if f"{theirs}stem.1.weight" in state:
            yield from numbered_names(f"{ours}stem.{index}", f"{theirs}stem", 3 * index)
        elif f"{theirs}conv1.0.weight" in state:
            norm = f"conv1.{3 * index + 1}" if index < 2 else "bn1"
            yield from unit_names(
                f"{ours}stem.{index}", f"{theirs}conv1.{3 * index}", theirs + norm
            )
        else:
            yield from unit_names(
                f"{ours}stem.{index}", f"{theirs}conv{index + 1}", f"{theirs}bn{index + 1}"
            )
    for index, stage in enumerate(backbone.stages):
        yield from residual_names(stage, f"{ours}stages.{index}", f"{theirs}layer{index + 1}")


def residual_names(blocks: nn.Module, ours: str, theirs: str) -> Names:
    """Yield (layer name, torchvision-style name) pairs for a sequence of residual blocks."""
    for name, module in blocks.named_modules():
        if isinstance(module, ConvNormAct):
            block, _, *place = name.split(".")
            unit, layer = f"{ours}.{name}", f"{theirs}.{block}"
            if place:
                number = int(place[0]) + 1
                yield from unit_names(unit, f"{layer}.conv{number}", f"{layer}.bn{number}")
            else:
                yield from numbered_names(unit, f"{layer}.downsample")


def _edge_parser_names(edge: str, decoder: str, fusion: str, *, second_unit: int) -> Names:
    for index in range(3):
        yield from numbered_names(f"edges.{index}", f"{edge}.conv{index + 1}")
    yield from (("edge_side", f"{edge}.conv4"), ("edge_out", f"{edge}.conv5"))
    yield from numbered_names("coarse", f"{decoder}.conv1")
    yield from numbered_names("fine", f"{decoder}.conv2")
    yield from numbered_names("decoder.0", f"{decoder}.conv3")
    yield from numbered_names("decoder.1", f"{decoder}.conv3", second_unit)
    yield from numbered_names("fusion.body", fusion)
    yield from (("decoder_out", f"{decoder}.conv4"), ("fusion.out", f"{fusion}.3"))


def _ce2p_names(context: str, edge: str, decoder: str, fusion: str) -> Names:
    for index in range(4):
        yield from numbered_names(f"context.pools.{index}", f"{context}.stages.{index}", 1)
    yield from numbered_names("context.merge", f"{context}.bottleneck")
    yield from _edge_parser_names(edge, decoder, fusion, second_unit=2)


def _pgecnet_names() -> Names:
    yield from numbered_names("context.plain", "layer5.conv1")
    for branch in range(4):
        ours, theirs = f"context.gated.{branch}", f"layer5.conv{branch + 2}"
        for index in range(branch + 1):
            yield from numbered_names(f"{ours}.gather.{index}", f"{theirs}.0.gather", 2 * index)
        yield from numbered_names(f"{ours}.project", theirs, 1)
    yield from numbered_names("context.merge", "layer5.conv_bn_dropout")
    yield from _edge_parser_names("edgelayer", "layer6", "layer7", second_unit=3)
    yield from numbered_names("auxiliary.body", "dsn")
    yield "auxiliary.out", "dsn.3"


def _segmenter_names() -> Names:
    yield from _named("head.body.merge", "decode_head.bottleneck")
    yield from _named("auxiliary.body", "auxiliary_head.convs.0")
    yield from (("head.out", "decode_head.conv_seg"), ("auxiliary.out", "auxiliary_head.conv_seg"))


def _pspnet_names() -> Names:
    for index in range(4):
        yield from _named(f"head.body.pools.{index}", f"decode_head.psp_modules.{index}.1")
    yield from _segmenter_names()


def _deeplab_names() -> Names:
    units = {"pool": "image_pool.1", "branches.0": "aspp_modules.0", "fine": "c1_bottleneck"}
    separable = {f"branches.{index}": f"aspp_modules.{index}" for index in (1, 2, 3)}
    separable |= {f"refine.{index}": f"sep_bottleneck.{index}" for index in (0, 1)}
    for ours, theirs in separable.items():
        units |= {f"{ours}.0": f"{theirs}.depthwise_conv", f"{ours}.1": f"{theirs}.pointwise_conv"}
    for ours, theirs in units.items():
        yield from _named(f"head.body.{ours}", f"decode_head.{theirs}")
    yield from _segmenter_names()


class KeyNames(NamedTuple):
    """How the checkpoints of one published architecture name their layers."""

    key_prefix: str  # a key prefix that this architecture has, and no earlier one in `KEY_NAMES`
    backbone_prefix: str
    head_names: dict[str, str]


KEY_NAMES = {
    "schp": KeyNames(
        "context_encoding.", "", dict(_ce2p_names("context_encoding", "edge", "decoder", "fushion"))
    ),
    "ce2p": KeyNames(
        "edge_layer.", "", dict(_ce2p_names("layer5", "edge_layer", "layer6", "layer7"))
    ),
    "pgecnet": KeyNames("layer5.conv_bn_dropout.", "", dict(_pgecnet_names())),
    "deeplabv3plus": KeyNames("decode_head.sep_bottleneck.", "backbone.", dict(_deeplab_names())),
    "pspnet": KeyNames("decode_head.psp_modules.", "backbone.", dict(_pspnet_names())),
}
