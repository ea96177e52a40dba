"""Gaussian blur."""

from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.corruptions.kernels.smoothing import smooth_image


@dataclass(frozen=True)
class GaussianBlur(Corruption):
    """⌊G_σ ∗ x⌋, with weights scaled by 2¹⁶."""

    sigma: float

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        return smooth_image(image, self.sigma)


SEVERITIES = tuple(GaussianBlur(sigma=sigma) for sigma in (1, 2, 3, 4, 6))
