"""Bicubic image enlargement with OpenCV's coefficient (a = −0.75), in fixed point."""

import numpy as np

from manifests.support.jit import kernel

WEIGHT_BITS = 11
SHARPNESS = -0.75


def enlarged_window(
    image: np.ndarray, size: tuple[int, int], rows: range, columns: range
) -> np.ndarray:
    """Enlarge an RGB uint8 image bicubically to `size`, and return a crop of the result.

    `size` is (height, width). Only the crop, which `rows` and `columns` select, is computed. The
    weights are scaled by 2¹¹.
    """
    down = _taps(image.shape[0], size[0], rows.start, len(rows))
    across = _taps(image.shape[1], size[1], columns.start, len(columns))
    return _resample(image, *down, *across)


@kernel
def _taps(length: int, enlarged: int, start: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return four source indices and their weights for each output position along one axis.

    The positions are `start` to `start` + `count` − 1. The weights are scaled by 2¹¹.
    """
    sources, weights = np.empty((count, 4), np.uint32), np.empty((count, 4), np.int32)
    for index in range(count):
        position = (start + index + 0.5) * length / enlarged - 0.5
        first = int(np.floor(position)) - 1
        for tap in range(4):
            d = abs(position - (first + tap))
            if d <= 1:
                weight = ((SHARPNESS + 2) * d - (SHARPNESS + 3)) * d * d + 1
            else:
                weight = (((d - 5) * d + 8) * d - 4) * SHARPNESS
            sources[index, tap] = min(max(first + tap, 0), length - 1)
            weights[index, tap] = np.floor(weight * (1 << WEIGHT_BITS) + 0.5)
    return sources, weights


@kernel
def _resample(
    image: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
) -> np.ndarray:
    top = np.int64(rows[0, 0])
    width = columns.shape[0]
    widened = np.empty((rows[-1, 3] - top + 1, 3 * width), np.int32)
    for y in range(widened.shape[0]):
        source, line = image[top + y], widened[y]
        for x in range(width):
            red = green = blue = 0
            for tap in range(4):
                column = columns[x, tap]
                weight = column_weights[x, tap]
                red += weight * source[column, 0]
                green += weight * source[column, 1]
                blue += weight * source[column, 2]
            line[3 * x], line[3 * x + 1], line[3 * x + 2] = red, green, blue
    result = np.empty((rows.shape[0], 3 * width), np.uint8)
    half = 1 << (2 * WEIGHT_BITS - 1)
    for y in range(rows.shape[0]):
        a, b = widened[rows[y, 0] - top], widened[rows[y, 1] - top]
        c, d = widened[rows[y, 2] - top], widened[rows[y, 3] - top]
        wa, wb, wc, wd = row_weights[y, 0], row_weights[y, 1], row_weights[y, 2], row_weights[y, 3]
        target = result[y]
        for i in range(target.size):
            total = np.int32(wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i] + half)
            target[i] = min(max(np.int32(total >> 2 * WEIGHT_BITS), np.int32(0)), np.int32(255))
    return result.reshape(rows.shape[0], width, 3)
