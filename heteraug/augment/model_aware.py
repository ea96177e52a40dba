"""Model-aware augmentation: images pass through a small residual network with random weights."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from heteraug.augment.augmentation import Augmentation, checked_share, choose_rows, uploaded
from manifests.support.errors import InputError

BLOCKS = 4
GROUPS = 4
GROUP_CHANNELS = 16
KERNELS = (1, 3)
DILATIONS = (1, 2, 3)
STRENGTH = (0.375, 0.75)
HIDDEN = GROUPS * GROUP_CHANNELS


class Reach(NamedTuple):
    kernel: int
    dilation: int


class ModelAwareAugment(Augmentation):
    """HeterAug's second half: x ← x + β × block(x), four times. Nothing is clipped.

    Every image gets weights of its own, and every batch new β. The kernels' sizes and dilations
    are drawn once, from the seed. A block's output has unit variance, so the batch should be
    normalised as for ImageNet; `HeterAug` adapts to any other `std`.

    Args:
        share: Of the images in a batch.
        seed: Of the draws.

    Example:
        >>> augmented = heteraug.ModelAwareAugment(share=0.25)(normalised_images)
    """

    def __init__(self, *, share: float = 0.25, seed: int = 0) -> None:
        super().__init__(seed)
        self._share = checked_share(share)
        random = np.random.default_rng(seed)
        self._reaches = [
            [
                Reach(int(random.choice(KERNELS)), int(random.choice(DILATIONS)))
                for _ in range(GROUPS - 1)
            ]
            for _ in range(BLOCKS)
        ]

    def _augment(self, images: Tensor, random: np.random.Generator) -> None:
        self._augment_rows(images, choose_rows(random, len(images), self._share)[0], random)

    def _augment_rows(
        self, images: Tensor, rows: Sequence[int], random: np.random.Generator, gain: float = 1.0
    ) -> None:
        if not images.is_floating_point():
            raise InputError(
                f"Model-aware augmentation takes normalised floats, not {images.dtype}."
            )
        strengths = gain * random.uniform(*STRENGTH, BLOCKS)
        if not rows:
            return
        drawn = [[_draw_weights(reaches, random) for reaches in self._reaches] for _ in rows]
        chosen = uploaded(rows, images, np.int64)
        batch = images[chosen].float().contiguous()
        for block, (strength, reaches) in enumerate(zip(strengths, self._reaches, strict=True)):
            layers = zip(*(blocks[block] for blocks in drawn), strict=True)
            weights = [uploaded(np.stack(layer), images) for layer in layers]
            batch = batch.add(_block(batch, reaches, weights), alpha=strength)
        images[chosen] = batch.to(images.dtype)


def _draw_weights(reaches: list[Reach], random: np.random.Generator) -> list[np.ndarray]:
    """In, out, then the middle convolutions. torch's default is uniform in ±1/√(fan in)."""
    shapes: list[tuple[int, ...]] = [(HIDDEN, 3), (3, HIDDEN)]
    shapes += [(GROUP_CHANNELS, GROUP_CHANNELS, kernel, kernel) for kernel, _ in reaches]
    return [random.uniform(-1, 1, shape) / math.sqrt(math.prod(shape[1:])) for shape in shapes]


def _block(images: Tensor, reaches: list[Reach], weights: list[Tensor]) -> Tensor:
    """A Res2Net block, whose weights have a first axis for the image.

    It goes group by group, and never holds all 64 channels: a 1×1 convolution of the joined
    groups is the sum of one for each. The middle biases are left out, as the norm removes them.
    """
    count, _, height, width = images.shape
    pixels = images.flatten(2)
    entrances, exits = weights[0].chunk(GROUPS, 1), weights[1].chunk(GROUPS, 2)
    total = torch.zeros_like(pixels)
    previous = None
    for index, (entrance, exit_) in enumerate(zip(entrances, exits, strict=True)):
        # The images lie side by side as channels, so that each meets only its own weights.
        group = _norm(entrance.bmm(pixels).view(1, -1, height, width)).relu_()
        if index < len(reaches):
            kernel, dilation = reaches[index]
            if previous is not None:
                group += previous
            weight = weights[2 + index].flatten(0, 1)
            group = functional.conv2d(
                group, weight, None, 1, dilation * (kernel // 2), dilation, count
            )
            previous = group = _norm(group).relu_()
        total.baddbmm_(exit_, group.view(count, GROUP_CHANNELS, -1))
    return _norm(total.view(1, -1, height, width)).view(images.shape)


def _norm(maps: Tensor) -> Tensor:
    """Normalise each map by its own statistics, as batch norm does in a batch of one image."""
    return functional.group_norm(maps, maps.shape[1])
