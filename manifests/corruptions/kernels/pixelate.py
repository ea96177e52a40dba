"""Pixelate: shrink with a box filter, and enlarge by repeating pixels."""

from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.support.jit import kernel

MEAN_BITS = 22


@dataclass(frozen=True)
class Pixelate(Corruption):
    """Each pixel takes the rounded mean of its box, in a grid of ⌊side · scale⌋ boxes a side."""

    scale: float

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        height, width = image.shape[:2]
        down, across = (_grid(side, max(1, int(side * self.scale))) for side in (height, width))
        return _pixelate(image.reshape(height, -1), *down, *across).reshape(image.shape)


@kernel
def _grid(side: int, boxes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each box's first pixel and pixel count, and the first pixel that shows each box.

    Pixels on a box's edge fall as the floats of Pillow's filters make them fall.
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
    line = np.empty(len(shown_columns), np.uint32)
    shares = np.array([(1 << MEAN_BITS) // max(count, 1) + 1 for count in range(128)])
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
        for box in range(len(means)):
            left = np.uint64(3 * column_spans[box, 0])
            columns = column_spans[box, 1]
            red = green = blue = 0
            for _ in range(columns):
                red += sums[left]
                green += sums[left + np.uint64(1)]
                blue += sums[left + np.uint64(2)]
                left += np.uint64(3)
            share = shares[np.uint64(rows * columns)]
            red, green = (red * share + half) >> MEAN_BITS, (green * share + half) >> MEAN_BITS
            means[box] = red | green << 8 | (blue * share + half) >> MEAN_BITS << 16
        for x in range(line.size):
            line[x] = means[shown_columns[x]]
        for x in range(line.size):
            target[3 * x] = line[x]
            target[3 * x + 1] = line[x] >> 8
            target[3 * x + 2] = line[x] >> 16
    return result


SEVERITIES = tuple(Pixelate(scale=scale) for scale in (0.6, 0.5, 0.4, 0.3, 0.25))
