"""Encode and decode a benchmark's JPEG files, which is the largest part of a build's time."""

from contextlib import suppress

import imagecodecs
import numpy as np

from manifests.imaging.images import JPEG_END, JPEG_START, decode_image


def encode_jpeg(pixels: np.ndarray, quality: int) -> bytes:
    """Baseline JPEG, 4:2:0, standard tables: the bytes that Pillow and OpenCV give too."""
    pixels = np.ascontiguousarray(pixels)
    return bytes(imagecodecs.jpeg8_encode(pixels, quality, subsampling="420", optimize=False))


def decode_variant(data: bytes, name: object) -> np.ndarray:
    """`decode_image` at twice the speed, for a file that a build of ours encoded."""
    if data.startswith(JPEG_START) and data.endswith(JPEG_END):
        with suppress(imagecodecs.Jpeg8Error):  # `decode_image` words the fault
            return imagecodecs.jpeg8_decode(data, outcolorspace="RGB")
    return decode_image(data, name)
