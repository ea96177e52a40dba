"""The registry of backbones. Each class is one kind's settings, and builds and loads that kind.

Recipes are read without torch, so the methods import it when they are called.
"""

import re
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import model_validator

from human_parsers.transforms.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from manifests.support.errors import InputError
from manifests.support.records import Record

if TYPE_CHECKING:
    from human_parsers.networks.blocks import Stages

Size = tuple[int, int]
Stem = Literal["7x7", "deep-32", "deep-64"]
Stride = Literal[8, 16, 32]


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

    @abstractmethod
    def build(self, input_size: Size, published: PublishedResNet) -> "Stages":
        """The module, with random weights."""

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

    def build(self, input_size: Size, published: PublishedResNet) -> "Stages":
        from human_parsers.networks.resnet import ResNet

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

    def build(self, input_size: Size, published: PublishedResNet) -> "Stages":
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


# By a backbone's name, up to any colon.
BACKBONES: dict[str, type[Backbone]] = {"resnet": ResNetBackbone, "timm": TimmBackbone}


def not_fetched(source: str, error: Exception) -> InputError:
    return InputError(
        f"{source} could not be fetched from the Hugging Face hub ({type(error).__name__}). "
        "Download the weights elsewhere, and pass --set network.pretrained=FILE."
    )
