"""Decode photographs, in any form that users have them, to RGB."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import imagecodecs
import numpy as np
from PIL import Image

from manifests.imaging.shrinking import shrunk_image
from manifests.support.errors import FileFault, InputError

IGNORE = 255  # in a label: a pixel that is not scored
MAX_SIDE = 8192
MAX_FILE_BYTES = 640 << 20  # above the largest image, uncompressed at 8 bytes a pixel
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_BIT_DEPTH_AT = 24
PNG_COLOUR_TYPE_AT = 25
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
HEIC_SIGNATURES = (b"ftypheic", b"ftypheix", b"ftypmif1")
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
DAMAGED = "truncated, damaged or not an image; get it again"
CUT_JPEG = "a truncated JPEG; get it again, or pass --allow-truncated to read it as OpenCV does"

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
def opened(data: bytes, name: object, *, takes_heic: bool = False) -> Iterator[Image.Image]:
    """The image with only its header read. Faults, now or in decoding, are said of `name`.

    HEIC is for one's own photographs: a benchmark that others rebuild must not rest on a plugin.
    """
    is_heic = takes_heic and data[4:12] in HEIC_SIGNATURES
    try:
        image = _heic_image(data, name) if is_heic else Image.open(io.BytesIO(data))
        if max(image.size) > MAX_SIDE:
            raise FileFault(TOO_LARGE, name, f"{image.width}×{image.height}")
        yield image
    except FileFault:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise FileFault(TOO_LARGE, name) from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise FileFault(DAMAGED if is_heic else _cause_of(error, data), name) from error


def _heic_image(data: bytes, name: object) -> Image.Image:
    """The plugin turns it upright, and resets its EXIF orientation."""
    try:
        from pillow_heif import HeifImageFile
    except ModuleNotFoundError:
        cause = "a HEIC photograph; run `pip install pillow-heif`, or convert it to JPEG"
        raise FileFault(cause, name) from None
    return HeifImageFile(io.BytesIO(data))


def _cause_of(error: Exception, data: bytes) -> str:
    if "MAX_TEXT" in str(error) or "memory used in text chunks" in str(error):
        return "a text chunk or profile over Pillow's limit; strip it, as `oxipng --strip all` does"
    if data.startswith(JPEG_START) and "image file is truncated" in str(error):
        return CUT_JPEG
    if data[4:12] in HEIC_SIGNATURES:
        return "a HEIC photograph, whatever its name; convert it to JPEG or PNG"
    return DAMAGED


def completed_jpeg(data: bytes) -> bytes:
    """With the end marker that OpenCV supplies for a cut file, so that the pixels are the same."""
    return data + JPEG_END


def check_depth(image: Image.Image, data: bytes, name: object) -> None:
    """Refuse the images that would come out black, or whose range cannot be known."""
    if image.mode == "F":
        raise FileFault("a float image, whose range is unknown; save it with 8 bits", name)
    if image.mode.startswith("I"):
        highest = np.asarray(image).max()
    elif data.startswith(PNG_SIGNATURE) and data[PNG_BIT_DEPTH_AT] == 16:
        highest = imagecodecs.png_decode(data)[..., : 1 if image.mode == "LA" else 3].max()
    else:
        return
    if 0 < highest <= 255 or highest > 65535:
        cause = "a 16- or 32-bit image whose values do not span 16 bits; save it with 8 bits"
        raise FileFault(cause, name, f"its highest is {highest}")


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


def rgb_picture(image: Image.Image, orientation: int = UPRIGHT) -> Image.Image:
    """In RGB: 16 bits as `v >> 8`, alpha dropped, profiles ignored."""
    image.load()
    image.info.pop("transparency", None)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if orientation != UPRIGHT:
        image = image.transpose(TRANSPOSE_BY_ORIENTATION[orientation])
    return image if image.mode == "RGB" else image.convert("RGB")


def rgb_pixels(
    image: Image.Image, orientation: int = UPRIGHT, max_side: int | None = None
) -> np.ndarray:
    """RGB uint8 (height, width, 3)."""
    picture = rgb_picture(image, orientation)
    return np.array(shrunk_image(picture, max_side) if max_side else picture)


def read_photograph(path: Path) -> Image.Image:
    """Upright, and in RGB."""
    data = read_file(path)
    with opened(data, path, takes_heic=True) as image:
        image.load()
        check_depth(image, data, path)
        return rgb_picture(image, orientation_of(image))


def decode_image(data: bytes, name: object, exif: ExifRule | None = "ignore") -> np.ndarray:
    with opened(data, name) as image:
        turn = UPRIGHT if exif == "ignore" else orientation_to_apply(image, name, exif)
        return rgb_pixels(image, turn)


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
        cause = "image and label differ in size; they must align"
        if image[:2] == label[1::-1]:
            cause = "image and label differ in size, as if one were transposed or rotated"
        raise FileFault(cause, name, detail)


def encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1 if pixels.ndim == 3 else 6)
    return buffer.getvalue()
