"""The low-light corruption: a phone's picture that is underexposed, noisy and partly brightened."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.corruptions.kernels.stream import NORMAL_BITS, Stream
from manifests.support.jit import kernel

WHITE = (1 << 16) - 1  # linear light is stored as integers from 0 to this value
# Real sensors have ln(read noise) = 2.18 ln(shot noise) + 1.20 (Brooks et al. 2019).
READ_NOISE_SLOPE, READ_NOISE_OFFSET = 2.18, 1.20


def _linear(value: float) -> float:
    """Convert an sRGB value to linear light. Both run from 0 to 1."""
    return value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4


@functools.cache
def _srgb_levels() -> np.ndarray:
    """Return a table of the nearest 8-bit sRGB level for each linear light from 0 to `WHITE`."""
    steps = [math.ceil(WHITE * _linear((level + 0.5) / 255)) for level in range(255)]
    return np.searchsorted(steps, np.arange(WHITE + 1), "right").astype(np.uint8)


@dataclass(frozen=True)
class LowLight(Corruption):
    """The low-light corruption, which underexposes the image, adds sensor noise and applies a gain.

    In linear light, x becomes gain × (exposure × x + noise). The noise is normal, with variance
    shot × exposure × x + read, where the read noise is derived from `shot`. The noise of
    neighbouring pixels is correlated, as it is after a camera's demosaicing. Linear light is scaled
    by 2¹⁶ − 1.
    """

    exposure: float
    shot: float
    gain: float

    @functools.cached_property
    def tables(self) -> np.ndarray:
        """Return the mean and standard deviation of the output's linear light for each sRGB level.

        The result is int64 (2, 256), means first, on a scale where `WHITE` is full brightness.
        """
        read = math.exp(READ_NOISE_SLOPE * math.log(self.shot) + READ_NOISE_OFFSET)
        signals = [self.exposure * _linear(level / 255) for level in range(256)]
        deviations = [math.sqrt(self.shot * signal + read) for signal in signals]
        return np.rint(self.gain * WHITE * np.array([signals, deviations])).astype(np.int64)

    def draw(self, stream: Stream, height: int, width: int) -> np.ndarray:
        """Draw standard normal noise, scaled by 2¹², as int16 (height + 1, 3 · (width + 1)).

        There is an extra row and column because each pixel's noise combines a 2 × 2 block of
        values.
        """
        return stream.normals(height + 1, 3 * (width + 1))

    def apply(self, image: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """Return a darkened copy of the image, with the sensor noise in `choices` added."""
        rows = image.reshape(len(image), -1)
        means, deviations = self.tables
        return _expose(rows, choices, means, deviations, _srgb_levels()).reshape(image.shape)


@kernel
def _expose(
    rows: np.ndarray,
    normals: np.ndarray,
    means: np.ndarray,
    deviations: np.ndarray,
    levels: np.ndarray,
) -> np.ndarray:
    result = np.empty_like(rows)
    for y in range(rows.shape[0]):
        above, below = normals[y], normals[y + 1]
        for i in range(rows.shape[1]):
            # The sum of four standard normal values, halved, is standard normal.
            twice = np.int64(above[i]) + above[i + 3] + below[i] + below[i + 3]
            level = rows[y, i]
            light = means[level] + (deviations[level] * twice >> NORMAL_BITS + 1)
            result[y, i] = levels[min(max(light, 0), WHITE)]
    return result


SEVERITIES = (
    LowLight(exposure=0.3, shot=0.0002, gain=1.5),
    LowLight(exposure=0.2, shot=0.0005, gain=1.4),
    LowLight(exposure=0.13, shot=0.001, gain=1.3),
    LowLight(exposure=0.08, shot=0.0017, gain=1.25),
    LowLight(exposure=0.05, shot=0.0025, gain=1.2),
)
