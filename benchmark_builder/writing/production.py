"""Make one source image's files: its label, its clean copy and its corrupted variants."""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmark_builder.writing.writers import File
from manifests.conditions import CLEAN, CONDITIONS_BY_NAME, Condition
from manifests.corruptions.engines import run_engine
from manifests.corruptions.kernels import jpeg_compression
from manifests.imaging.images import (
    UPRIGHT,
    decode_label,
    encode_png,
    opened,
    orientation_of,
    read_file,
    rgb_pixels,
)
from manifests.imaging.jpeg import encode_jpeg
from manifests.manifest import LABELS, Settings
from manifests.sources.survey import Surveyed
from manifests.support.errors import FileFault
from manifests.support.hashes import pixels_hash, sha256

CHANGED = "changed while the build ran; run it again"


def produce(
    settings: Settings, classes: int, source: Surveyed, names: Sequence[str]
) -> Iterator[File]:
    """The producer of `build`. The image is decoded once for all conditions."""
    if any(name != LABELS for name in names):
        pixels, verbatim = read_source(source)
    for name in names:
        if name == LABELS:
            yield label_file(source, classes)
        elif name == CLEAN.name:
            yield verbatim or png_file(pixels)
        else:
            yield corrupted_file(pixels, source.sample.id, CONDITIONS_BY_NAME[name], settings)


def read_source(source: Surveyed) -> tuple[np.ndarray, File | None]:
    """The upright pixels, and the file itself if every reader takes it the same way."""
    path = source.sample.image
    data = read_file(path)
    if sha256(data) != source.image_hash:
        raise FileFault(CHANGED, path)
    with opened(data, path) as image:
        is_jpeg = image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L")
        is_plain = is_jpeg and orientation_of(image) == UPRIGHT
        return rgb_pixels(image, source.orientation), File(data, ".jpg") if is_plain else None


def label_file(source: Surveyed, classes: int) -> File:
    path = source.sample.label
    file = png_file(decode_label(read_file(path), path, classes))
    if file.content != source.label_hash:
        raise FileFault(CHANGED, path)
    return file


def png_file(pixels: np.ndarray) -> File:
    return File(encode_png(pixels), ".png", pixels_hash(pixels))


def corrupted_file(
    image: np.ndarray, image_id: str, condition: Condition, settings: Settings
) -> File:
    if condition.corruption == "jpeg_compression":  # its own one encoding, in either engine
        return File(jpeg_compression.SEVERITIES[condition.severity - 1].encode(image), ".jpg")
    pixels = run_engine(settings.engine, image, condition, settings.seed, image_id)
    if settings.jpeg_quality is None:
        return png_file(pixels)
    return File(encode_jpeg(pixels, settings.jpeg_quality), ".jpg")
