"""Brightness: raise the V of HSV."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.support.jit import kernel


@dataclass(frozen=True)
class Brightness(Corruption):
    """⌊255 · min(v/255 + lift, 1) · x/v⌋, where v is the pixel's largest channel."""

    lift: float

    @cached_property
    def table(self) -> np.ndarray:
        """uint8 by (v, x). Doubles in the package's order keep its truncation of v itself."""
        top, channel = np.ogrid[:256, :256]
        share = np.where(channel < top, channel / np.maximum(top, 1), 1.0)
        return (np.minimum(top / 255 + self.lift, 1.0) * share * 255).astype(np.uint8)

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        return _brighten(image.reshape(-1), self.table.reshape(-1)).reshape(image.shape)


@kernel
def _brighten(values: np.ndarray, table: np.ndarray) -> np.ndarray:
    result = np.empty_like(values)
    for pixel in range(values.size // 3):
        i = 3 * pixel
        red, green, blue = values[i], values[i + 1], values[i + 2]
        row = 256 * np.int64(max(red, green, blue))
        result[i] = table[row + red]
        result[i + 1] = table[row + green]
        result[i + 2] = table[row + blue]
    return result


SEVERITIES = tuple(Brightness(lift=lift) for lift in (0.1, 0.2, 0.3, 0.4, 0.5))
