"""A phone's picture in poor light: underexposed, noisy, and brightened part of the way back."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.corruptions.kernels.stream import NORMAL_BITS, Stream
from manifests.support.jit import kernel

WHITE = (1 << 16) - 1  # linear light is stored as whole numbers up to this
# Real sensors have ln(read noise) = 2.18 ln(shot noise) + 1.20 (Brooks et al. 2019).
READ_NOISE_SLOPE, READ_NOISE_OFFSET = 2.18, 1.20


def _linear(value: float) -> float:
    """Return the light, from 0 to 1, that an sRGB value from 0 to 1 stands for."""
    return value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4


@functools.cache
def _srgb_levels() -> np.ndarray:
    """Return the nearest sRGB level for each amount of light from 0 to `WHITE`."""
    steps = [math.ceil(WHITE * _linear((level + 0.5) / 255)) for level in range(255)]
    return np.searchsorted(steps, np.arange(WHITE + 1), "right").astype(np.uint8)


@dataclass(frozen=True)
class LowLight(Corruption):
    """In linear light, x becomes gain × (exposure × x + noise).

    The noise is normal, and its variance is shot × exposure × x + read. Neighbouring pixels share
    some of it, as they do once a camera has interpolated its colour mosaic.
    """

    exposure: float
    shot: float
    gain: float

    @functools.cached_property
    def tables(self) -> np.ndarray:
        """For each sRGB level, the mean of the light that results, and its standard deviation."""
        read = math.exp(READ_NOISE_SLOPE * math.log(self.shot) + READ_NOISE_OFFSET)
        signals = [self.exposure * _linear(level / 255) for level in range(256)]
        deviations = [math.sqrt(self.shot * signal + read) for signal in signals]
        return np.rint(self.gain * WHITE * np.array([signals, deviations])).astype(np.int64)

    def draw(self, stream: Stream, height: int, width: int) -> np.ndarray:
        return stream.normals(height + 1, 3 * (width + 1))

    def apply(self, image: np.ndarray, choices: np.ndarray) -> np.ndarray:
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
