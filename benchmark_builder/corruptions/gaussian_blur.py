"""Gaussian blur."""

from dataclasses import dataclass

import numpy as np

from benchmark_builder.corruptions.corruption import Corruption
from benchmark_builder.corruptions.smoothing import smooth_image


@dataclass(frozen=True)
class GaussianBlur(Corruption):
    """⌊G_σ ∗ x⌋, with weights scaled by 2¹⁶."""

    sigma: float

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        return smooth_image(image, self.sigma)


SEVERITIES = tuple(GaussianBlur(sigma=sigma) for sigma in (1, 2, 3, 4, 6))
