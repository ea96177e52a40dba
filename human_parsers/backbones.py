"""The registry of backbones.

Each class holds the settings of one kind of backbone, builds its torch module and loads its
pretrained weights. Recipes must be readable without torch, so the methods import torch only when
they are called.
"""

import re
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from human_parsers.transforms.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from human_parsers.weights.downloads import Download, how_to_log_in
from manifests.support.errors import InputError
from manifests.support.records import Record

if TYPE_CHECKING:
    from human_parsers.networks.blocks import Stages

Size = tuple[int, int]
Stem = Literal["7x7", "deep-32", "deep-64"]
Stride = Literal[8, 16, 32]

STAGES = 4  # the number of backbone stages that a published head reads


class PublishedResNet(NamedTuple):
    """The ResNet settings that a segmentation head was published with.

    They are the defaults of a ResNet backbone under that head. Other kinds of backbone ignore their
    values.
    """

    stem: Stem
    output_stride: Stride
    ceil_mode: bool = False


class InputNormalisation(NamedTuple):
    """The input normalisation and channel order that a backbone's pretrained weights expect.

    The input is (pixel − mean) / std, with pixels from 0 to 1.
    """

    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    is_bgr: bool = False


class Backbone(Record):
    """The base class for the settings of one kind of backbone.

    A subclass's fields become keys of a recipe's `[network]` table. The field `name` is the value
    of that table's `backbone` key.
    """

    # The value of a recipe's `pretrained` that selects this backbone's default weights, if any.
    DEFAULT_WEIGHTS: ClassVar[str | None] = None
    # The pretraining data of those weights, if it goes beyond ImageNet. A result must declare it.
    EXTRA_DATA: ClassVar[str] = ""
    # Whether the module is defined in this package. Another library's module may compute buffers
    # as it is built, which rules out the meta device, and may leave parameters unused.
    IS_BUILTIN: ClassVar[bool] = False
    # An example name such as `timm:convnext_tiny`, if this backbone's names have a colon suffix.
    EXAMPLE: ClassVar[str | None] = None

    name: str

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        if not re.fullmatch(r"[^:]+:[\w.]+" if self.EXAMPLE else "[^:]+", self.name):
            like = self.EXAMPLE or self.name.partition(":")[0]
            raise ValueError(f"the backbone must be named like {like}, not {self.name!r}")
        return self

    @property
    def title(self) -> str:
        """Return the backbone's name as it is shown to the user."""
        return self.name

    @property
    def download(self) -> Download | None:
        """Return the download of the backbone's default weights, or None if they are not pinned.

        Pinned weights have a fixed revision and hash, so a checkpoint can leave them out.
        """
        return None

    @abstractmethod
    def build(self, input_size: Size, published: PublishedResNet | None) -> "Stages":
        """Build the backbone's torch module, with random weights.

        `published` gives the ResNet settings that the head was published with. It is None for a
        head that was never published.
        """

    @abstractmethod
    def load_pretrained(
        self, module: Any, file: Path | None, input_size: Size
    ) -> InputNormalisation:
        """Load pretrained weights into a module from `build`, and return their input normalisation.

        The weights come from `file`. If that is None, the backbone's default weights are used.
        """


class ResNetBackbone(Backbone):
    """The settings of the built-in dilated ResNet backbone."""

    IS_BUILTIN = True

    name: str = "resnet"
    depth: Literal[18, 50, 101] = 101
    stem: Stem | None = None  # None uses the stem that the head was published with
    output_stride: Stride | None = None  # None uses the stride that the head was published with

    @property
    def title(self) -> str:
        """Return the backbone's display name, such as `ResNet-101`."""
        return f"ResNet-{self.depth}"

    def build(self, input_size: Size, published: PublishedResNet | None) -> "Stages":
        """Build the ResNet backbone, with random weights.

        The stem and the output stride default to those that the head was published with.
        """
        from human_parsers.networks.resnet import ResNet

        published = published or PublishedResNet("7x7", 16)
        return ResNet(
            self.depth,
            self.stem or published.stem,
            output_stride=self.output_stride or published.output_stride,
            ceil_mode=published.ceil_mode,
        )

    def load_pretrained(
        self, module: Any, file: Path | None, input_size: Size
    ) -> InputNormalisation:
        """Load an ImageNet ResNet checkpoint, and return the input normalisation that it expects.

        `file` is required. The checkpoint's classifier is dropped.
        """
        from human_parsers.networks.published_names import resnet_names
        from human_parsers.weights.checkpoints import read_checkpoint
        from human_parsers.weights.strict import load_renamed

        assert file is not None
        state = read_checkpoint(file).state()
        body = {key: tensor for key, tensor in state.items() if not key.startswith("fc.")}
        origin = f"{file} (network.depth and network.stem must describe it)"
        load_renamed(module, body, origin, dict(resnet_names(module, body)))
        # Only the ImageNet file that the parsers' authors distribute has this key, and it is BGR.
        return InputNormalisation(is_bgr="conv3.weight" in state)


