"""The one-sided line filter behind motion_blur and snow."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.borders import padded
from manifests.corruptions.kernels.stream import Stream
from manifests.support.jit import kernel

WEIGHT_BITS = 15
ANGLE_STEPS = 1 << 16
RADIANS_PER_DEGREE = 0.017453292519943295


def draw_angle(stream: Stream, lowest: int, highest: int) -> float:
    """Degrees, uniform between the limits."""
    return lowest + (highest - lowest) * (stream.below(ANGLE_STEPS) + 0.5) / ANGLE_STEPS


@dataclass(frozen=True)
class Streak:
    """Σᵢ wᵢ · x[p + i·(sin a, cos a)] for i = 0 … 2·radius, with wᵢ ∝ exp(−i²/2σ²).

    Positions round to the nearest pixel and the edge repeats. As in the package, taps further
    away than the image is large are dropped with their weight, which darkens a tiny image.
    """

    radius: int
    sigma: float

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """They sum to 2¹⁵. Running sums are rounded, so that errors do not add up."""
        curve = [math.exp(-0.5 * (i / self.sigma) ** 2) for i in range(2 * self.radius + 1)]
        shares = [math.fsum(curve[:end]) / math.fsum(curve) for end in range(len(curve) + 1)]
        return np.diff([round(share * (1 << WEIGHT_BITS)) for share in shares]).astype(np.int32)

    def apply(
        self, rows: np.ndarray, channels: int, angle: float, *, offset: int, shift: int
    ) -> np.ndarray:
        """(sum + offset) >> shift as uint8, for `rows` of shape (height, width · channels)."""
        height, width = rows.shape[0], rows.shape[1] // channels
        taps = _taps(self.weights, angle * RADIANS_PER_DEGREE, height, width)
        margin = int(np.abs(taps[:, :2]).max())
        canvas = padded(rows, channels, margin, False)
        return _sum_taps(canvas, channels, margin, taps, offset, shift)


@kernel
def _sine_and_cosine(angle: float) -> tuple[float, float]:
    """By their series, since libraries differ in the last bit. Good to 1e-15 within ±π."""
    sine = cosine = 1.0
    for n in range(28, 0, -2):
        sine = 1.0 - sine * angle * angle / (n * (n + 1))
        cosine = 1.0 - cosine * angle * angle / (n * (n - 1))
    return sine * angle, cosine


@kernel
def _taps(weights: np.ndarray, angle: float, height: int, width: int) -> np.ndarray:
    """Rows of (down, across, weight), one for each pixel, filled with zeros to a multiple of 4."""
    sine, cosine = _sine_and_cosine(angle)
    taps = np.zeros((weights.size + 4, 3), np.int32)
    last = 0
    for i in range(weights.size):
        down, across = math.ceil(i * sine - 0.5), math.ceil(i * cosine - 0.5)
        if abs(down) >= height or abs(across) >= width:
            break
        if weights[i]:
            if down != taps[last, 0] or across != taps[last, 1]:
                last += 1
            taps[last, 0], taps[last, 1] = down, across
            taps[last, 2] += weights[i]
    return taps[: (last + 4) // 4 * 4]


@kernel
def _sum_taps(
    canvas: np.ndarray, channels: int, margin: int, taps: np.ndarray, offset: int, shift: int
) -> np.ndarray:
    stride = canvas.shape[1]
    height, length = canvas.shape[0] - 2 * margin, stride - 2 * margin * channels
    values = canvas.reshape(-1)
    result = np.empty((height, length), np.uint8)
    sums = np.empty(length, np.int32)
    starts = np.empty(taps.shape[0], np.int64)
    for k in range(starts.size):
        starts[k] = (margin + taps[k, 0]) * stride + (margin + taps[k, 1]) * channels
    for y in range(height):
        sums[:] = offset
        row = values[y * stride :]
        for k in range(0, starts.size, 4):
            a, b = row[starts[k] :], row[starts[k + 1] :]
            c, d = row[starts[k + 2] :], row[starts[k + 3] :]
            wa, wb, wc, wd = taps[k, 2], taps[k + 1, 2], taps[k + 2, 2], taps[k + 3, 2]
            for i in range(length):
                first = np.int32(np.int32(wa * a[i]) + np.int32(wb * b[i]))
                second = np.int32(np.int32(wc * c[i]) + np.int32(wd * d[i]))
                sums[i] += np.int32(first + second)
        target = result[y]
        for i in range(length):
            target[i] = np.uint32(sums[i]) >> np.uint32(shift & 31)
    return result
