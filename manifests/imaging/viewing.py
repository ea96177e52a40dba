"""Decoding of a user's photograph to the picture that an image viewer would show.

The picture is upright, opaque and in sRGB, and it carries no metadata. Building a benchmark of
photographs, predicting, parsing and the previews all read their files through this module.
"""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from manifests.imaging.colour_profiles import transform_to_srgb
from manifests.imaging.images import (
    JPEG_END,
    JPEG_START,
    TRUNCATED_JPEG,
    UPRIGHT,
    ExifRule,
    check_depth,
    decoding_errors,
    in_eight_bits,
    is_heic,
    is_oriented_on_loading,
    orientation_of,
    oriented_size,
    read_file,
    turned,
)
from manifests.imaging.jpeg_segments import split_jpeg
from manifests.imaging.shrinking import Size, shrunk_image, size_within
from manifests.support.errors import FileError

MAX_PIXELS = 256_000_000  # the largest phone sensors have 200 million
MAX_PHOTOGRAPH_SIDE = 65_500  # overlays are saved as JPEG, which allows no longer side
TOO_LARGE = (
    f"over the limit of {MAX_PIXELS // 10**6} megapixels, or of {MAX_PHOTOGRAPH_SIDE:,} px a side; "
    "shrink it"
)
VIDEO = "a video, and videos are not supported; save its frames as images"
VIDEO_SUFFIXES = re.compile(r"\.(mp4|m4v|mov|3gp|avi|mkv|webm|wmv|flv|mpe?g|m2?ts|ogv)", re.I)
VIDEO_BRANDS = (b"ftypiso", b"ftypmp4", b"ftypqt", b"ftypM4V", b"ftyp3g", b"ftypavc")
BACKGROUND = "white"
FILLER = b"\x55\xaa" * 64
_LIMIT_LOCK = threading.RLock()


class Viewed(NamedTuple):
    """A decoded photograph, and how it was made from its file.

    Attributes:
        picture: The RGB picture.
        size: The upright (height, width), before any shrinking.
        orientation: The EXIF orientation that was applied.
        is_edited: Whether transparency, a colour profile or a TIFF's rotation changed the pixels.
        is_plain_jpeg: Whether the file is a JPEG that any reader decodes to the same pixels.
        is_truncated: Whether the file is a JPEG that is cut short.
    """

    picture: Image.Image
    size: Size
    orientation: int
    is_edited: bool
    is_plain_jpeg: bool
    is_truncated: bool = False


def read_photograph(path: Path) -> Image.Image:
    """Read a photograph's file, and return it as an upright sRGB Pillow image at full size."""
    if VIDEO_SUFFIXES.fullmatch(path.suffix):
        raise FileError(VIDEO, path)
    return view_file(read_file(path), path).picture


def view_file(
    data: bytes,
    name: object,
    *,
    exif: ExifRule = "apply",
    max_side: int | None = None,
    allow_truncated: bool = False,
    draft: bool = False,
) -> Viewed:
    """Decode a photograph's bytes to the upright, opaque sRGB picture that a viewer would show.

    Args:
        data: The file's bytes.
        name: What to call the file in an error message.
        exif: With `ignore`, the EXIF orientation is not applied.
        max_side: Shrink a larger picture so that its longer side has this length.
        allow_truncated: Decode as much of a truncated JPEG as there is, instead of refusing it.
        draft: Decode a large JPEG at a reduced scale, which is faster but gives different pixels.
    """
    is_truncated = False
    info = {}
    if data.startswith(JPEG_START):
        # Pillow refuses some intact pictures with malformed metadata, so split the metadata off.
        jpeg = split_jpeg(data)
        info = jpeg.pillow_info
        data = jpeg.picture if jpeg.has_end_marker else jpeg.picture + JPEG_END
        is_truncated = not jpeg.has_end_marker and (
            _lacks_data(jpeg.picture, name) or not jpeg.has_every_scan
        )
        if is_truncated and not allow_truncated:
            raise FileError(TRUNCATED_JPEG, name)
    with opened_photograph(data, name) as image:
        image.info.update(info.items())
        viewed = view_image(image, name, data=data, exif=exif, max_side=max_side, draft=draft)
    return viewed._replace(is_truncated=is_truncated)


