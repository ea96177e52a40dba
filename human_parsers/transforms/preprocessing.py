"""How a parser's input is made from an image, and how its output is read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from manifests.imaging.images import MAX_SIDE
from manifests.support.records import Record, read_toml


def _repeated(times: int) -> BeforeValidator:
    """One value may stand for a list."""

    def repeat(value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value] * times

    return BeforeValidator(repeat)


Side = Annotated[int, Field(ge=2, le=MAX_SIDE)]
Positive = Annotated[float, Field(gt=0)]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Preprocessing(Record):
    """The input is (pixel − mean) / std, with pixels from 0 to `pixel_range`.

    `mean` and `std` are in the order of `channels`. Nothing that could cost accuracy unnoticed
    has a default.
    """

    format_version: Literal[1] = 1
    resize: Literal["letterbox", "letterbox-ce2p", "stretch", "fit", "native"]
    # (height, width). For `fit`, the largest short and long sides.
    size: Annotated[tuple[Side, Side], _repeated(2)] | None = None
    interpolation: Literal["linear", "pillow-bilinear", "pillow-bicubic", "area"] = "linear"
    channels: Literal["rgb", "bgr"]
    pixel_range: Literal[1, 255] = 1
    mean: Annotated[tuple[float, float, float], _repeated(3)]
    std: Annotated[tuple[Positive, Positive, Positive], _repeated(3)]
    # The indices and keys that lead from what the network returns to its final logits.
    output: Annotated[tuple[int | str, ...], _repeated(1)] = ()
    align_corners: bool = True
    average: Literal["logits", "probabilities"] = "logits"
    # For each of the network's classes, the data set's class.
    class_map: tuple[Annotated[int, Field(ge=0)], ...] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.size is None and self.resize != "native":
            raise ValueError(f"resize = {self.resize} needs a size")
        if self.pixel_range == 1 and max(*self.mean, *self.std) > 1:
            raise ValueError("mean and std look like levels of 0 to 255: set pixel_range = 255")
        if self.pixel_range == 255 and 0 < max(self.mean) < 1:
            raise ValueError("mean looks like a share of 0 to 1: set pixel_range = 1")
        if self.is_letterbox and self.interpolation != "linear":
            raise ValueError("a letterbox is always linear")
        return self

    @property
    def is_letterbox(self) -> bool:
        return self.resize.startswith("letterbox")

    def input_size(self, height: int, width: int) -> tuple[int, int]:
        if self.resize == "native" or self.size is None:
            return height, width
        if self.resize != "fit":
            return self.size
        scale = min(min(self.size) / min(height, width), max(self.size) / max(height, width))
        return max(1, int(height * scale + 0.5)), max(1, int(width * scale + 0.5))

    def __str__(self) -> str:
        size = f" {self.size[0]}×{self.size[1]}" if self.size and self.resize != "native" else ""
        mean, std = (", ".join(f"{v:.6g}" for v in values) for values in (self.mean, self.std))
        channels = f"{self.channels.upper()} 0–{self.pixel_range}"
        return f"{self.resize}{size}, {channels}, mean ({mean}), std ({std})"


def settings_table(given: str | Path | Mapping[str, Any] | None) -> dict[str, Any]:
    """Some of the settings, from a TOML file or as they are."""
    return read_toml(Path(given)) if isinstance(given, str | Path) else dict(given or {})
