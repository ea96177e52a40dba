"""Decode a dataset's images to RGB, as a data loader does. `viewing.py` reads photographs."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import imagecodecs
import numpy as np
from PIL import Image

from manifests.imaging.shrinking import Size, shrunk_image
from manifests.support.errors import FileError, InputError

IGNORE = 255  # in a label: a pixel that is not scored
MAX_SIDE = 8192
MAX_FILE_BYTES = 640 << 20  # above the largest image, uncompressed at 8 bytes a pixel
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_BIT_DEPTH_AT = 24
PNG_COLOUR_TYPE_AT = 25
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
HEIC_SIGNATURES = (b"ftypheic", b"ftypheix", b"ftypmif1")
ORIENTATION_TAG = 0x0112
BITS_PER_SAMPLE_TAG = 0x0102
UPRIGHT = 1
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that exchange width and height
INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # each other orientation undoes itself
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
CUT_JPEG = "a truncated JPEG; get it again"
# What Pillow's plugins raise for a file or a tag that they cannot parse.
PARSING_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error)

ExifRule = Literal["apply", "ignore"]


def read_file(path: object) -> bytes:
    """An image file's bytes."""
    try:
        with open(str(path), "rb", buffering=0) as file:
            if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
                raise FileError(f"over the limit of {MAX_FILE_BYTES >> 20} MiB for a file", path)
            file.seek(0)
            return file.readall()
    except OSError as error:
        raise FileError(f"cannot be read: {error.strerror}", path) from error


@contextmanager
def opened(data: bytes, name: object) -> Iterator[Image.Image]:
    """Open a dataset's image and read only its header. Decoding errors are reported for `name`.

    HEIC is refused, because a benchmark that others rebuild must not depend on a plugin.
    """
    if is_heic(data):
        raise FileError("a HEIC photograph, whatever its name; convert it to JPEG or PNG", name)
    with decoding_errors(data, name):
        image = Image.open(io.BytesIO(data))
        if max(image.size) > MAX_SIDE:
            raise FileError(TOO_LARGE, name, f"{image.width}×{image.height}")
        yield image


@contextmanager
def decoding_errors(data: bytes, name: object) -> Iterator[None]:
    """Turn Pillow's errors about the file `data` into a `FileError` that names the cause."""
    try:
        yield
    except FileError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise FileError(TOO_LARGE, name) from error
    except PARSING_ERRORS as error:
        raise FileError(_cause_of(error, data), name) from error


def is_heic(data: bytes) -> bool:
    """AVIF files share the brand `mif1` with HEIC, and list `avif` among their other brands."""
    return data[4:12] in HEIC_SIGNATURES and b"avif" not in data[8 : int.from_bytes(data[:4])]


def _cause_of(error: Exception, data: bytes) -> str:
    if "MAX_TEXT" in str(error) or "memory used in text chunks" in str(error):
        return "a text chunk or profile over Pillow's limit; strip it, as `oxipng --strip all` does"
    if data.startswith(JPEG_START) and "image file is truncated" in str(error):
        return CUT_JPEG
    return DAMAGED


def completed_jpeg(data: bytes) -> bytes:
    """With the end marker that OpenCV supplies for a cut file, so that the pixels are the same."""
    return data + JPEG_END


def check_depth(image: Image.Image, data: bytes, name: object) -> None:
    """Refuse the images that would come out black, or whose range cannot be known."""
    if image.mode == "F":
        raise FileError("a float image, whose range is unknown; save it with 8 bits", name)
    if image.mode.startswith("I"):
        highest = np.asarray(image).max()
    elif data.startswith(PNG_SIGNATURE) and data[PNG_BIT_DEPTH_AT] == 16:
        highest = imagecodecs.png_decode(data)[..., : 1 if image.mode == "LA" else 3].max()
    elif data and np.max(getattr(image, "tag_v2", {}).get(BITS_PER_SAMPLE_TAG, 8)) == 16:
        highest = _highest_of_tiff(image, data)
    else:
        return
    if 0 < highest <= 255 or highest > 65535:
        cause = "a 16- or 32-bit image whose values do not span 16 bits; save it with 8 bits"
        raise FileError(cause, name, f"its highest is {highest}")


