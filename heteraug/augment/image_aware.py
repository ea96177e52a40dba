"""Image-aware augmentation, which blends an image with a copy altered by random operations."""

from collections.abc import Sequence
from typing import NamedTuple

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
from heteraug.augment.operations import Operation, apply_chains


class Link(NamedTuple):
    """One step in a chain of image operations, which is applied with the given probability."""

    probability: float
    choices: Sequence[Operation]  # one of these is picked at random


def _link(probability: float, *choices: Operation) -> Link:
    return Link(probability, choices)


_EQUALIZE, _INVERT = Operation("equalize"), Operation("invert")
_FIVE_BITS, _SIX_BITS = Operation("posterize", 5), Operation("posterize", 6)
_SOFTER, _SHARPER = Operation("sharpness", 0.3), Operation("sharpness", 1.7)
CHAINS = (
    *[(_link(0.8, _EQUALIZE), _link(0.6, _EQUALIZE))] * 2,
    (_link(0.6, _FIVE_BITS), _link(0.6, _FIVE_BITS)),
    *[(_link(0.4, _EQUALIZE), _link(0.2, Operation("solarize", 142.2)))] * 2,
    (_link(0.6, Operation("solarize", 170.7)), _link(0.6, _EQUALIZE)),
    (_link(0.8, _SIX_BITS), _link(1.0, _EQUALIZE)),
    (_link(0.6, _EQUALIZE), _link(0.4, _FIVE_BITS)),
    (_link(0.8, _EQUALIZE),),
    *[(_link(0.6, _INVERT), _link(1.0, _EQUALIZE))] * 2,
    (_link(0.4, _SOFTER, _SHARPER), _link(0.6, _INVERT)),
)


def draw_chain(random: np.random.Generator) -> list[Operation]:
    """Pick one of the predefined chains at random, and return its operations to apply.

    Each step of the chain is kept with its own probability, so zero to two operations remain.
    """
    chain = CHAINS[random.integers(len(CHAINS))]
    applied = [link.choices for link in chain if random.random() < link.probability]
    return [choices[int(random.integers(len(choices)))] for choices in applied]


class ImageAwareAugment(Augmentation):
    """HeterAug's first stage, which blends each image with a randomly altered copy of itself.

    The result is (1 − m) × image + m × chain(image), with m uniform from 0 to 1. The chain is a
    random sequence of up to two operations out of equalize, posterize, solarize, invert and
    sharpness.

    Args:
        mean: The mean that float images were normalised with, as in (pixel / 255 − mean) / std.
            Float images stay normalised, and uint8 images stay uint8.
        std: The standard deviation that float images were normalised with.
        share: The fraction of the images in a batch that are augmented.
        mix: Whether to blend with the original. If False, the result is chain(image) alone.
        swap_red_blue: Whether to swap the red and blue channels of the chain's result, as the
            paper's code does.
        seed: The seed of the random draws.

    Examples:
        >>> augmented = heteraug.ImageAwareAugment(mean=0.5, std=0.25)(images)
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
        self._share = checked_share(share)
        self._mix = mix
        self._swap_red_blue = swap_red_blue
        self._levels: Levels = Levels(mean, std)

    def _augment(self, images: Tensor, random: np.random.Generator) -> None:
        self._augment_rows(images, choose_rows(random, len(images), self._share)[0], random)

    def _augment_rows(
        self, images: Tensor, rows: Sequence[int], random: np.random.Generator
    ) -> None:
        if not rows:
            return
        draws = [(draw_chain(random), random.random() if self._mix else 1.0) for _ in rows]
        chains, mixes = zip(*draws, strict=True)
        chosen = uploaded(rows, images, np.int64)
        original = self._levels.of(images[chosen])
        changed = apply_chains(original.round().clamp_(0, 255).to(torch.uint8), chains)
        if self._swap_red_blue:
            changed = changed.flip(1)
        mixed = original.lerp_(changed.float(), uploaded(mixes, images).view(-1, 1, 1, 1))
        images[chosen] = self._levels.back(mixed, images)
