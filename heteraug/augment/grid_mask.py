"""GridMask, the ablation's rival: a regular grid of squares is dropped."""

import numpy as np
import torch
from torch import Tensor

from heteraug.augment.augmentation import Augmentation, checked_share, choose_rows

PERIODS, PERIODS_AT_SIDE = (96, 224), 473
DROPPED_SIDE = 0.4  # of the period


class GridMask(Augmentation):
    """Sets the squares to 0, which in a normalised image is the mean colour."""

    def __init__(self, *, share: float = 0.7, seed: int = 0) -> None:
        super().__init__(seed)
        self._share = checked_share(share)

    def _augment(self, images: Tensor, random: np.random.Generator) -> None:
        scale = min(images.shape[2:]) / PERIODS_AT_SIDE
        for row in choose_rows(random, len(images), self._share)[0]:
            period = max(2, round(random.uniform(*PERIODS) * scale))
            rows, columns = (
                (torch.arange(side, device=images.device) + int(random.integers(period))) % period
                < round(DROPPED_SIDE * period)
                for side in images.shape[2:]
            )
            images[row].masked_fill_(rows[:, None] & columns, 0)