def _highest_of_tiff(image: Image.Image, data: bytes) -> int:
    """Return the highest colour value of a 16-bit TIFF, of which Pillow keeps the high bytes."""
    if highest := int(np.asarray(image.convert("RGB")).max()):
        return highest << 8
    values = imagecodecs.tiff_decode(data)
    return int(values[values < 256].max(initial=0))  # a higher one can only be alpha


def orientation_of(image: Image.Image) -> int:
    """Return the EXIF orientation. Malformed EXIF counts as upright, as it does in viewers."""
    orientation = None
    with warnings.catch_warnings(action="ignore"), suppress(*PARSING_ERRORS, TypeError):
        orientation = image.getexif().get(ORIENTATION_TAG)
    return int(orientation) if orientation and orientation in TRANSPOSE_BY_ORIENTATION else UPRIGHT


def orientation_to_apply(image: Image.Image, name: object, exif: ExifRule | None) -> int:
    orientation = orientation_of(image)
    if orientation != UPRIGHT and exif is None:
        cause = (
            "has an EXIF rotation, which OpenCV applies and Pillow does not; pass --exif apply "
            "if the label matches the upright picture, or --exif ignore if the stored pixels"
        )
        raise FileError(cause, name, f"orientation {orientation}")
    return orientation if exif == "apply" else UPRIGHT


def is_turned_on_loading(image: Image.Image) -> bool:
    """Pillow turns a TIFF upright as it loads it, and then removes the orientation tag."""
    return image.format == "TIFF" and orientation_of(image) != UPRIGHT


def size_when_turned(image: Image.Image, orientation: int) -> Size:
    """Return the (height, width) that `turned` will give. The image must not be loaded yet."""
    width, height = image.size
    is_exchanged = getattr(image, "tag_v2", {}).get(ORIENTATION_TAG) in SIDEWAYS  # by Pillow
    return (width, height) if (orientation in SIDEWAYS) != is_exchanged else (height, width)


def turned(image: Image.Image, orientation: int) -> Image.Image:
    """Load the image, and return its stored pixels with exactly this orientation applied."""
    applied = orientation_of(image) if is_turned_on_loading(image) else UPRIGHT
    image.load()
    if applied == orientation:
        return image
    for step in (INVERSE_ORIENTATIONS.get(applied, applied), orientation):
        if step != UPRIGHT:
            image = image.transpose(TRANSPOSE_BY_ORIENTATION[step])
    return image


def in_eight_bits(image: Image.Image) -> Image.Image:
    """Reduce a 16-bit grey image to its high bytes. Pillow does that itself for colour images."""
    is_deep = image.mode.startswith("I")
    return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if is_deep else image


def rgb_pixels(
    image: Image.Image, orientation: int = UPRIGHT, max_side: int | None = None
) -> np.ndarray:
    """Return RGB uint8 (height, width, 3). Alpha and colour profiles are ignored."""
    picture = in_eight_bits(turned(image, orientation))
    picture.info.pop("transparency", None)
    picture = picture if picture.mode == "RGB" else picture.convert("RGB")
    return np.array(shrunk_image(picture, max_side) if max_side else picture)


def decode_image(data: bytes, name: object) -> np.ndarray:
    """Decode a file's stored pixels, whatever its orientation tag says."""
    with opened(data, name) as image:
        return rgb_pixels(image)


def checked_rgb(image: np.ndarray, max_side: int = MAX_SIDE) -> np.ndarray:
    """A caller's image as a contiguous, writable array, which numba and torch both want."""
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
        raise InputError(
            f"An image must be uint8 of shape (height, width, 3), not {image.dtype} {image.shape}."
        )
    height, width = image.shape[:2]
    if not 0 < min(height, width) <= max(height, width) <= max_side:
        raise InputError(f"An image's sides must be 1 to {max_side:,} px, not {width}×{height}.")
    return image if image.flags.c_contiguous and image.flags.writeable else image.copy()


def check_same_size(image: tuple[int, ...], label: tuple[int, ...], name: object) -> None:
    """Refuse an image whose array shape differs from its label's."""
    if image[:2] != label[:2]:
        detail = f"image {image[1]}×{image[0]}, label {label[1]}×{label[0]}"
        cause = "image and label differ in size; they must align"
        if image[:2] == label[1::-1]:
            cause = "image and label differ in size, as if one were transposed or rotated"
        raise FileError(cause, name, detail)


def encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1 if pixels.ndim == 3 else 6)
    return buffer.getvalue()
