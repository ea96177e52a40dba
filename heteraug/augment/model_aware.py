"""Model-aware augmentation: images pass through a small residual network with random weights."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from heteraug.augment.augmentation import Augmentation, checked_share, choose_rows
from manifests.support.errors import InputError

BLOCKS = 4
GROUPS, GROUP_CHANNELS = 4, 16
KERNELS, DILATIONS = (1, 3), (1, 2, 3)
STRENGTH = (0.375, 0.75)
HIDDEN = GROUPS * GROUP_CHANNELS


class Reach(NamedTuple):
    kernel: int
    dilation: int


class ModelAwareAugment(Augmentation):
    """x ← x + β × block(x), four times, on a `share` of a normalised batch. Nothing is clipped.

    Every image gets weights of its own, and every batch new β. The kernels' sizes and dilations
    are drawn once, from the seed. A block's output has unit variance, so the batch should be
    normalised as for ImageNet; `HeterAug` adapts to any other `std`.
    """

    def __init__(self, *, share: float = 0.25, seed: int = 0) -> None:
        super().__init__(seed)
        self._share, random = checked_share(share), np.random.default_rng(seed)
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
        for row in rows:
            image = images[row : row + 1].to(torch.float32, memory_format=torch.channels_last)
            for strength, reaches in zip(strengths, self._reaches, strict=True):
                weights = _draw_weights(reaches, random, images.device)
                image = image.add(_block(image, reaches, weights), alpha=strength)
            images[row] = image[0]


def _draw_weights(
    reaches: list[Reach], random: np.random.Generator, device: torch.device
) -> list[Tensor]:
    """In, out, then the middle convolutions. torch's default is uniform in ±1/√(fan in)."""
    shapes = [(HIDDEN, 3, 1, 1), (3, HIDDEN, 1, 1)]
    shapes += [(GROUP_CHANNELS, GROUP_CHANNELS, kernel, kernel) for kernel, _ in reaches]
    drawn = [random.uniform(-1, 1, math.prod(s)) / math.sqrt(math.prod(s[1:])) for s in shapes]
    flat = torch.from_numpy(np.concatenate(drawn, dtype=np.float32)).to(device, non_blocking=True)
    parts = flat.split([len(values) for values in drawn])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def _block(image: Tensor, reaches: list[Reach], weights: list[Tensor]) -> Tensor:
    """A Res2Net block for one image.

    It goes group by group, and never holds all 64 channels: a 1×1 convolution of the joined
    groups is the sum of one for each. The middle biases are left out, as the norm removes them.
    """
    entrances, exits = weights[0].chunk(GROUPS), weights[1].chunk(GROUPS, dim=1)
    total, previous = torch.zeros_like(image), None
    for index, (entrance, exit_) in enumerate(zip(entrances, exits, strict=True)):
        group = _norm(functional.conv2d(image, entrance)).relu_()
        if index < len(reaches):
            kernel, dilation = reaches[index]
            if previous is not None:
                group += previous
            group = functional.conv2d(
                group, weights[2 + index], None, 1, dilation * (kernel // 2), dilation
            )
            previous = group = _norm(group).relu_()
        total += functional.conv2d(group, exit_)
    return _norm(total)


def _norm(maps: Tensor) -> Tensor:
    """Of one image, so that batch norm is per image and channel."""
    return functional.batch_norm(maps, None, None, training=True)
