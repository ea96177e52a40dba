"""The Gaussian blur corruption."""

from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.corruptions.kernels.smoothing import smooth_image


@dataclass(frozen=True)
class GaussianBlur(Corruption):
    """The Gaussian blur corruption, which convolves the image x with a Gaussian: ⌊G_σ ∗ x⌋.

    The filter's weights are scaled by 2¹⁶.
    """

    sigma: float

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        """Return a Gaussian-blurred copy of the image."""
        return smooth_image(image, self.sigma)


SEVERITIES = tuple(GaussianBlur(sigma=sigma) for sigma in (1, 2, 3, 4, 6))
