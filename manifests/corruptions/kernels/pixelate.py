"""The pixelate corruption, which shrinks with a box filter and enlarges by repeating pixels."""

import functools
from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.support.jit import kernel

MEAN_BITS = 22
# 1 / n, scaled by 2²², which turns the sum over a box of n pixels into the mean.
RECIPROCALS = np.array([(1 << MEAN_BITS) // max(count, 1) + 1 for count in range(128)])


@dataclass(frozen=True)
class Pixelate(Corruption):
    """The pixelate corruption, which replaces each pixel with the rounded mean of its grid box.

    The grid has ⌊side · scale⌋ boxes along each side of the image.
    """

    scale: float

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        """Return a pixelated copy of the image."""
        height, width = image.shape[:2]
        down, across = (_grid(side, max(1, int(side * self.scale))) for side in (height, width))
        return _pixelate(image.reshape(height, -1), *down, *across).reshape(image.shape)


@functools.lru_cache(maxsize=1024)
@kernel
def _grid(side: int, boxes: int) -> tuple[np.ndarray, np.ndarray]:
    """Divide one axis of `side` pixels into boxes, and return the tables to shrink and enlarge it.

    The first table gives each box's first pixel and pixel count, as (boxes, 2). The second gives
    the box that each output pixel shows. A pixel on the boundary of two boxes is assigned by the
    same floating-point arithmetic as in Pillow's filters.
    """
    size = side / boxes
    spans = np.zeros((boxes, 2), np.int64)
    for box in range(boxes):
        centre = (box + 0.5) * size
        for pixel in range(
            max(int(centre - size / 2 + 0.5), 0), min(int(centre + size / 2 + 0.5), side)
        ):
            if -0.5 < (pixel - centre + 0.5) * (1 / size) <= 0.5:
                spans[box, 0] = spans[box, 0] if spans[box, 1] else pixel
                spans[box, 1] += 1
    shown = np.empty(side, np.uint32)
    step = boxes / side
    position = step * 0.5
    for pixel in range(side):
        shown[pixel] = min(int(position), boxes - 1)
        position += step
    return spans, shown


@kernel
def _pixelate(
    image: np.ndarray,
    row_spans: np.ndarray,
    shown_rows: np.ndarray,
    column_spans: np.ndarray,
    shown_columns: np.ndarray,
) -> np.ndarray:
    result = np.empty_like(image)
    sums = np.empty(image.shape[1], np.uint16)
    means = np.empty(len(column_spans), np.uint32)
    # Running sums along a row, packed with 16 bits for each channel. A channel may overflow into
    # the next, but the overflow cancels in the difference across one box.
    running = np.zeros(len(shown_columns) + 1, np.int64)
    half = 1 << (MEAN_BITS - 1)
    for y in range(image.shape[0]):
        target = result[y]
        if y and shown_rows[y] == shown_rows[y - 1]:
            previous = result[y - 1]
            for i in range(target.size):
                target[i] = previous[i]
            continue
        top, rows = row_spans[shown_rows[y]]
        sums[:] = 0
        for row in range(top, top + rows):
            source = image[row]
            for i in range(sums.size):
                sums[i] += source[i]
        total = np.int64(0)
        for x in range(len(shown_columns)):
            red, green, blue = sums[3 * x], sums[3 * x + 1], sums[3 * x + 2]
            total += np.int64(red) | np.int64(green) << 16 | np.int64(blue) << 32
            running[x + 1] = total
        for box in range(len(means)):
            left, columns = column_spans[box, 0], column_spans[box, 1]
            packed = running[np.uint64(left + columns)] - running[np.uint64(left)]
            factor = RECIPROCALS[np.uint64(rows * columns)]
            means[box] = (
                ((packed & 0xFFFF) * factor + half) >> MEAN_BITS
                | ((packed >> 16 & 0xFFFF) * factor + half) >> MEAN_BITS << 8
                | ((packed >> 32) * factor + half) >> MEAN_BITS << 16
            )
        for x in range(len(shown_columns)):
            mean = means[shown_columns[x]]
            target[3 * x] = mean
            target[3 * x + 1] = mean >> 8
            target[3 * x + 2] = mean >> 16
    return result


SEVERITIES = tuple(Pixelate(scale=scale) for scale in (0.6, 0.5, 0.4, 0.3, 0.25))
