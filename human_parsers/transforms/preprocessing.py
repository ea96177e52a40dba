"""The settings that say how an image becomes a parser's input, and how its output is read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from manifests.imaging.images import MAX_SIDE
from manifests.support.formats import Format, VersionedRecord
from manifests.support.records import read_toml


def _repeated(times: int) -> BeforeValidator:
    """Return a validator that expands a single value into a list of `times` copies."""

    def repeat(value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value] * times

    return BeforeValidator(repeat)


Side = Annotated[int, Field(ge=2, le=MAX_SIDE)]
Positive = Annotated[float, Field(gt=0)]
Interpolation = Literal[
    "linear", "pillow-bilinear", "pillow-bicubic", "pillow-lanczos", "area", "opencv-area"
]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Preprocessing(VersionedRecord):
    """The settings for resizing and normalising a parser's input, and for reading its output.

    The input is (pixel − mean) / std, with pixels from 0 to `pixel_range`. `mean` and `std` are in
    the order of `channels`. A setting has no default if a wrong value could lower accuracy
    unnoticed.
    """

    FORMAT = Format(4)

    # `processor` leaves the size to a Hugging Face model's own image processor.
    resize: Literal["letterbox", "letterbox-ce2p", "stretch", "fit", "native", "processor"]
    # The input's (height, width). For `fit`, the upper limits of the short and long sides.
    size: Annotated[tuple[Side, Side], _repeated(2)] | None = None
    size_divisor: PositiveInt = 1  # each side of the input is rounded up to a multiple of this
    interpolation: Interpolation = "linear"
    # How a test-time scale resizes the input's 8-bit pixels. None resizes the normalised tensor.
    scale_interpolation: Interpolation | None = None
    channels: Literal["rgb", "bgr"]
    pixel_range: Literal[1, 255] = 1
    mean: Annotated[tuple[float, float, float], _repeated(3)]
    std: Annotated[tuple[Positive, Positive, Positive], _repeated(3)]
    # The indices and keys that lead from what the network returns to its final logits.
    output: Annotated[tuple[int | str, ...], _repeated(1)] = ()
    align_corners: bool = True
    # What is averaged over test-time flips and scales. `resized-probabilities` takes the softmax
    # before any resize, as MMAN does.
    average: Literal["logits", "probabilities", "resized-probabilities"] = "logits"
    # A list gives the dataset's class index for each of the network's classes.
    # A table maps the network's class names to the dataset's class names.
    class_map: tuple[Annotated[int, Field(ge=0)], ...] | dict[str, str] | None = None
    postprocess: str | None = None  # a file.py:function that turns the raw output into logits
    # The (height, width) of a sliding window over the input, and its steps.
    window: Annotated[tuple[Side, Side], _repeated(2)] | None = None
    window_stride: Annotated[tuple[PositiveInt, PositiveInt], _repeated(2)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.size is None and self.resize not in ("native", "processor"):
            raise ValueError(f"resize = {self.resize} needs a size")
        if self.pixel_range == 1 and max(*self.mean, *self.std) > 1:
            raise ValueError(
                "mean or std is above 1, which suggests pixels from 0 to 255: set pixel_range = 255"
            )
        if self.pixel_range == 255 and 0 < max(self.mean) < 1:
            raise ValueError(
                "mean is below 1, which suggests pixels from 0 to 1: set pixel_range = 1"
            )
        if self.is_letterbox and self.interpolation != "linear":
            raise ValueError(
                "letterbox resizing supports only linear interpolation: set interpolation = linear"
            )
        if self.window_stride and not self.window:
            raise ValueError("window_stride needs a window")
        if self.window and any(s > w for s, w in zip(self.strides, self.window, strict=True)):
            raise ValueError("a window_stride larger than the window would leave gaps")
        return self

    @property
    def strides(self) -> tuple[int, ...]:
        """Return the vertical and horizontal steps of the sliding window, or () if there is none.

        The default is two thirds of the window's size, as in mmsegmentation's configurations.
        """
        return self.window_stride or tuple(max(1, 2 * side // 3) for side in self.window or ())

    @property
    def is_letterbox(self) -> bool:
        """Return whether images are letterboxed: scaled uniformly and padded to the input size."""
        return self.resize.startswith("letterbox")

    @property
    def has_one_size(self) -> bool:
        """Return whether every image is resized to the same network input size."""
        return self.resize not in ("fit", "native", "processor")

    def input_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the (height, width) of the network's input for an image of the given size."""
        height, width = self._resized(height, width)
        return height + -height % self.size_divisor, width + -width % self.size_divisor

    def _resized(self, height: int, width: int) -> tuple[int, int]:
        if self.resize == "native" or self.size is None:
            return height, width
        if self.resize != "fit":
            return self.size
        scale = min(min(self.size) / min(height, width), max(self.size) / max(height, width))
        return max(1, int(height * scale + 0.5)), max(1, int(width * scale + 0.5))

    @property
    def input_text(self) -> str:
        """Describe the resizing and any sliding window for display, such as `letterbox 473×473`."""
        size = f" {self.size[0]}×{self.size[1]}" if self.size and self.resize != "native" else ""
        if self.window:
            size += " in windows of {}×{}, {}×{} apart".format(*self.window, *self.strides)
        return ("its processor's size" if self.resize == "processor" else self.resize) + size

    def __str__(self) -> str:
        mean, std = (", ".join(f"{v:.6g}" for v in values) for values in (self.mean, self.std))
        channels = f"{self.channels.upper()} 0–{self.pixel_range}"
        return f"{self.input_text}, {channels}, mean ({mean}), std ({std})"


def settings_table(given: str | Path | Mapping[str, Any] | None) -> dict[str, Any]:
    """Return preprocessing settings as a dict, from a TOML file, a mapping or None.

    The settings may be incomplete, and are not validated. A file in an older format is upgraded.
    """
    if not isinstance(given, str | Path):
        return dict(given or {})
    table = Preprocessing.FORMAT.upgraded(read_toml(Path(given)), given)
    if isinstance(function := table.get("postprocess"), str):  # its path is relative to the file
        table["postprocess"] = str(Path(given).parent / function)
    return table
