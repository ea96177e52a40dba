"""The table of architectures. Each network returns its heads by name; `logits` is the final one."""

from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from human_parsers.network_config import NetworkConfig
from human_parsers.networks.ce2p import ce2p, pgecnet
from human_parsers.networks.mmseg import deeplabv3plus, pspnet
from human_parsers.transforms.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing

FINAL_HEAD = "logits"
CLASSIFIERS = ("decoder_out.", "fusion.out.", "head.out.", "auxiliary.out.")  # how their keys begin
CAFFE_MEAN = (104.00698793, 116.66876762, 122.67891434)


class Architecture(NamedTuple):
    title: str
    build: Callable[[NetworkConfig], nn.Module]
    preprocessing: Preprocessing  # of its published checkpoints


_MMSEG = Preprocessing(
    resize="fit",
    size=(512, 2048),
    channels="rgb",
    mean=IMAGENET_MEAN,
    std=IMAGENET_STD,
    align_corners=False,
    average="probabilities",
)
ARCHITECTURES = {
    "schp": Architecture(
        "SCHP",
        ce2p,
        Preprocessing(
            resize="letterbox",
            size=(473, 473),
            channels="bgr",
            mean=IMAGENET_MEAN[::-1],
            std=IMAGENET_STD[::-1],
        ),
    ),
    "ce2p": Architecture(
        "CE2P",
        ce2p,
        # BGR pixels meet statistics in RGB order, as in the original.
        Preprocessing(
            resize="letterbox-ce2p",
            size=(384, 384),
            channels="bgr",
            mean=IMAGENET_MEAN,
            std=IMAGENET_STD,
        ),
    ),
    "pgecnet": Architecture(
        "PGECNet",
        pgecnet,
        Preprocessing(
            resize="stretch",
            size=(473, 473),
            channels="bgr",
            pixel_range=255,
            mean=CAFFE_MEAN,
            std=(1, 1, 1),
        ),
    ),
    "deeplabv3plus": Architecture("DeepLabv3+", deeplabv3plus, _MMSEG),
    "pspnet": Architecture("PSPNet", pspnet, _MMSEG),
}