class TimmBackbone(Backbone):
    """The settings of a backbone from timm, which may be any model with four feature stages."""

    DEFAULT_WEIGHTS = "timm"
    EXAMPLE = "timm:convnext_tiny"

    output_stride: Stride | None = None  # None keeps the model's default

    def build(self, input_size: Size, published: PublishedResNet | None) -> "Stages":
        """Build the timm model as a feature extractor, with random weights."""
        return self._create(input_size)

    def load_pretrained(
        self, module: Any, file: Path | None, input_size: Size
    ) -> InputNormalisation:
        """Load pretrained weights from `file` or timm, and return their input normalisation."""
        overlay = {"file": str(file)} if file else {}
        try:
            trained = self._create(input_size, pretrained=True, pretrained_cfg_overlay=overlay)
        except InputError:
            raise
        except Exception as error:  # the type depends on which HTTP library timm uses
            raise not_fetched(self.name, error) from error
        module.load_state_dict(trained.state_dict())
        return InputNormalisation(
            trained.model.pretrained_cfg["mean"], trained.model.pretrained_cfg["std"]
        )

    def _create(self, input_size: Size, **options: Any) -> Any:
        from human_parsers.networks.timm_features import TimmFeatures

        if self.output_stride:
            options["output_stride"] = self.output_stride
        return TimmFeatures(self.name.removeprefix("timm:"), input_size, **options)


class Dinov2Size(NamedTuple):
    """The embedding width and the pinned weights of one size of DINOv2."""

    width: int
    revision: str  # of `facebook/<name>` on the Hugging Face hub
    sha256: str


DINOV2_SIZES = {
    "dinov2-small": Dinov2Size(
        384,
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    "dinov2-base": Dinov2Size(
        768,
        "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    ),
}


class Dinov2Backbone(Backbone):
    """The settings of a DINOv2 backbone, a vision transformer pretrained without labels."""

    DEFAULT_WEIGHTS = "dinov2"
    EXTRA_DATA = "DINOv2's 142 million web images, without labels. They may include test images"
    IS_BUILTIN = True

    # Which of the 12 transformer blocks supply the feature stages. A published head needs four.
    blocks: tuple[Annotated[int, Field(ge=1, le=12)], ...] = (3, 6, 9, 12)

    @model_validator(mode="after")
    def _check_blocks(self) -> Self:
        if not self.blocks or list(self.blocks) != sorted(set(self.blocks)):
            raise ValueError("blocks must list at least one block, in rising order with no repeats")
        return self

    @property
    def title(self) -> str:
        """Return the backbone's display name, such as `DINOv2-S`."""
        return f"DINOv2-{self.name.partition('-')[2][0].upper()}"

    @property
    def download(self) -> Download:
        """Return the download of this DINOv2 model's pinned weights on the Hugging Face hub."""
        _, revision, sha256 = DINOV2_SIZES[self.name]
        repository = f"facebook/{self.name}"
        return Download(
            repository=repository, revision=revision, file="model.safetensors", sha256=sha256
        )

    def build(self, input_size: Size, published: PublishedResNet | None) -> "Stages":
        """Build the transformer. For a published head, `blocks` must list exactly four blocks."""
        from human_parsers.networks.dinov2 import Dinov2

        if published and len(self.blocks) != STAGES:
            raise InputError(
                f"This head reads {STAGES} stages of the backbone, so network.blocks must list "
                f"exactly {STAGES} transformer blocks."
            )
        return Dinov2(DINOV2_SIZES[self.name].width, self.blocks)

    def load_pretrained(
        self, module: Any, file: Path | None, input_size: Size
    ) -> InputNormalisation:
        """Load DINOv2's pretrained weights, and return their input normalisation (ImageNet's).

        The weights come from `file` or, if that is None, from the pinned download.
        """
        from human_parsers.weights.checkpoints import read_checkpoint
        from human_parsers.weights.strict import load_strictly

        file = file or self.download.checked_file()
        names = dict(module.published_names())
        state = read_checkpoint(file).state()
        # Blocks after the last one in `blocks` are not built, so their weights are dropped.
        load_strictly(
            module, {k: state[k] for k in state.keys() & names.values()}, file, names.__getitem__
        )
        return InputNormalisation()


# The key is the part of a backbone's name before any colon.
BACKBONES: dict[str, type[Backbone]] = {
    "resnet": ResNetBackbone,
    "timm": TimmBackbone,
    **dict.fromkeys(DINOV2_SIZES, Dinov2Backbone),
}


def not_fetched(source: str, error: Exception) -> InputError:
    """Return the error for backbone weights that could not be downloaded from Hugging Face."""
    return InputError(
        f"{source} could not be fetched from the Hugging Face hub ({type(error).__name__})."
        f"{how_to_log_in(error)} Download the weights elsewhere, and pass "
        "--set network.pretrained=FILE."
    )
