"""The Fourier-wave augmentation of AFA (Vaish et al. 2024)."""

import math

import numpy as np
import torch
from torch import Tensor

from heteraug.augment.augmentation import (
    Augmentation,
    Levels,
    Statistic,
    checked_share,
    choose_rows,
    uploaded,
)

SIDE_OF_UNIT_STRENGTH = 32


class FourierWaves(Augmentation):
    """An augmentation that adds a random plane wave to each channel, and clips the result.

    For an image of side n, the wave at pixel (u, v) is sin(2π (f / n) (u cos t + v sin t) − π/4).
    It is divided by its L2 norm and multiplied by s × n / 32. The frequency f is uniform from 1 to
    n, the direction t is uniform from 0 to π, and the strength s is exponentially distributed.

    Args:
        mean: The mean that float images were normalised with, as in (pixel / 255 − mean) / std.
            Float images stay normalised, and uint8 images stay uint8.
        std: The standard deviation that float images were normalised with.
        share: The fraction of the images in a batch that are augmented.
        strength: The mean of the strength s.
        seed: The seed of the random draws.

    Examples:
        >>> augment = heteraug.FourierWaves(mean=0.5, std=0.25, share=0.4)
        >>> logits = network(augment(images))
    """

    def __init__(
        self,
        *,
        mean: Statistic = 0.0,
        std: Statistic = 1.0,
        share: float = 1.0,
        strength: float = 5.0,
        seed: int = 0,
    ) -> None:
        super().__init__(seed)
        self._share = checked_share(share)
        self._strength = strength
        self._levels: Levels = Levels(mean, std)

    def _augment(self, images: Tensor, random: np.random.Generator) -> None:
        (rows,) = choose_rows(random, len(images), self._share)
        if not rows:
            return
        height, width = images.shape[2:]
        side = round(math.sqrt(height * width))
        shape = (len(rows), 3, 1, 1)
        frequency = 2 * math.pi * random.integers(1, side + 1, shape) / side
        direction = random.uniform(0, math.pi, shape)
        sizes = random.exponential(self._strength, shape) * side / SIDE_OF_UNIT_STRENGTH
        across = uploaded(frequency * np.cos(direction) * np.arange(width) - math.pi / 4, images)
        down = uploaded(frequency * np.sin(direction) * np.arange(height)[:, None], images)
        waves = (across + down).sin_()
        gains = uploaded(255 * sizes, images) / torch.linalg.vector_norm(
            waves, dim=(2, 3), keepdim=True
        )
        chosen = uploaded(rows, images, np.int64)
        levels = self._levels.of(images[chosen]).addcmul_(waves, gains).clamp_(0, 255)
        images[chosen] = self._levels.back(levels, images)
