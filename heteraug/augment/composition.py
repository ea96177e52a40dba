"""HeterAug: image-aware and model-aware augmentation together."""

from statistics import fmean

import numpy as np
from torch import Tensor

from heteraug.augment.augmentation import Augmentation, Statistic, checked_share, choose_rows
from heteraug.augment.image_aware import ImageAwareAugment
from heteraug.augment.model_aware import ModelAwareAugment
from human_parsers.transforms.preprocessing import IMAGENET_STD
from manifests.support.errors import InputError, check_choice


class HeterAug(Augmentation):
    """Image-aware, then model-aware augmentation. The defaults are the paper's method.

    Args:
        mean: With `std`, what normalised the batch as (pixel / 255 − mean) / std.
        std: See `mean`.
        image_aware: The share of the images that get a chain of operations.
        model_aware: The share that pass through a random network.
        composition: `sequential`, or `random`, the paper's ablation, in which no image gets both.
        mix: False leaves out the mixing of the chain with the original.
        swap_red_blue: Exchange those channels in the chain's copy, as the paper's code does.
        seed: Of the draws.

    Example:
        >>> augment = heteraug.HeterAug(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
        >>> logits = network(augment(images))
    """

    def __init__(
        self,
        *,
        mean: Statistic,
        std: Statistic,
        image_aware: float = 1.0,
        model_aware: float = 0.25,
        composition: str = "sequential",
        mix: bool = True,
        swap_red_blue: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(seed)
        check_choice("composition", composition, ["sequential", "random"])
        self._shares = checked_share(image_aware), checked_share(model_aware)
        self._is_sequential = composition == "sequential"
        if not self._is_sequential and sum(self._shares) > 1:
            raise InputError("In a random composition the two shares must add up to 1 or less.")
        self._image_aware = ImageAwareAugment(
            mean=mean, std=std, mix=mix, swap_red_blue=swap_red_blue
        )
        self._levels = self._image_aware._levels if image_aware else None
        self._model_aware = ModelAwareAugment(seed=seed)
        # The network's noise is as many grey levels as in the paper, whatever the normalisation.
        self._gain = fmean(IMAGENET_STD) / fmean(np.ravel(std))

    def _augment(self, images: Tensor, random: np.random.Generator) -> None:
        if self._is_sequential:
            chosen = [choose_rows(random, len(images), share)[0] for share in self._shares]
        else:
            chosen = choose_rows(random, len(images), *self._shares)
        self._image_aware._augment_rows(images, chosen[0], random)
        self._model_aware._augment_rows(images, chosen[1], random, self._gain)
