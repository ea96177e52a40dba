"""Functions that check a dataset's images and decode them to RGB, as a data loader would.

A user's own photographs are read by `viewing.py` instead.
"""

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

IGNORE = 255  # the label value of a pixel that is not scored
MAX_SIDE = 8192
MAX_FILE_BYTES = 640 << 20  # more than the largest allowed image, uncompressed at 8 bytes a pixel
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_BIT_DEPTH_AT = 24
PNG_COLOUR_TYPE_AT = 25
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
HEIC_SIGNATURES = (b"ftypheic", b"ftypheix", b"ftypmif1")
ORIENTATION_TAG = 0x0112
BITS_PER_SAMPLE_TAG = 0x0102
UPRIGHT = 1
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that exchange width and height
INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # every other orientation is its own inverse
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
TRUNCATED_JPEG = "a truncated JPEG; get it again"
# What Pillow's plugins raise for a file or a tag that they cannot parse.
PARSING_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error)

ExifRule = Literal["apply", "ignore"]


def read_file(path: object) -> bytes:
    """Return an image file's bytes. Raise `FileError` if the file is unreadable or too large."""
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
    """Open the bytes of a dataset's image as a Pillow image, reading only the header.

    A decoding error inside the `with` block becomes a `FileError` for the file `name`. A side over
    `MAX_SIDE` is refused. So is HEIC, because a benchmark that others rebuild must not depend on a
    plugin.
    """
    if is_heic(data):
        raise FileError(
            "a HEIC photograph, whatever its file extension says; convert it to JPEG or PNG", name
        )
    with decoding_errors(data, name):
        image = Image.open(io.BytesIO(data))
        if max(image.size) > MAX_SIDE:
            raise FileError(TOO_LARGE, name, f"{image.width}×{image.height}")
        yield image


@contextmanager
def decoding_errors(data: bytes, name: object) -> Iterator[None]:
    """Turn Pillow's errors inside the `with` block into a `FileError` for the file `name`.

    `data` is the file's bytes, which help to identify the cause.
    """
    try:
        yield
    except FileError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise FileError(TOO_LARGE, name) from error
    except PARSING_ERRORS as error:
        raise FileError(_cause_of(error, data), name) from error


def is_heic(data: bytes) -> bool:
    """Return whether `data` is a HEIC file, judging by the format brands in its header.

    AVIF files also use the brand `mif1`, and are recognised by `avif` among their other brands.
    """
    return data[4:12] in HEIC_SIGNATURES and b"avif" not in data[8 : int.from_bytes(data[:4])]


def _cause_of(error: Exception, data: bytes) -> str:
    if "MAX_TEXT" in str(error) or "memory used in text chunks" in str(error):
        return "a text chunk or profile over Pillow's limit; strip it, as `oxipng --strip all` does"
    if data.startswith(JPEG_START) and "image file is truncated" in str(error):
        return TRUNCATED_JPEG
    return DAMAGED


def completed_jpeg(data: bytes) -> bytes:
    """Return a truncated JPEG's bytes with the end marker appended.

    OpenCV supplies the same marker, so the result decodes to the pixels that OpenCV would give.
    """
    return data + JPEG_END


def check_depth(image: Image.Image, data: bytes, name: object) -> None:
    """Raise `FileError` for an image whose values cannot be reduced reliably to 8 bits.

    The range of a float image is unknown. A 16- or 32-bit image would come out black if its highest
    value is from 1 to 255, and does not fit if that value is over 65,535.
    """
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
        raise FileError(cause, name, f"its highest value is {highest}")


def _highest_of_tiff(image: Image.Image, data: bytes) -> int:
    """Return the highest colour value in a 16-bit TIFF. Above 255, only its high byte is exact.

    Pillow keeps only the high bytes, so the file is decoded again if they are all zero.
    """
    if highest := int(np.asarray(image.convert("RGB")).max()):
        return highest << 8
    values = imagecodecs.tiff_decode(data)
    return int(values[values < 256].max(initial=0))  # any higher value must be alpha


def orientation_of(image: Image.Image) -> int:
    """Return an image's EXIF orientation, from 1 to 8.

    Missing or malformed EXIF counts as upright (1), as it does in image viewers.
    """
    orientation = None
    with warnings.catch_warnings(action="ignore"), suppress(*PARSING_ERRORS, TypeError):
        orientation = image.getexif().get(ORIENTATION_TAG)
    return int(orientation) if orientation and orientation in TRANSPOSE_BY_ORIENTATION else UPRIGHT


