"""The registry of segmentation heads. A head is everything in a network after the backbone.

Each class holds the settings of one kind of head, and builds the complete network. Recipes must be
readable without torch, so `build` imports torch only when it is called.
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
    """The base class for the settings of one kind of segmentation head.

    A subclass's fields become keys of a recipe's `[network]` table. The field `name` is the value
    of that table's `architecture` key.
    """

    TITLE: ClassVar[str]

    name: str

    @abstractmethod
    def build(self, backbone: Backbone, classes: int, input_size: Size) -> "nn.Module":
        """Build the complete network, backbone and head, with random weights.

        The network must store the backbone's module in its attribute `backbone`.
        """


class PublishedHead(Head):
    """The base class for heads from published papers, which have a known input preprocessing."""

    PREPROCESSING: ClassVar[Preprocessing]  # what the head's published checkpoints expect

    head_width: Annotated[float, Field(ge=1 / 16, le=4)] = 1.0  # scales the channel counts


class CE2P(PublishedHead):
    """The settings of the CE2P head, which fuses a parsing decoder with an edge branch."""

    TITLE = "CE2P"
    # As in the original code, BGR pixels are normalised with a mean and std in RGB order.
    PREPROCESSING = Preprocessing(
        resize="letterbox-ce2p",
        size=(384, 384),
        channels="bgr",
        mean=IMAGENET_MEAN,
        std=IMAGENET_STD,
    )

    def build(self, backbone: Backbone, classes: int, input_size: Size) -> "nn.Module":
        """Build a CE2P network on the given backbone, with random weights."""
        from human_parsers.networks.ce2p import ce2p

        stages = backbone.build(input_size, PublishedResNet("deep-64", 16))
        return ce2p(stages, classes, self.head_width)


class SCHP(CE2P):
    """The settings of the SCHP head, which is CE2P's architecture with different preprocessing."""

    TITLE = "SCHP"
    PREPROCESSING = Preprocessing(
        resize="letterbox",
        size=(473, 473),
        channels="bgr",
        mean=IMAGENET_MEAN[::-1],
        std=IMAGENET_STD[::-1],
    )


class PGECNet(PublishedHead):
    """The settings of the PGECNet head, a variant of CE2P with a gather-excite context module."""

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
        """Build a PGECNet for one input size. The backbone must be a ResNet at output stride 16."""
        from human_parsers.networks.ce2p import pgecnet

        if not isinstance(backbone, ResNetBackbone) or backbone.output_stride not in (None, 16):
            raise InputError(
                "PGECNet needs a ResNet backbone with output_stride 16, because its global "
                "convolution is sized for that feature map. Change the backbone or the head."
            )
        stages = backbone.build(input_size, PublishedResNet("7x7", 16, ceil_mode=True))
        return pgecnet(stages, classes, self.head_width, input_size)


class PSPNet(PublishedHead):
    """The settings of the PSPNet head, as mmsegmentation defines it."""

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
        """Build a PSPNet on the given backbone, or a DeepLabv3+ if the class sets `IS_ATROUS`."""
        from human_parsers.networks.mmseg import Segmenter

        stages = backbone.build(input_size, PublishedResNet("deep-32", 8))
        return Segmenter(stages, classes, self.head_width, atrous=self.IS_ATROUS)


class DeepLabV3Plus(PSPNet):
    """The settings of the DeepLabv3+ head, as mmsegmentation defines it."""

    TITLE = "DeepLabv3+"
    IS_ATROUS = True


class PatchHead(Head):
    """The settings of this project's own small head for a vision transformer's patch tokens.

    Its logits are aligned with pixel centres, so resize them with `align_corners=False`.
    """

    TITLE = "Patch head"

    head_channels: Annotated[int, Field(ge=8, le=2048)] = 192
    head_depth: Annotated[int, Field(ge=0, le=32)] = 1  # the number of residual blocks

    def build(self, backbone: Backbone, classes: int, input_size: Size) -> "nn.Module":
        """Build a network that has the patch head on the given backbone, with random weights."""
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
