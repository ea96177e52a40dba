"""Make the file of one image in one condition, as a build stores it."""

from typing import NamedTuple

import numpy as np

from manifests.conditions import Condition
from manifests.corruptions.engines import run_engine
from manifests.corruptions.kernels import jpeg_compression
from manifests.imaging.images import encode_png
from manifests.imaging.jpeg import encode_jpeg
from manifests.manifest import Settings
from manifests.support.hashes import pixels_hash


class File(NamedTuple):
    data: bytes
    suffix: str
    content: str | None = None  # the hash of a PNG's pixels; other files enter by their bytes


def png_file(pixels: np.ndarray) -> File:
    return File(encode_png(pixels), ".png", pixels_hash(pixels))


def encoded_file(pixels: np.ndarray, settings: Settings) -> File:
    if settings.jpeg_quality is None:
        return png_file(pixels)
    return File(encode_jpeg(pixels, settings.jpeg_quality), ".jpg")


def corrupted_file(
    image: np.ndarray, image_id: str, condition: Condition, settings: Settings
) -> File:
    if condition.corruption == "jpeg_compression":  # its own one encoding, in either engine
        return File(jpeg_compression.SEVERITIES[condition.severity - 1].encode(image), ".jpg")
    pixels = run_engine(settings.engine, image, condition, settings.seed, image_id)
    return encoded_file(pixels, settings)
