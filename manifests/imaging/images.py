"""Decode and encode images and label maps. All of it is Pillow's work."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np
from PIL import Image

from manifests.sources.datasets import IGNORE
from manifests.support.errors import FileFault, InputError

MAX_SIDE = 8192
MAX_FILE_BYTES = 640 << 20  # above the largest image, uncompressed at 8 bytes a pixel
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_BIT_DEPTH_AT = 24
ORIENTATION_TAG = 0x0112
UPRIGHT = 1
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
TOO_LARGE = f"a side is over the limit of {MAX_SIDE:,} px; shrink it"

ExifRule = Literal["apply", "ignore"]


def read_file(path: object) -> bytes:
    """An image file's bytes."""
    try:
        with open(str(path), "rb", buffering=0) as file:
            if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
                raise FileFault(f"over the limit of {MAX_FILE_BYTES >> 20} MiB for a file", path)
            file.seek(0)
            return file.readall()
    except OSError as error:
        raise FileFault(f"cannot be read: {error.strerror}", path) from error


@contextmanager
def opened(data: bytes, name: object) -> Iterator[Image.Image]:
    """The image with only its header read. Faults, now or in decoding, are said of `name`."""
    try:
        image = Image.open(io.BytesIO(data))
        if max(image.size) > MAX_SIDE:
            raise FileFault(TOO_LARGE, name, f"{image.width}×{image.height}")
        yield image
    except FileFault:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise FileFault(TOO_LARGE, name) from error
    except (OSError, SyntaxError, ValueError) as error:
        raise FileFault("truncated, damaged or not an image; get it again", name) from error


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation. Readers treat a value outside 1 to 8 as upright, and so do we."""
    with warnings.catch_warnings(action="ignore"):  # about other, damaged tags
        orientation = image.getexif().get(ORIENTATION_TAG)
    return int(orientation) if orientation in TRANSPOSE_BY_ORIENTATION else UPRIGHT


def orientation_to_apply(image: Image.Image, name: object, exif: ExifRule | None) -> int:
    orientation = orientation_of(image)
    if orientation != UPRIGHT and exif is None:
        cause = (
            "has an EXIF rotation, which OpenCV applies and Pillow does not; pass --exif apply "
            "if the label matches the upright picture, or --exif ignore if the stored pixels"
        )
        raise FileFault(cause, name, f"orientation {orientation}")
    return orientation if exif == "apply" else UPRIGHT


def rgb_pixels(image: Image.Image, orientation: int = UPRIGHT) -> np.ndarray:
    """RGB uint8 (height, width, 3): 16 bits as `v >> 8`, alpha dropped, profiles ignored."""
    image.load()
    image.info.pop("transparency", None)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if orientation != UPRIGHT:
        image = image.transpose(TRANSPOSE_BY_ORIENTATION[orientation])
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def decode_image(data: bytes, name: object, exif: ExifRule | None = "ignore") -> np.ndarray:
    with opened(data, name) as image:
        turn = UPRIGHT if exif == "ignore" else orientation_to_apply(image, name, exif)
        return rgb_pixels(image, turn)


def mask_channels(data: bytes, name: object) -> np.ndarray:
    """A grey or palette PNG's values (height, width), or an RGB one's (height, width, 3).

    A palette PNG gives its indices. Alpha is dropped.
    """
    with opened(data, name) as image:
        if image.format != "PNG":
            cause = f"a {image.format} file cannot be trusted to keep class ids; save them as PNG"
            raise FileFault(cause, name)
        if image.mode == "1":
            raise FileFault("a black-and-white mask; save class ids as an 8-bit PNG", name)
        values = _decode_in_place(image) if image.mode in ("L", "P") else np.asarray(image)
    if values.ndim == 2:
        return values
    if data[PNG_BIT_DEPTH_AT] == 16:  # Pillow keeps only the high bytes, which would all be 0
        raise FileFault("a 16-bit PNG with several channels; save class ids in one", name)
    return values[..., 0] if values.shape[2] == 2 else values[..., :3]


def _decode_in_place(image: Image.Image) -> np.ndarray:
    """`np.asarray(image)` without its two copies, which are a sixteenth of scoring's time."""
    values = np.zeros(image.size[::-1], np.uint8)
    image.im = memory = Image.frombuffer(image.mode, image.size, values, "raw", image.mode, 0, 1).im
    image.load()
    return values if image.im is memory else np.asarray(image)  # Pillow is free to allocate anew


def is_grey(channels: np.ndarray) -> bool:
    return bool((channels[..., 1:] == channels[..., :1]).all())


def decode_mask(data: bytes, name: object) -> np.ndarray:
    """As `mask_channels`, with three equal channels taken as one."""
    values = mask_channels(data, name)
    return np.ascontiguousarray(values[..., 0] if values.ndim == 3 and is_grey(values) else values)


def decode_label(data: bytes, name: object, classes: int) -> np.ndarray:
    """Class ids or 255, as uint8 (height, width)."""
    label = decode_mask(data, name)
    if label.ndim == 3:
        raise FileFault("label in colour; save class ids as a grey or palette PNG", name)
    if label.max() >= classes and (stray := label[(label >= classes) & (label != IGNORE)]).size:
        cause = f"label with values outside 0 to {classes - 1} and 255; is the data set right?"
        raise FileFault(cause, name, f"value {stray.max()}")
    return label.astype(np.uint8, copy=False)


def checked_rgb(image: np.ndarray) -> np.ndarray:
    """A caller's image as a contiguous, writable array, which numba and torch both want."""
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
        raise InputError(
            f"An image must be uint8 of shape (height, width, 3), not {image.dtype} {image.shape}."
        )
    height, width = image.shape[:2]
    if not 0 < min(height, width) <= max(height, width) <= MAX_SIDE:
        raise InputError(f"An image's sides must be 1 to {MAX_SIDE:,} px, not {width}×{height}.")
    return image if image.flags.c_contiguous and image.flags.writeable else image.copy()


def check_same_size(image: tuple[int, ...], label: tuple[int, ...], name: object) -> None:
    """Refuse an image whose array shape differs from its label's."""
    if image[:2] != label[:2]:
        detail = f"image {image[1]}×{image[0]}, label {label[1]}×{label[0]}"
        raise FileFault("image and label differ in size; they must align", name, detail)


def encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1 if pixels.ndim == 3 else 6)
    return buffer.getvalue()
