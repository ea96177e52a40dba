"""What every corruption is: random choices, and a pure function of the image and those."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from manifests.corruptions.kernels.stream import Stream


class Corruption(ABC):
    """A corruption at one severity.

    The kernels work on whole rows or on the flat image, and cast each product back to 32 bits:
    numba widens to 64 by default, which halves the vector width.
    """

    def draw(self, stream: Stream, height: int, width: int) -> Any:
        """The random choices for an image of this size."""
        return None

    @abstractmethod
    def apply(self, image: np.ndarray, choices: Any) -> np.ndarray:
        """A new image. Both are contiguous RGB uint8 (height, width, 3)."""
