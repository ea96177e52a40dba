"""Saturate: change the S of HSV."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.corruptions.kernels.stream import look_up
from manifests.support.jit import kernel

GAIN_BITS = 16


@dataclass(frozen=True)
class Saturate(Corruption):
    """s′ = min(s · factor + offset, 1), which stretches each channel's distance from the largest.

    x′ = ⌊v − (v − x) · s′/s⌋, with the stretch scaled by 2¹⁶. Grey has hue 0, so an offset
    turns it red.
    """

    factor: float
    offset: float

    @cached_property
    def table(self) -> np.ndarray:
        """The stretch as int32, by (largest, smallest) channel.

        Doubles in the package's order keep its truncation of the smallest channel, which often
        lands a hair under a whole number.
        """
        top, bottom = np.ogrid[:256, :256]
        value = top / 255
        saturation = np.maximum(value - bottom / 255, 0) / np.where(top > 0, value, 1)
        lowest = value * (1 - np.minimum(saturation * self.factor + self.offset, 1)) * 255
        drop = (top << GAIN_BITS) - np.floor(lowest * (1 << GAIN_BITS))
        return np.ceil(drop / np.maximum(top - bottom, 1)).astype(np.int32)

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        values = image.reshape(-1)
        stretches = look_up(self.table.reshape(-1), _extremes(values))
        return _stretch(values, stretches).reshape(image.shape)


@kernel
def _extremes(values: np.ndarray) -> np.ndarray:
    """256 · largest + smallest channel. With the look-up kept apart, both loops vectorise."""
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