def view_image(
    image: Image.Image,
    name: object,
    *,
    data: bytes = b"",
    exif: ExifRule = "apply",
    max_side: int | None = None,
    draft: bool = False,
) -> Viewed:
    """Convert an open Pillow image to the upright, opaque sRGB picture that a viewer would show.

    The options are the same as for `view_file`. `data` is the bytes of the image's file, if they
    are available, and is used to check the range of a 16-bit image.
    """
    stated = orientation_of(image)
    orientation = stated if exif == "apply" else UPRIGHT
    is_turned_tiff = is_oriented_on_loading(image)
    size = oriented_size(image, orientation)
    if draft:
        image.draft(None, size_within(image.size, max_side))
    upright = turned(image, orientation)
    check_depth(image, data, name)
    picture = in_eight_bits(upright)
    channels = "CMYK" if picture.mode == "CMYK" else Image.getmodebase(picture.mode)
    channels = "RGB" if channels == "P" else channels
    transform = transform_to_srgb(image.info.get("icc_profile"), channels)
    picture, is_transparent = _opaque(picture, channels if transform else "RGB")
    # This always makes a copy. Shrinking first also speeds up the colour conversion.
    picture = shrunk_image(picture, max_side)
    if transform:
        picture = transform.apply(picture)
    picture.info = {}
    is_edited = is_turned_tiff or is_transparent or transform is not None
    is_plain = image.format == "JPEG" and image.mode in ("RGB", "L") and stated == UPRIGHT
    return Viewed(picture, size, orientation, is_edited, is_plain and not is_edited)


def _opaque(picture: Image.Image, mode: str) -> tuple[Image.Image, bool]:
    """Return the picture in `mode` on a white background, and whether it had any transparency."""
    if not picture.has_transparency_data:
        return picture if picture.mode == mode else picture.convert(mode), False
    picture = picture.convert("RGBA")
    alpha = picture.getchannel("A")
    background = Image.new(mode, picture.size, BACKGROUND)
    background.paste(picture.convert(mode), mask=alpha)
    return background, alpha.getextrema() != (255, 255)


@contextmanager
def opened_photograph(data: bytes, name: object) -> Iterator[Image.Image]:
    """Open the bytes of a photograph, or of its mask, as a Pillow image, reading only the header.

    Unlike a dataset's image, it may be a HEIC file, and it may be as large as a phone's
    photographs. A decoding error inside the `with` block becomes a `FileError` for the file `name`.
    """
    if data[4:].startswith(VIDEO_BRANDS):
        raise FileError(VIDEO, name)
    with _without_pillows_limit(), decoding_errors(data, name):
        image = _heic_image(data, name) if is_heic(data) else Image.open(io.BytesIO(data))
        if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_PHOTOGRAPH_SIDE:
            raise FileError(TOO_LARGE, name, f"{image.width}×{image.height}")
        yield image


@contextmanager
def _without_pillows_limit() -> Iterator[None]:
    """Disable Pillow's limit on an image's pixel count, which is lower than `MAX_PIXELS`.

    The limit is a global variable, so a lock is held until it has been restored.
    """
    with _LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _heic_image(data: bytes, name: object) -> Image.Image:
    """Open a HEIC file with pillow-heif, which makes it upright and resets its orientation tag."""
    try:
        from pillow_heif import HeifImageFile
    except ModuleNotFoundError:
        cause = "a HEIC photograph; run `pip install pillow-heif`, or convert it to JPEG"
        raise FileError(cause, name) from None
    return HeifImageFile(io.BytesIO(data))


def _lacks_data(jpeg: bytes, name: object) -> bool:
    """Return whether a JPEG that has no end marker is also missing pixel data.

    The file is decoded with and without filler bytes appended. The decoder stops after the last
    pixel, so the filler changes the picture only if data is missing.
    """
    decoded = []
    for ending in (JPEG_END, FILLER + JPEG_END):
        with opened_photograph(jpeg + ending, name) as image:
            decoded.append(hash(image.tobytes()))
    return decoded[0] != decoded[1]
