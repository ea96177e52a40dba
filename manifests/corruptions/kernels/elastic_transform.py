"""The elastic transform corruption, which warps the image by a smooth random displacement field."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.corruptions.kernels.stream import LEVELS, Stream
from manifests.support.jit import kernel

SIGMA = 0.01  # the smoothing's σ along each axis, as a fraction of that side
REACH = 0.005  # the largest raw displacement along either axis, as a fraction of the height
WEIGHT_BITS = 24  # a weight rounded to this many bits is the same float32 on every machine


@dataclass(frozen=True)
class ElasticTransform(Corruption):
    """The elastic transform corruption, which warps the image x by smoothed random displacements.

    The output at position p is ⌊x(p + α · G_σ ∗ u)⌋, where G_σ is a Gaussian filter and the noise u
    is uniform in ±REACH · height. Sampling is bilinear, and the image is mirrored at its edges. The
    arithmetic is float32 in a fixed order, so that every machine gives the same pixels.
    """

    alpha: float

    def draw(self, stream: Stream, height: int, width: int) -> np.ndarray:
        """Draw uniform noise for the x and y displacements, as uint16 (2, height, width)."""
        return stream.uniforms(2 * height * width).reshape(2, height, width)

    def apply(self, image: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """Return the image warped by the displacement noise in `choices`, after smoothing it."""
        height, width = image.shape[:2]
        weights = _weights(SIGMA * height), _weights(SIGMA * width)
        gain = np.float32(self.alpha * REACH * height / (LEVELS / 2))
        across, down = (_smoothed(field, *weights, gain) for field in choices)
        return _resampled(image.reshape(height, -1), across, down).reshape(image.shape)


@functools.lru_cache(maxsize=1024)
def _weights(sigma: float) -> np.ndarray:
    """Return a normalised Gaussian filter's float32 weights at distances 0, 1, … up to 3σ."""
    curve = [math.exp(-0.5 * (x / sigma) ** 2) for x in range(int(3 * sigma + 0.5) + 1)]
    total = 2 * math.fsum(curve) - curve[0]
    scaled = [round(value / total * (1 << WEIGHT_BITS)) for value in curve]
    return np.array(scaled, np.float32) / np.float32(1 << WEIGHT_BITS)


@kernel
def _mirrored(index: int, side: int) -> int:
    """Reflect an out-of-range index back into an axis of length `side`, as in `ba|abc|cb`."""
    if 0 <= index < side:
        return index
    index %= 2 * side
    return index if index < side else 2 * side - 1 - index


@kernel
def _smoothed(
    field: np.ndarray, down: np.ndarray, across: np.ndarray, gain: np.float32
) -> np.ndarray:
    height, width = field.shape
    margin = across.size - 1
    result = np.empty((height, width), np.float32)
    line = np.empty(width + 2 * margin, np.float32)
    middle = line[margin:]
    for y in range(height):
        row, target = field[y], result[y]
        for x in range(width):
            middle[x] = down[0] * (np.float32(row[x]) - np.float32((LEVELS - 1) / 2))
        for k in range(1, down.size):
            above, below = field[_mirrored(y - k, height)], field[_mirrored(y + k, height)]
            weight = down[k]
            for x in range(width):
                middle[x] += weight * np.float32(np.int32(above[x] + below[x] - (LEVELS - 1)))
        for k in range(margin):
            line[margin - 1 - k] = middle[_mirrored(-1 - k, width)]
            middle[width + k] = middle[_mirrored(width + k, width)]
        for x in range(width):
            target[x] = gain * across[0] * middle[x]
        for k in range(1, across.size):
            left, right, weight = line[margin - k :], line[margin + k :], gain * across[k]
            for x in range(width):
                target[x] += weight * (left[x] + right[x])
    return result


@kernel
def _resampled(image: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    height, width = across.shape
    result = np.empty_like(image)
    for y in range(height):
        for x in range(width):
            rows, columns = np.floor(down[y, x]), np.floor(across[y, x])
            lower_weight, right_weight = down[y, x] - rows, across[y, x] - columns
            top, first = y + int(rows), x + int(columns)
            upper, lower = np.uint64(_mirrored(top, height)), np.uint64(_mirrored(top + 1, height))
            left, right = 3 * _mirrored(first, width), 3 * _mirrored(first + 1, width)
            for channel in range(3):
                near, far = np.uint64(left + channel), np.uint64(right + channel)
                a, b = np.float32(image[upper, near]), np.float32(image[upper, far])
                c, d = np.float32(image[lower, near]), np.float32(image[lower, far])
                high, low = a + (b - a) * right_weight, c + (d - c) * right_weight
                result[y, 3 * x + channel] = np.int32(high + (low - high) * lower_weight)
    return result


SEVERITIES = tuple(ElasticTransform(alpha=alpha) for alpha in (12.5, 16.25, 21.25, 25, 30))
