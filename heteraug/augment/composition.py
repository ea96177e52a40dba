"""The HeterAug augmentation, which combines image-aware and model-aware augmentation."""

from statistics import fmean

import numpy as np
from torch import Tensor

from heteraug.augment.augmentation import Augmentation, Statistic, checked_share, choose_rows
from heteraug.augment.image_aware import ImageAwareAugment
from heteraug.augment.model_aware import ModelAwareAugment
from human_parsers.transforms.preprocessing import IMAGENET_STD
from manifests.support.errors import InputError, check_choice


class HeterAug(Augmentation):
    """Image-aware augmentation followed by model-aware augmentation.

    The defaults are the method of the HeterAug paper. See `ImageAwareAugment` and
    `ModelAwareAugment` for the two stages.

    Args:
        mean: The mean that the batch was normalised with, as in (pixel / 255 − mean) / std.
        std: The standard deviation that the batch was normalised with.
        image_aware: The fraction of the images that get a random chain of image operations.
        model_aware: The fraction of the images that pass through a network with random weights.
        composition: With `sequential`, each stage chooses its images independently. With `random`,
            which is an ablation in the paper, no image gets both stages.
        mix: Whether to blend the result of the chain with the original image.
        swap_red_blue: Whether to swap the red and blue channels of the chain's result, as the
            paper's code does.
        seed: The seed of the random draws.

    Raises:
        InputError: If `composition` is unknown, if a fraction is outside 0 to 1, or if the two
            fractions of a `random` composition add up to more than 1.

    Examples:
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
            raise InputError(
                "With the random composition, image_aware and model_aware must add up to 1 or less."
            )
        self._image_aware = ImageAwareAugment(
            mean=mean, std=std, mix=mix, swap_red_blue=swap_red_blue
        )
        self._levels = self._image_aware._levels if image_aware else None
        self._model_aware = ModelAwareAugment(seed=seed)
        # Scale the random network's noise to as many grey levels as in the paper, for any `std`.
        self._gain = fmean(IMAGENET_STD) / fmean(np.ravel(std))

    def _augment(self, images: Tensor, random: np.random.Generator) -> None:
        if self._is_sequential:
            chosen = [choose_rows(random, len(images), share)[0] for share in self._shares]
        else:
            chosen = choose_rows(random, len(images), *self._shares)
        self._image_aware._augment_rows(images, chosen[0], random)
        self._model_aware._augment_rows(images, chosen[1], random, self._gain)
