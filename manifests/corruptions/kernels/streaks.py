"""The one-sided blur along a line that motion_blur and snow use."""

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
    """Draw an angle in degrees, uniformly between `lowest` and `highest`."""
    return lowest + (highest - lowest) * (stream.below(ANGLE_STEPS) + 0.5) / ANGLE_STEPS


@dataclass(frozen=True)
class Streak:
    """A motion-blur filter that averages pixels along a line, on one side of each pixel.

    At position p and angle a, the image x becomes Σᵢ wᵢ · x[p + i·(sin a, cos a)] for
    i = 0 … 2·radius, with wᵢ ∝ exp(−i²/2σ²). Positions are rounded to the nearest pixel, and the
    image's edge pixels are repeated. As in imagecorruptions, a tap whose offset reaches the image's
    size is dropped without renormalising, which darkens a tiny image.
    """

    radius: int
    sigma: float

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """Return the filter's int32 weights along the line, which sum to 2¹⁵.

        The cumulative sums are rounded rather than each weight, so rounding errors do not add up.
        """
        curve = [math.exp(-0.5 * (i / self.sigma) ** 2) for i in range(2 * self.radius + 1)]
        cumulative = [math.fsum(curve[:end]) / math.fsum(curve) for end in range(len(curve) + 1)]
        return np.diff([round(total * (1 << WEIGHT_BITS)) for total in cumulative]).astype(np.int32)

    def apply(
        self, rows: np.ndarray, channels: int, angle: float, *, offset: int, shift: int
    ) -> np.ndarray:
        """Blur an image along a line at `angle` degrees, and return uint8 of the same shape.

        `rows` is the image as (height, width · channels). Each output is `(sum + offset) >> shift`,
        where the weighted sum is scaled by 2¹⁵. So `shift` removes the fixed-point scale, and
        `offset` sets the rounding.
        """
        height, width = rows.shape[0], rows.shape[1] // channels
        taps = _taps(self.weights, angle * RADIANS_PER_DEGREE, height, width)
        margin = int(np.abs(taps[:, :2]).max())
        canvas = padded(rows, channels, margin, False)
        return _sum_taps(canvas, channels, margin, taps, offset, shift)


@kernel
def _sine_and_cosine(angle: float) -> tuple[float, float]:
    """Return the sine and cosine of an angle in radians, accurate to 1e-15 within ±π.

    They are computed by Taylor series, because maths libraries differ in the last bit.
    """
    sine = cosine = 1.0
    for n in range(28, 0, -2):
        sine = 1.0 - sine * angle * angle / (n * (n + 1))
        cosine = 1.0 - cosine * angle * angle / (n * (n - 1))
    return sine * angle, cosine


@kernel
def _taps(weights: np.ndarray, angle: float, height: int, width: int) -> np.ndarray:
    """Return a row of (row offset, column offset, weight) for each pixel on the blur's line.

    Rows of zeros pad the result to a multiple of 4.
    """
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
