"""The zoom blur corruption, which averages the image at several magnifications about its centre."""

import math
from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.support.jit import kernel

WEIGHT_BITS = 11  # a pixel times two weights is at most 255 · 2²², which fits in 31 bits
LAYER_BITS = 8


@dataclass(frozen=True)
class ZoomBlur(Corruption):
    """The zoom blur corruption, which averages the image x with increasingly zoomed copies of it.

    The output is ⌊(x + Σₖ layer(1 + k·step)) / (layers + 1)⌋ for k = 0 … layers − 1. layer(z) is
    the centre of the image, enlarged bilinearly by z with its corners aligned. The interpolation
    weights are scaled by 2¹¹.
    """

    step: float
    layers: int

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        """Return the mean of the image and its zoomed copies."""
        height, width = image.shape[:2]
        rows = image.reshape(height, -1)
        total = rows.astype(np.int32) << LAYER_BITS + 1  # doubled: the image plus its 1× layer
        for k in range(1, self.layers):
            # Round the step as `np.arange` does, because its last bit can change a layer's size.
            zoom = 1 + k * ((1 + self.step) - 1)
            _add_layer(total, rows, *_taps(height, zoom), *_taps(width, zoom))
        return _mean(total, np.float32(1 / (self.layers + 1))).reshape(image.shape)


def _taps(side: int, zoom: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the two source indices and their weights for each position along a zoomed axis.

    Both arrays have shape (2, side). If rounding puts the last position past the end of the crop,
    SciPy reads 0 for it, so both of its weights are 0 here.
    """
    crop = math.ceil(side / zoom)
    enlarged = round(crop * zoom)
    positions = np.arange(side) * ((crop - 1) / (enlarged - 1) if enlarged > 1 else 1.0)
    lower = np.floor(positions)
    upper_weight = np.floor((positions - lower) * (1 << WEIGHT_BITS) + 0.5)
    weights = np.stack([(1 << WEIGHT_BITS) - upper_weight, upper_weight]) * (positions <= crop - 1)
    neighbours = np.minimum(np.stack([lower, lower + 1]), crop - 1) + (side - crop) // 2
    return neighbours.astype(np.uint32), weights.astype(np.int32)


@kernel
def _add_layer(
    total: np.ndarray,
    image: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
) -> None:
    line = np.empty(image.shape[1], np.int32)
    shift = 2 * WEIGHT_BITS - LAYER_BITS
    for y in range(total.shape[0]):
        upper, lower, target = image[rows[0, y]], image[rows[1, y]], total[y]
        above, below = row_weights[0, y], row_weights[1, y]
        for i in range(line.size):
            line[i] = np.int32(above * upper[i]) + np.int32(below * lower[i])
        for x in range(columns.shape[1]):
            left, right = np.uint64(3 * columns[0, x]), np.uint64(3 * columns[1, x])
            near, far = column_weights[0, x], column_weights[1, x]
            for channel in range(3):
                c = np.uint64(channel)
                target[3 * x + channel] += (near * line[left + c] + far * line[right + c]) >> shift


@kernel
def _mean(total: np.ndarray, scale: np.float32) -> np.ndarray:
    sums = total.ravel()
    result = np.empty(total.size, np.uint8)
    for i in range(sums.size):
        # Adding 0.5 stops float error from rounding an exact multiple of the divisor down.
        result[i] = np.int32((np.float32(sums[i] >> LAYER_BITS) + np.float32(0.5)) * scale)
    return result


SEVERITIES = (
    ZoomBlur(step=0.01, layers=12),
    ZoomBlur(step=0.01, layers=16),
    ZoomBlur(step=0.02, layers=11),
    ZoomBlur(step=0.02, layers=13),
    ZoomBlur(step=0.03, layers=11),
)
