"""The fixed-point Gaussian filter that gaussian_blur, glass_blur and spatter use."""

import functools
import math

import numpy as np

from manifests.support.jit import kernel

IMAGE_WEIGHT_BITS = 16
IMAGE_FRACTION_BITS = 7  # bits kept between the two passes; 255 · 2⁷ · 2¹⁶ just fits in 31 bits
FIELD_WEIGHT_BITS = 26
FIELD_FRACTION_BITS = 14

TwoLines = tuple[np.ndarray, np.ndarray]


@functools.cache
def gaussian_weights(sigma: float, bits: int) -> np.ndarray:
    """Return one half of a Gaussian filter, as int32 weights at distances 0, 1, … up to 4σ.

    SciPy also truncates at 4σ. The full symmetric filter sums to 2^bits.
    """
    curve = [math.exp(-0.5 * (x / sigma) ** 2) for x in range(int(4 * sigma + 0.5) + 1)]
    total = 2 * math.fsum(curve) - curve[0]
    weights = [round(value / total * (1 << bits)) for value in curve]
    weights[0] = (1 << bits) - 2 * sum(weights[1:])
    # Pad with zeros, because `_smooth` handles four distances at a time after the centre.
    return np.array(weights + [0] * ((1 - len(weights)) % 4), np.int32)


def smooth_image(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return the Gaussian blur ⌊G_σ ∗ image⌋ of an RGB uint8 image, repeating its edge pixels."""
    rows = image.reshape(image.shape[0], -1)
    result = np.empty_like(rows)
    _smooth_bytes(rows, 3, sigma, result, 0)
    return result.reshape(image.shape)


def smooth_mask(mask: np.ndarray, sigma: float) -> np.ndarray:
    """Return the Gaussian blur G_σ ∗ mask of a 2D uint8 mask, as uint16 scaled by 2⁸."""
    result = np.empty(mask.shape, np.uint16)
    _smooth_bytes(mask, 1, sigma, result, 8)
    return result


def _smooth_bytes(
    rows: np.ndarray, channels: int, sigma: float, result: np.ndarray, result_bits: int
) -> None:
    weights = gaussian_weights(sigma, IMAGE_WEIGHT_BITS)
    sums = np.empty(rows.shape[1], np.int32)
    first_shift = IMAGE_WEIGHT_BITS - IMAGE_FRACTION_BITS
    last_shift = IMAGE_WEIGHT_BITS + IMAGE_FRACTION_BITS - result_bits
    _smooth(rows, channels, weights, sums, first_shift, last_shift, result)


def smooth_field(field: np.ndarray, sigma: float) -> np.ndarray:
    """Return the Gaussian blur G_σ ∗ field of int16 (height, width) noise, as int32 scaled by 2¹⁴.

    The sums use 64 bits for precision. Spatter thresholds the result, and one pixel on the wrong
    side of the threshold would move a droplet's edge.
    """
    weights = gaussian_weights(sigma, FIELD_WEIGHT_BITS)
    sums = np.empty(field.shape[1], np.int64)
    result = np.empty(field.shape, np.int32)
    first_shift = FIELD_WEIGHT_BITS - FIELD_FRACTION_BITS
    _smooth(field, 1, weights, sums, first_shift, FIELD_WEIGHT_BITS, result)
    return result


@kernel
def _smooth(
    rows: np.ndarray,
    channels: int,
    weights: np.ndarray,
    sums: np.ndarray,
    first_shift: int,
    last_shift: int,
    result: np.ndarray,
) -> None:
    """Write a separable blur of `rows` to `result`.

    The vertical pass comes first and rounds to nearest. The horizontal pass rounds down.
    """
    height, length = rows.shape
    margin = (weights.size - 1) * channels
    line = np.empty(length + 2 * margin, np.int32)
    middle = line[margin:]
    narrow = sums.dtype.type
    half, first, last = narrow(1 << (first_shift - 1)), first_shift & 31, last_shift & 31
    for y in range(height):
        row = rows[y]
        centre = weights[0]
        for i in range(length):
            sums[i] = half + narrow(centre * row[i])
        for k in range(1, weights.size, 4):
            near = _rows_around(rows, y, k), _rows_around(rows, y, k + 1)
            far = _rows_around(rows, y, k + 2), _rows_around(rows, y, k + 3)
            _add_pairs(sums, weights[k:], near + far)
        for i in range(length):
            middle[i] = sums[i] >> first
            sums[i] = centre * middle[i]
        for i in range(margin):
            line[margin - 1 - i] = line[margin - 1 - i + channels]
            middle[length + i] = middle[length + i - channels]
        for k in range(1, weights.size, 4):
            inner = _shifted(line, margin, k * channels), _shifted(line, margin, (k + 1) * channels)
            outer = (
                _shifted(line, margin, (k + 2) * channels),
                _shifted(line, margin, (k + 3) * channels),
            )
            _add_pairs(sums, weights[k:], inner + outer)
        target = result[y]
        for i in range(length):
            target[i] = sums[i] >> last


@kernel
def _rows_around(rows: np.ndarray, y: int, distance: int) -> TwoLines:
    return rows[max(y - distance, 0)], rows[min(y + distance, len(rows) - 1)]


@kernel
def _shifted(line: np.ndarray, centre: int, distance: int) -> TwoLines:
    return line[centre - distance :], line[centre + distance :]


@kernel
def _add_pairs(sums: np.ndarray, weights: np.ndarray, pairs: tuple[TwoLines, ...]) -> None:
    """Add four weighted pairs of lines to `sums`. Both lines of a pair have the same weight."""
    narrow = sums.dtype.type
    (a, b), (c, d), (e, f), (g, h) = pairs
    first, second, third, fourth = weights[0], weights[1], weights[2], weights[3]
    for i in range(sums.size):
        near = narrow(first * np.int32(a[i] + b[i])) + narrow(second * np.int32(c[i] + d[i]))
        far = narrow(third * np.int32(e[i] + f[i])) + narrow(fourth * np.int32(g[i] + h[i]))
        sums[i] += narrow(near + far)
