"""The registry of backbones. Each class is one kind's settings, and builds and loads that kind.

Recipes are read without torch, so the methods import it when they are called.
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

STAGES = 4  # that a published head reads


class PublishedResNet(NamedTuple):
    """The ResNet that a head was published on. Other kinds of backbone do not read it."""

    stem: Stem
    output_stride: Stride
    ceil_mode: bool = False


class Colours(NamedTuple):
    """The input that pretrained weights expect: (pixel − mean) / std, with pixels from 0 to 1."""

    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    is_bgr: bool = False


class Backbone(Record):
    """A subclass's fields are keys of a recipe's `[network]`, and `name` is its `backbone`."""

    # What a recipe's `pretrained` says to ask for this kind's default weights, if it has any.
    DEFAULT_WEIGHTS: ClassVar[str | None] = None
    # What those weights saw, if it is more than ImageNet. A result must declare it.
    EXTRA_DATA: ClassVar[str] = ""
    # Another library's module may compute buffers as it is built, and leave parameters unused.
    IS_OURS: ClassVar[bool] = False
    # A name such as `timm:convnext_tiny`, if this kind's names go on after a colon.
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
        return self.name

    @property
    def download(self) -> Download | None:
        """Its default weights, if they are pinned. A checkpoint can then leave them out."""
        return None

    @abstractmethod
    def build(self, input_size: Size, published: PublishedResNet | None) -> "Stages":
        """The module, with random weights. A head that was never published has no ResNet."""

    @abstractmethod
    def load_pretrained(self, module: Any, file: Path | None, input_size: Size) -> Colours:
        """Give the module that `build` made the file's weights or, with None, the default ones."""


class ResNetBackbone(Backbone):
    """Our dilated ResNet."""

    IS_OURS = True

    name: str = "resnet"
    depth: Literal[18, 50, 101] = 101
    stem: Stem | None = None  # None is the head's published one
    output_stride: Stride | None = None  # likewise

    @property
    def title(self) -> str:
        return f"ResNet-{self.depth}"

    def build(self, input_size: Size, published: PublishedResNet | None) -> "Stages":
        from human_parsers.networks.resnet import ResNet

        published = published or PublishedResNet("7x7", 16)
        return ResNet(
            self.depth,
            self.stem or published.stem,
            output_stride=self.output_stride or published.output_stride,
            ceil_mode=published.ceil_mode,
        )

    def load_pretrained(self, module: Any, file: Path | None, input_size: Size) -> Colours:
        from human_parsers.networks.published_names import resnet_names
        from human_parsers.weights.checkpoints import read_checkpoint
        from human_parsers.weights.strict import load_renamed

        assert file is not None
        state = read_checkpoint(file).state()
        body = {key: tensor for key, tensor in state.items() if not key.startswith("fc.")}
        origin = f"{file} (network.depth and network.stem must describe it)"
        load_renamed(module, body, origin, dict(resnet_names(module, body)))
        return Colours(is_bgr="conv3.weight" in state)  # only the parsers' own file has that key


class TimmBackbone(Backbone):
    """Any of timm's models that gives four stages of features."""

    DEFAULT_WEIGHTS = "timm"
    EXAMPLE = "timm:convnext_tiny"

    output_stride: Stride | None = None  # None is the model's own

    def build(self, input_size: Size, published: PublishedResNet | None) -> "Stages":
        return self._create(input_size)

    def load_pretrained(self, module: Any, file: Path | None, input_size: Size) -> Colours:
        overlay = {"file": str(file)} if file else {}
        try:
            trained = self._create(input_size, pretrained=True, pretrained_cfg_overlay=overlay)
        except InputError:
            raise
        except Exception as error:  # they come from whichever HTTP library it uses
            raise not_fetched(self.name, error) from error
        module.load_state_dict(trained.state_dict())
        return Colours(trained.model.pretrained_cfg["mean"], trained.model.pretrained_cfg["std"])

    def _create(self, input_size: Size, **options: Any) -> Any:
        from human_parsers.networks.timm_features import TimmFeatures

        if self.output_stride:
            options["output_stride"] = self.output_stride
        return TimmFeatures(self.name.removeprefix("timm:"), input_size, **options)


class Dinov2Size(NamedTuple):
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
    """A vision transformer that was pretrained with no labels."""

    DEFAULT_WEIGHTS = "dinov2"
    EXTRA_DATA = "DINOv2's 142 million web images, without labels. They may include test images"
    IS_OURS = True

    # Those of its 12 whose tokens are the stages. A published head needs four.
    blocks: tuple[Annotated[int, Field(ge=1, le=12)], ...] = (3, 6, 9, 12)

    @model_validator(mode="after")
    def _check_blocks(self) -> Self:
        if not self.blocks or list(self.blocks) != sorted(set(self.blocks)):
            raise ValueError("blocks must be one or more, in rising order")
        return self

    @property
    def title(self) -> str:
        return f"DINOv2-{self.name.partition('-')[2][0].upper()}"

    @property
    def download(self) -> Download:
        _, revision, sha256 = DINOV2_SIZES[self.name]
        repository = f"facebook/{self.name}"
        return Download(
            repository=repository, revision=revision, file="model.safetensors", sha256=sha256
        )

    def build(self, input_size: Size, published: PublishedResNet | None) -> "Stages":
        from human_parsers.networks.dinov2 import Dinov2

        if published and len(self.blocks) != STAGES:
            raise InputError(f"This head reads {STAGES} stages: give so many network.blocks.")
        return Dinov2(DINOV2_SIZES[self.name].width, self.blocks)

    def load_pretrained(self, module: Any, file: Path | None, input_size: Size) -> Colours:
        from human_parsers.weights.checkpoints import read_checkpoint
        from human_parsers.weights.strict import load_strictly

        file = file or self.download.checked_file()
        names = dict(module.published_names())
        state = read_checkpoint(file).state()
        # The blocks after the last one that is taken are not built.
        load_strictly(
            module, {k: state[k] for k in state.keys() & names.values()}, file, names.__getitem__
        )
        return Colours()


# By a backbone's name, up to any colon.
BACKBONES: dict[str, type[Backbone]] = {
    "resnet": ResNetBackbone,
    "timm": TimmBackbone,
    **dict.fromkeys(DINOV2_SIZES, Dinov2Backbone),
}


def not_fetched(source: str, error: Exception) -> InputError:
    return InputError(
        f"{source} could not be fetched from the Hugging Face hub ({type(error).__name__})."
        f"{how_to_log_in(error)} Download the weights elsewhere, and pass "
        "--set network.pretrained=FILE."
    )
