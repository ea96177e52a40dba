"""The registry of heads: all of a network that follows its backbone.

Each class is one kind's settings, and builds the whole network. Recipes are read without torch, so
`build` imports it when it is called.
"""

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from human_parsers.backbones import Backbone, PublishedResNet, ResNetBackbone, Size
from human_parsers.transforms.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from manifests.support.errors import InputError
from manifests.support.records import Record

if TYPE_CHECKING:
    from torch import nn

CAFFE_MEAN = (104.00698793, 116.66876762, 122.67891434)


class Head(Record):
    """A subclass's fields are keys of a recipe's `[network]`, and `name` is its `architecture`."""

    TITLE: ClassVar[str]

    name: str

    @abstractmethod
    def build(self, backbone: Backbone, classes: int, input_size: Size) -> "nn.Module":
        """The network, with random weights, and the backbone's module as its `backbone`."""


class PublishedHead(Head):
    PREPROCESSING: ClassVar[Preprocessing]  # of its published checkpoints

    head_width: Annotated[float, Field(ge=1 / 16, le=4)] = 1.0  # scales its channel counts


class CE2P(PublishedHead):
    TITLE = "CE2P"
    # BGR pixels meet statistics in RGB order, as in the original.
    PREPROCESSING = Preprocessing(
        resize="letterbox-ce2p",
        size=(384, 384),
        channels="bgr",
        mean=IMAGENET_MEAN,
        std=IMAGENET_STD,
    )

    def build(self, backbone: Backbone, classes: int, input_size: Size) -> "nn.Module":
        from human_parsers.networks.ce2p import ce2p

        stages = backbone.build(input_size, PublishedResNet("deep-64", 16))
        return ce2p(stages, classes, self.head_width)


class SCHP(CE2P):
    TITLE = "SCHP"
    PREPROCESSING = Preprocessing(
        resize="letterbox",
        size=(473, 473),
        channels="bgr",
        mean=IMAGENET_MEAN[::-1],
        std=IMAGENET_STD[::-1],
    )


class PGECNet(PublishedHead):
    TITLE = "PGECNet"
    PREPROCESSING = Preprocessing(
        resize="stretch",
        size=(473, 473),
        channels="bgr",
        pixel_range=255,
        mean=CAFFE_MEAN,
        std=(1, 1, 1),
    )

    def build(self, backbone: Backbone, classes: int, input_size: Size) -> "nn.Module":
        from human_parsers.networks.ce2p import pgecnet

        if not isinstance(backbone, ResNetBackbone) or backbone.output_stride not in (None, 16):
            raise InputError("PGECNet's global kernel is sized for a ResNet of output_stride 16.")
        stages = backbone.build(input_size, PublishedResNet("7x7", 16, ceil_mode=True))
        return pgecnet(stages, classes, self.head_width, input_size)


class PSPNet(PublishedHead):
    TITLE = "PSPNet"
    IS_ATROUS: ClassVar[bool] = False
    PREPROCESSING = Preprocessing(
        resize="fit",
        size=(512, 2048),
        channels="rgb",
        mean=IMAGENET_MEAN,
        std=IMAGENET_STD,
        align_corners=False,
        average="probabilities",
    )

    def build(self, backbone: Backbone, classes: int, input_size: Size) -> "nn.Module":
        from human_parsers.networks.mmseg import Segmenter

        stages = backbone.build(input_size, PublishedResNet("deep-32", 8))
        return Segmenter(stages, classes, self.head_width, atrous=self.IS_ATROUS)


class DeepLabV3Plus(PSPNet):
    TITLE = "DeepLabv3+"
    IS_ATROUS = True


class PatchHead(Head):
    """Ours, for a transformer. Its logits lie at the centres of their pixels."""

    TITLE = "Patch head"

    head_channels: Annotated[int, Field(ge=8, le=2048)] = 192
    head_depth: Annotated[int, Field(ge=0, le=32)] = 1  # residual blocks

    def build(self, backbone: Backbone, classes: int, input_size: Size) -> "nn.Module":
        from human_parsers.networks.patch_parser import PatchParser

        stages = backbone.build(input_size, None)
        return PatchParser(stages, classes, self.head_channels, self.head_depth)


PUBLISHED_HEADS: dict[str, type[PublishedHead]] = {
    "schp": SCHP,
    "ce2p": CE2P,
    "pgecnet": PGECNet,
    "deeplabv3plus": DeepLabV3Plus,
    "pspnet": PSPNet,
}
HEADS: dict[str, type[Head]] = {**PUBLISHED_HEADS, "patch": PatchHead}
