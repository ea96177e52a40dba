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


class KernelShape(NamedTuple):
    """The kernel size and dilation of one convolution in the random network."""

    kernel: int
    dilation: int


class ModelAwareAugment(Augmentation):
    """HeterAug's second stage, which passes images through a residual network with random weights.

    Each of four blocks computes x ← x + β × block(x), and the result is not clipped. The weights
    are drawn for every image, and the strengths β for every batch. The kernel sizes and dilations
    are drawn once, from the seed.

    A block's output has unit variance, so the batch should be floats that are normalised as for
    ImageNet. With any other `std`, use `HeterAug`, which rescales β to suit it.

    Args:
        share: The fraction of the images in a batch that are augmented.
        seed: The seed of the random draws.

    Examples:
        >>> augmented = heteraug.ModelAwareAugment(share=0.25)(images)
    """

    def __init__(self, *, share: float = 0.25, seed: int = 0) -> None:
        super().__init__(seed)
        self._share = checked_share(share)
        random = np.random.default_rng(seed)
        self._kernels = [
            [
                KernelShape(int(random.choice(KERNELS)), int(random.choice(DILATIONS)))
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
                f"Model-aware augmentation needs normalised floats, not {images.dtype}."
            )
        strengths = gain * random.uniform(*STRENGTH, BLOCKS)
        if not rows:
            return
        drawn = [[_draw_weights(kernels, random) for kernels in self._kernels] for _ in rows]
        chosen = uploaded(rows, images, np.int64)
        batch = images[chosen].float().contiguous()
        for block, (strength, kernels) in enumerate(zip(strengths, self._kernels, strict=True)):
            layers = zip(*(blocks[block] for blocks in drawn), strict=True)
            weights = [uploaded(np.stack(layer), images) for layer in layers]
            batch = batch.add(_block(batch, kernels, weights), alpha=strength)
        images[chosen] = batch.to(images.dtype)


def _draw_weights(kernels: list[KernelShape], random: np.random.Generator) -> list[np.ndarray]:
    """Draw one block's weights: the input, the output and then the middle convolutions.

    They are uniform in ±1/√(fan in), as in torch's default initialisation.
    """
    shapes: list[tuple[int, ...]] = [(HIDDEN, 3), (3, HIDDEN)]
    shapes += [(GROUP_CHANNELS, GROUP_CHANNELS, kernel, kernel) for kernel, _ in kernels]
    return [random.uniform(-1, 1, shape) / math.sqrt(math.prod(shape[1:])) for shape in shapes]


def _block(images: Tensor, kernels: list[KernelShape], weights: list[Tensor]) -> Tensor:
    """Apply a Res2Net block in which each image has its own weights, along their first axis.

    The channel groups are processed one at a time, so all 64 channels are never in memory at once.
    This works because a 1×1 convolution of concatenated groups is the sum of one convolution for
    each group. The middle convolutions have no biases, since the normalisation would remove them.
    """
    count, _, height, width = images.shape
    pixels = images.flatten(2)
    entrances, exits = weights[0].chunk(GROUPS, 1), weights[1].chunk(GROUPS, 2)
    total = torch.zeros_like(pixels)
    previous = None
    for index, (entrance, exit_) in enumerate(zip(entrances, exits, strict=True)):
        # The images are stacked as channel groups, so each is convolved with only its own weights.
        group = _norm(entrance.bmm(pixels).view(1, -1, height, width)).relu_()
        if index < len(kernels):
            kernel, dilation = kernels[index]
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
    """Normalise each feature map by its own statistics, as batch norm does on a single image."""
    return functional.group_norm(maps, maps.shape[1])
