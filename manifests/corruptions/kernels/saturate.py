"""The saturate corruption, which changes the saturation (S) in HSV colour space."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.corruptions.kernels.stream import look_up
from manifests.support.jit import kernel

GAIN_BITS = 16


@dataclass(frozen=True)
class Saturate(Corruption):
    """The saturate corruption, which changes HSV saturation s to s′ = min(s · factor + offset, 1).

    This stretches the distance of each channel x from the pixel's largest channel v:
    x′ = ⌊v − (v − x) · s′/s⌋. The stretch s′/s is scaled by 2¹⁶. Grey has hue 0, so a positive
    `offset` turns it red.
    """

    factor: float
    offset: float

    @cached_property
    def table(self) -> np.ndarray:
        """Return the saturation stretch s′/s, indexed by a pixel's (largest, smallest) channel.

        The table is int32, scaled by 2¹⁶. It is computed in float64 with the same order of
        operations as imagecorruptions. The smallest channel often lands just under an integer, and
        must be truncated to the same level as there.
        """
        top, bottom = np.ogrid[:256, :256]
        value = top / 255
        saturation = np.maximum(value - bottom / 255, 0) / np.where(top > 0, value, 1)
        lowest = value * (1 - np.minimum(saturation * self.factor + self.offset, 1)) * 255
        drop = (top << GAIN_BITS) - np.floor(lowest * (1 << GAIN_BITS))
        return np.ceil(drop / np.maximum(top - bottom, 1)).astype(np.int32)

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        """Return a copy of the image with its saturation changed."""
        values = image.reshape(-1)
        stretches = look_up(self.table.reshape(-1), _extremes(values))
        return _stretch(values, stretches).reshape(image.shape)


@kernel
def _extremes(values: np.ndarray) -> np.ndarray:
    """Return each pixel's index into the stretch table: 256 · largest channel + smallest channel.

    The table lookup is a separate pass, so that this loop and the one in `_stretch` both vectorise.
    """
    result = np.empty(values.size // 3, np.uint16)
    for pixel in range(result.size):
        red, green, blue = values[3 * pixel], values[3 * pixel + 1], values[3 * pixel + 2]
        result[pixel] = 256 * max(red, green, blue) + min(red, green, blue)
    return result


@kernel
def _stretch(values: np.ndarray, stretches: np.ndarray) -> np.ndarray:
    result = np.empty_like(values)
    for pixel in range(stretches.size):
        i = 3 * pixel
        stretch = stretches[pixel]
        red, green, blue = values[i], values[i + 1], values[i + 2]
        top = max(red, green, blue)
        grey = np.int32(top == min(red, green, blue))
        result[i] = _lowered(top, np.int32(red) - np.int32(top), stretch)
        result[i + 1] = _lowered(top, np.int32(green) - np.int32(top) - grey, stretch)
        result[i + 2] = _lowered(top, np.int32(blue) - np.int32(top) - grey, stretch)
    return result


@kernel
def _lowered(top: np.uint8, gap: np.int32, stretch: np.int32) -> np.int32:
    return max(np.int32(top + (np.int32(gap * stretch) >> GAIN_BITS)), np.int32(0))


SEVERITIES = (
    Saturate(factor=0.3, offset=0),
    Saturate(factor=0.1, offset=0),
    Saturate(factor=2, offset=0),
    Saturate(factor=5, offset=0.1),
    Saturate(factor=20, offset=0.2),
)
