"""Saturate: change the S of HSV."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchmark_builder.corruptions.corruption import Corruption
from manifests.jit import kernel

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
        return _stretch(image.reshape(-1), self.table.reshape(-1)).reshape(image.shape)


@kernel
def _stretch(values: np.ndarray, table: np.ndarray) -> np.ndarray:
    result = np.empty_like(values)
    for pixel in range(values.size // 3):
        i = 3 * pixel
        red, green, blue = np.int64(values[i]), np.int64(values[i + 1]), np.int64(values[i + 2])
        top, bottom = max(red, green, blue), min(red, green, blue)
        stretch, grey = table[np.uint64(256 * top + bottom)], np.int64(top == bottom)
        result[i] = max(top + ((red - top) * stretch >> GAIN_BITS), 0)
        result[i + 1] = max(top + ((green - top - grey) * stretch >> GAIN_BITS), 0)
        result[i + 2] = max(top + ((blue - top - grey) * stretch >> GAIN_BITS), 0)
    return result


SEVERITIES = (
    Saturate(factor=0.3, offset=0),
    Saturate(factor=0.1, offset=0),
    Saturate(factor=2, offset=0),
    Saturate(factor=5, offset=0.1),
    Saturate(factor=20, offset=0.2),
)
