"""The GridMask augmentation, which the paper's ablation study compares with HeterAug."""

import numpy as np
from torch import Tensor

from heteraug.augment.augmentation import Augmentation, checked_share, choose_rows, uploaded

PERIODS = (96, 224)  # the range of the grid's period in pixels, at the image side below
PERIODS_AT_SIDE = 473
DROPPED_SIDE = 0.4  # a dropped square's side, as a fraction of the period


class GridMask(Augmentation):
    """An augmentation that sets a regular grid of squares in an image to 0.

    In a normalised image, 0 is the mean colour. The grid's period and offset are random.

    Args:
        share: The fraction of the images in a batch that are augmented.
        seed: The seed of the random draws.

    Examples:
        >>> augmented = heteraug.GridMask(share=0.7)(images)
    """

    def __init__(self, *, share: float = 0.7, seed: int = 0) -> None:
        super().__init__(seed)
        self._share = checked_share(share)

    def _augment(self, images: Tensor, random: np.random.Generator) -> None:
        scale = min(images.shape[2:]) / PERIODS_AT_SIDE
        rows, columns = (np.zeros((len(images), side), bool) for side in images.shape[2:])
        for row in choose_rows(random, len(images), self._share)[0]:
            period = max(2, round(random.uniform(*PERIODS) * scale))
            for dropped in (rows[row], columns[row]):
                places = np.arange(len(dropped)) + random.integers(period)
                dropped[:] = places % period < round(DROPPED_SIDE * period)
        down = uploaded(rows[:, None, :, None], images, bool)
        images.masked_fill_(down & uploaded(columns[:, None, None], images, bool), 0)
