"""The contrast corruption, which pulls each colour channel towards its mean over the image."""

from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.support.jit import kernel


@dataclass(frozen=True)
class Contrast(Corruption):
    """The contrast corruption, which keeps `percent` per cent of the image's contrast.

    Each value x becomes ⌊mean + (x − mean) · percent / 100⌋, where mean is the mean of that colour
    channel over the image. The arithmetic is exact, in integers.
    """

    percent: int

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        """Return a copy of the image with reduced contrast."""
        return _contrast(image.reshape(image.shape[0], -1), self.percent).reshape(image.shape)


@kernel
def _contrast(rows: np.ndarray, percent: int) -> np.ndarray:
    height, length = rows.shape
    columns = np.zeros(length, np.int32)
    totals = np.zeros(3, np.int64)
    for y in range(height):
        row = rows[y]
        for i in range(length):
            columns[i] += row[i]
    for i in range(length):
        totals[i % 3] += columns[i]
    floors = np.empty(length, np.uint16)
    for i in range(length):
        floors[i] = (100 - percent) * totals[i % 3] // (rows.size // 3) if i < 3 else floors[i - 3]
    result = np.empty_like(rows)
    for y in range(height):
        row, target = rows[y], result[y]
        for i in range(length):
            target[i] = np.uint16(row[i] * percent + floors[i]) // np.uint16(100)
    return result


SEVERITIES = tuple(Contrast(percent=percent) for percent in (40, 30, 20, 10, 5))
