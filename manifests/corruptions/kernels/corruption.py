"""The base class of the built-in corruptions, which separates random draws from pixel work."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from manifests.corruptions.kernels.stream import Stream


class Corruption(ABC):
    """The base class for one corruption at one severity.

    `draw` makes the random choices, and `apply` is a pure function of the image and those choices.

    For speed, the numba kernels loop over entire rows or over the flattened image. They cast each
    product back to 32 bits, because numba widens to 64 by default, which halves the SIMD width.
    """

    def draw(self, stream: Stream, height: int, width: int) -> Any:
        """Draw the random choices that `apply` needs for an image of this size.

        The default returns None, for a corruption with no randomness.
        """
        return None

    @abstractmethod
    def apply(self, image: np.ndarray, choices: Any) -> np.ndarray:
        """Return a corrupted copy of `image`, using the random `choices` that `draw` returned.

        The input and the output are both contiguous RGB uint8 (height, width, 3).
        """
