"""Zoom blur: the mean of the image at a dozen magnifications about its centre."""

import math
from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.support.jit import kernel

SHARE_BITS = 11  # 255 · 2²² fits 31 bits
LAYER_BITS = 8


@dataclass(frozen=True)
class ZoomBlur(Corruption):
    """⌊(x + Σ layer(1 + k·step)) / (layers + 1)⌋ for k from 0, with shares scaled by 2¹¹.

    A layer is the middle of the image, enlarged bilinearly with its corners aligned.
    """

    step: float
    layers: int

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        height, width = image.shape[:2]
        rows = image.reshape(height, -1)
        total = rows.astype(np.int32) << LAYER_BITS + 1  # the image, and the layer of zoom 1
        for k in range(1, self.layers):
            zoom = 1 + k * (
                (1 + self.step) - 1
            )  # the last bit, as NumPy's range has it, sets sizes
            _add_layer(total, rows, *_taps(height, zoom), *_taps(width, zoom))
        return _mean(total, np.float32(1 / (self.layers + 1))).reshape(image.shape)


def _taps(side: int, zoom: float) -> tuple[np.ndarray, np.ndarray]:
    """For each position, its two neighbours (2, side) and their shares (2, side).

    Where rounding puts the last position past the crop's end, SciPy reads 0, and so do we.
    """
    crop = math.ceil(side / zoom)
    enlarged = round(crop * zoom)
    positions = np.arange(side) * ((crop - 1) / (enlarged - 1) if enlarged > 1 else 1.0)
    lower = np.floor(positions)
    upper_share = np.floor((positions - lower) * (1 << SHARE_BITS) + 0.5)
    shares = np.stack([(1 << SHARE_BITS) - upper_share, upper_share]) * (positions <= crop - 1)
    neighbours = np.minimum(np.stack([lower, lower + 1]), crop - 1) + (side - crop) // 2
    return neighbours.astype(np.uint32), shares.astype(np.int32)


@kernel
def _add_layer(
    total: np.ndarray,
    image: np.ndarray,
    rows: np.ndarray,
    row_shares: np.ndarray,
    columns: np.ndarray,
    column_shares: np.ndarray,
) -> None:
    line = np.empty(image.shape[1], np.int32)
    shift = 2 * SHARE_BITS - LAYER_BITS
    for y in range(total.shape[0]):
        upper, lower, target = image[rows[0, y]], image[rows[1, y]], total[y]
        above, below = row_shares[0, y], row_shares[1, y]
        for i in range(line.size):
            line[i] = np.int32(above * upper[i]) + np.int32(below * lower[i])
        for x in range(columns.shape[1]):
            left, right = np.uint64(3 * columns[0, x]), np.uint64(3 * columns[1, x])
            near, far = column_shares[0, x], column_shares[1, x]
            for channel in range(3):
                c = np.uint64(channel)
                target[3 * x + channel] += (near * line[left + c] + far * line[right + c]) >> shift


@kernel
def _mean(total: np.ndarray, share: np.float32) -> np.ndarray:
    sums = total.ravel()
    result = np.empty(total.size, np.uint8)
    for i in range(sums.size):
        # The half keeps an exact multiple clear of rounding.
        result[i] = np.int32((np.float32(sums[i] >> LAYER_BITS) + np.float32(0.5)) * share)
    return result


SEVERITIES = (
    ZoomBlur(step=0.01, layers=12),
    ZoomBlur(step=0.01, layers=16),
    ZoomBlur(step=0.02, layers=11),
    ZoomBlur(step=0.02, layers=13),
    ZoomBlur(step=0.03, layers=11),
)
