"""Encode JPEG files, which is the largest part of a build's time."""

import functools
import io

import numpy as np
from PIL import Image

from manifests.support.jit import kernel


def encode_jpeg(pixels: np.ndarray, quality: int) -> bytes:
    """Baseline JPEG, 4:2:0, standard tables: the bytes that OpenCV's `imwrite` gives too."""
    # Pillow keeps four bytes a pixel. Given those, it skips a slow copy of its own.
    padded = _four_bytes_a_pixel(np.ascontiguousarray(pixels).reshape(-1))
    image = Image.frombuffer("RGBX", pixels.shape[1::-1], padded, "raw", "RGBX", 0, 1)
    return image.tobytes("jpeg", "RGB", *_encoder_arguments(quality))


@functools.cache
def _encoder_arguments(quality: int) -> tuple[object, ...]:
    """What this Pillow's `save` gives its encoder. Asking once saves an eighth of the time."""
    probe = Image.new("RGB", (1, 1))
    probe.save(io.BytesIO(), "JPEG", quality=quality, subsampling=2)
    return probe.encoderconfig


@kernel
def _four_bytes_a_pixel(values: np.ndarray) -> np.ndarray:
    result = np.empty(values.size // 3 * 4, np.uint8)
    for pixel in range(values.size // 3):
        for channel in range(3):
            result[4 * pixel + channel] = values[3 * pixel + channel]
        result[4 * pixel + 3] = 255
    return result