def orientation_to_apply(image: Image.Image, name: object, exif: ExifRule | None) -> int:
    """Return the EXIF orientation to apply to a dataset's image under the user's `exif` rule.

    The result is `UPRIGHT` unless the rule is "apply". If the image has an EXIF rotation and there
    is no rule, a `FileError` asks the user to choose.
    """
    orientation = orientation_of(image)
    if orientation != UPRIGHT and exif is None:
        cause = (
            "has an EXIF rotation, which OpenCV applies and Pillow does not; pass --exif apply "
            "if the label matches the upright picture, or --exif ignore if it matches the stored "
            "pixels"
        )
        raise FileError(cause, name, f"orientation {orientation}")
    return orientation if exif == "apply" else UPRIGHT


def is_oriented_on_loading(image: Image.Image) -> bool:
    """Return whether Pillow will rotate or flip this image by itself when it loads the pixels.

    Pillow applies a TIFF's orientation tag on loading, and then removes the tag.
    """
    return image.format == "TIFF" and orientation_of(image) != UPRIGHT


def oriented_size(image: Image.Image, orientation: int) -> Size:
    """Return the (height, width) of the image's stored pixels once an EXIF orientation is applied.

    This is the size that `turned` gives. The image's pixels must not have been loaded yet.
    """
    width, height = image.size
    # Pillow has already exchanged the width and height of a sideways TIFF.
    is_exchanged = getattr(image, "tag_v2", {}).get(ORIENTATION_TAG) in SIDEWAYS
    return (width, height) if (orientation in SIDEWAYS) != is_exchanged else (height, width)


def turned(image: Image.Image, orientation: int) -> Image.Image:
    """Load the image, and return its stored pixels rotated or flipped by an EXIF `orientation`.

    If Pillow applies a different orientation as it loads a TIFF, that one is undone first.
    """
    applied = orientation_of(image) if is_oriented_on_loading(image) else UPRIGHT
    image.load()
    if applied == orientation:
        return image
    for step in (INVERSE_ORIENTATIONS.get(applied, applied), orientation):
        if step != UPRIGHT:
            image = image.transpose(TRANSPOSE_BY_ORIENTATION[step])
    return image


def in_eight_bits(image: Image.Image) -> Image.Image:
    """Reduce a 16-bit grey image to 8 bits by keeping the high bytes. Return others unchanged.

    Pillow reduces 16-bit colour images in the same way when it loads them.
    """
    is_deep = image.mode.startswith("I")
    return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if is_deep else image


def rgb_pixels(
    image: Image.Image, orientation: int = UPRIGHT, max_side: int | None = None
) -> np.ndarray:
    """Return a Pillow image as an RGB uint8 (height, width, 3) array.

    The EXIF `orientation` is applied, and a longer side over `max_side` is shrunk to it. Alpha and
    colour profiles are ignored.
    """
    picture = in_eight_bits(turned(image, orientation))
    picture.info.pop("transparency", None)
    picture = picture if picture.mode == "RGB" else picture.convert("RGB")
    return np.array(shrunk_image(picture, max_side) if max_side else picture)


def decode_image(data: bytes, name: object) -> np.ndarray:
    """Decode an image file's bytes to RGB uint8 (height, width, 3), ignoring EXIF orientation."""
    with opened(data, name) as image:
        return rgb_pixels(image)


def checked_rgb(image: np.ndarray, max_side: int = MAX_SIDE) -> np.ndarray:
    """Check that a caller's image is uint8 (height, width, 3), with sides of 1 to `max_side` px.

    Return it as a contiguous, writable array, which numba and torch both need. It is copied only if
    necessary.
    """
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
    """Raise `FileError` if the shapes of an image and its label differ in height or width."""
    if image[:2] != label[:2]:
        detail = f"image {image[1]}×{image[0]}, label {label[1]}×{label[0]}"
        cause = "image and label differ in size; they must align"
        if image[:2] == label[1::-1]:
            cause = "image and label differ in size, as if one were transposed or rotated"
        raise FileError(cause, name, detail)


def encode_png(pixels: np.ndarray) -> bytes:
    """Return an RGB image or a single-channel class map as the bytes of a PNG file."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1 if pixels.ndim == 3 else 6)
    return buffer.getvalue()
