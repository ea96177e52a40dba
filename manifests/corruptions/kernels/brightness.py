"""The brightness corruption, which raises the value (V) in HSV colour space."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.support.jit import kernel


@dataclass(frozen=True)
class Brightness(Corruption):
    """The brightness corruption, which adds `lift` to each pixel's HSV value on a scale of 0 to 1.

    Each channel x becomes ⌊255 · min(v/255 + lift, 1) · x/v⌋, where v is the pixel's largest
    channel.
    """

    lift: float

    @cached_property
    def table(self) -> np.ndarray:
        """Return the uint8 lookup table of outputs, indexed by (largest channel v, channel x).

        It is computed in float64 with the same order of operations as imagecorruptions, so that the
        largest channel is truncated to the same level as there.
        """
        top, channel = np.ogrid[:256, :256]
        ratio = np.where(channel < top, channel / np.maximum(top, 1), 1.0)
        return (np.minimum(top / 255 + self.lift, 1.0) * ratio * 255).astype(np.uint8)

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        """Return a brightened copy of the image."""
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
