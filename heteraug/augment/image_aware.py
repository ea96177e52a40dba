"""Image-aware augmentation: a random chain of two operations, mixed with the original."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from heteraug.augment.augmentation import Augmentation, checked_share, choose_rows
from heteraug.augment.operations import equalize, invert, posterize, sharpness, solarize
from manifests.support.errors import InputError

Operation = Callable[[Tensor], Tensor]
Statistic = float | Sequence[float]

LEVEL_TOLERANCE = 8  # how far outside 0 to 255 a pixel may lie, as after a cubic resize


class Link(NamedTuple):
    probability: float
    choices: Sequence[Operation]  # one is drawn


def _link(probability: float, *choices: Operation) -> Link:
    return Link(probability, choices)


_FIVE_BITS, _SIX_BITS = partial(posterize, bits=5), partial(posterize, bits=6)
_SOFTER, _SHARPER = partial(sharpness, factor=0.3), partial(sharpness, factor=1.7)
CHAINS = (
    *[(_link(0.8, equalize), _link(0.6, equalize))] * 2,
    (_link(0.6, _FIVE_BITS), _link(0.6, _FIVE_BITS)),
    *[(_link(0.4, equalize), _link(0.2, partial(solarize, threshold=142.2)))] * 2,
    (_link(0.6, partial(solarize, threshold=170.7)), _link(0.6, equalize)),
    (_link(0.8, _SIX_BITS), _link(1.0, equalize)),
    (_link(0.6, equalize), _link(0.4, _FIVE_BITS)),
    (_link(0.8, equalize),),
    *[(_link(0.6, invert), _link(1.0, equalize))] * 2,
    (_link(0.4, _SOFTER, _SHARPER), _link(0.6, invert)),
)


def draw_chain(random: np.random.Generator) -> list[Operation]:
    chain = CHAINS[random.integers(len(CHAINS))]
    applied = [link.choices for link in chain if random.random() < link.probability]
    return [choices[int(random.integers(len(choices)))] for choices in applied]


class ImageAwareAugment(Augmentation):
    """(1 − m) × image + m × chain(image), with m uniform in 0 to 1, on a `share` of the images.

    Float images are (pixel / 255 − mean) / std, and stay so; uint8 images stay uint8. `mix=False`
    gives the chain alone. `swap_red_blue` exchanges those channels in the chain's copy, as the
    paper's released code does.
    """

    def __init__(
        self,
        *,
        mean: Statistic = 0.0,
        std: Statistic = 1.0,
        share: float = 1.0,
        mix: bool = True,
        swap_red_blue: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(seed)
        self._share, self._mix, self._swap_red_blue = checked_share(share), mix, swap_red_blue
        self._mean, self._std = (255 * torch.tensor(v).float().view(-1, 1, 1) for v in (mean, std))
        self._has_checked = False

    def _augment(self, images: Tensor, random: np.random.Generator) -> None:
        self._augment_rows(images, choose_rows(random, len(images), self._share)[0], random)

    def _augment_rows(
        self, images: Tensor, rows: Sequence[int], random: np.random.Generator
    ) -> None:
        self._mean, self._std = self._mean.to(images.device), self._std.to(images.device)
        is_float = images.is_floating_point()
        for row in rows:
            original = images[row] * self._std + self._mean if is_float else images[row].float()
            self._check_once(original)
            changed = original.round().clamp_(0, 255).to(torch.uint8)
            for operation in draw_chain(random):
                changed = operation(changed)
            if self._swap_red_blue:
                changed = changed.flip(0)
            mixed = original.lerp_(changed.float(), random.random() if self._mix else 1.0)
            images[row] = (mixed - self._mean) / self._std if is_float else mixed.round()

    def _check_once(self, levels: Tensor) -> None:
        """Only the first image is checked, since looking at a value waits for the device."""
        if not self._has_checked:
            low, high = float(levels.min()), float(levels.max())
            if low < -LEVEL_TOLERANCE or high > 255 + LEVEL_TOLERANCE:
                raise InputError(
                    f"With this mean and std the pixels run from {low:.0f} to {high:.0f}, not 0 to "
                    "255. Give the values that normalised the images, as shares of 0 to 1."
                )
            self._has_checked = True
