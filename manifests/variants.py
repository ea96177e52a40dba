"""Corrupt and encode one image, producing the file that a benchmark stores for it."""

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
    """An encoded image or label in memory, with its file extension and optional content hash."""

    data: bytes
    suffix: str
    content: str | None = None  # a PNG's pixel hash; other files are hashed by their bytes


def png_file(pixels: np.ndarray) -> File:
    """Encode pixels as a PNG file whose content hash is the hash of those pixels."""
    return File(encode_png(pixels), ".png", pixels_hash(pixels))


def encoded_file(pixels: np.ndarray, settings: Settings) -> File:
    """Encode an RGB image as JPEG or PNG, as the build settings specify."""
    if settings.jpeg_quality is None:
        return png_file(pixels)
    return File(encode_jpeg(pixels, settings.jpeg_quality), ".jpg")


def corrupted_file(
    image: np.ndarray, image_id: str, condition: Condition, settings: Settings
) -> File:
    """Apply a built-in corruption to an RGB image, and return the encoded JPEG or PNG file."""
    # This corruption is itself a JPEG encoding, so neither engine encodes it a second time.
    if condition.corruption == "jpeg_compression":
        return File(jpeg_compression.SEVERITIES[condition.severity - 1].encode(image), ".jpg")
    pixels = run_engine(settings.engine, image, condition, settings.seed, image_id)
    return encoded_file(pixels, settings)
