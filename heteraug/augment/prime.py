"""The PRIME augmentation (Modas et al. 2022): random colour maps, filters and displacements."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from heteraug.augment.augmentation import (
    Augmentation,
    Levels,
    Statistic,
    checked_share,
    choose_rows,
    uploaded,
)

Primitive = Callable[[Tensor, np.random.Generator], Tensor]

CHAINS = 3
LONGEST_CHAIN = 3
COLOUR_VARIANCE = 0.05
COLOUR_FREQUENCIES = 500
COLOUR_BAND = 20
COLOUR_ENTRIES = 4096
FILTER_SPREAD = 4.0
LARGEST_CUTOFF = 500
FINEST_MODE = 128  # higher frequencies move pixels by a fraction of a pixel, and are slow to draw


class Prime(Augmentation):
    """An augmentation that blends each image with three randomly distorted copies of itself.

    The result is (1 − m) × image + m × Σ wᵢ × chainᵢ(image), where m is uniform from 0 to 1 and w
    is Dirichlet(1, 1, 1). Each chain applies one to three primitives. A primitive is a smooth
    random map of each channel's values, a random 3×3 filter, or a smooth random displacement. The
    filter is centred and the displacement is bounded, so that the image stays aligned with its
    label.

    Args:
        mean: The mean that float images were normalised with, as in (pixel / 255 − mean) / std.
            Float images stay normalised, and uint8 images stay uint8.
        std: The standard deviation that float images were normalised with.
        share: The fraction of the images in a batch that are augmented.
        displacement: The upper limit on the root mean square of a displacement field, in pixels.
        seed: The seed of the random draws.

    Examples:
        >>> augment = heteraug.Prime(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
        >>> logits = network(augment(images))
    """

    def __init__(
        self,
        *,
        mean: Statistic = 0.0,
        std: Statistic = 1.0,
        share: float = 1.0,
        displacement: float = 2.0,
        seed: int = 0,
    ) -> None:
        super().__init__(seed)
        self._share = checked_share(share)
        self._displacement = displacement
        self._levels: Levels = Levels(mean, std)

    def _augment(self, images: Tensor, random: np.random.Generator) -> None:
        (rows,) = choose_rows(random, len(images), self._share)
        if not rows:
            return
        chosen = uploaded(rows, images, np.int64)
        original = (self._levels.of(images[chosen]) / 255).clamp_(0, 1).contiguous()
        chains = original.repeat(CHAINS, 1, 1, 1)
        lengths = random.integers(1, LONGEST_CHAIN + 1, len(chains))
        primitives: list[Primitive] = [
            recoloured,
            filtered,
            partial(displaced, largest=self._displacement),
        ]
        for place in range(LONGEST_CHAIN):
            kinds = random.integers(len(primitives), size=len(chains))
            for kind, primitive in enumerate(primitives):
                if len(members := np.flatnonzero((kinds == kind) & (lengths > place))):
                    index = uploaded(members, images, np.int64)
                    chains[index] = primitive(chains[index], random)
        mixes = random.random(len(rows))
        weights = random.dirichlet(np.ones(CHAINS), len(rows)).T * mixes
        mixed = original.mul_(uploaded(1 - mixes, images).view(-1, 1, 1, 1))
        for chain, weight in zip(chains.chunk(CHAINS), uploaded(weights, images), strict=True):
            mixed.addcmul_(chain, weight.view(-1, 1, 1, 1))
        images[chosen] = self._levels.back(255 * mixed, images)


def recoloured(images: Tensor, random: np.random.Generator) -> Tensor:
    """Return the images, with values from 0 to 1, after a smooth random colour map.

    A value v becomes v + Σ bₖ sin(πkv), summed over a band of up to 20 frequencies k. The
    amplitudes b are drawn for each image and channel.
    """
    variance = random.uniform(0, COLOUR_VARIANCE)
    highest = int(random.integers(1, COLOUR_FREQUENCIES + 1))
    first = int(random.integers(1, highest + 1))
    frequencies = np.arange(first, min(first + COLOUR_BAND - 1, highest) + 1)
    amplitudes = random.normal(0, math.sqrt(variance), (len(images), 3, len(frequencies)))
    values = torch.linspace(0, 1, COLOUR_ENTRIES, device=images.device)
    waves = (uploaded(math.pi * frequencies[:, None], images) * values).sin()
    tables = (values + uploaded(amplitudes, images) @ waves).clamp_(0, 1)
    entries = (images.flatten(2) * (COLOUR_ENTRIES - 1)).round_().long()
    return tables.gather(2, entries).view(images.shape)


def filtered(images: Tensor, random: np.random.Generator) -> Tensor:
    """Return the images, with values from 0 to 1, each convolved with a random 3×3 filter.

    The filter is the identity plus Gaussian noise. It is not normalised, and all channels of an
    image use the same one.
    """
    taps = random.normal(0, random.uniform(0, FILTER_SPREAD), (len(images), 1, 3, 3))
    taps[..., 1, 1] += 1
    padded = functional.pad(images, (1, 1, 1, 1), "replicate").flatten(0, 1)[None]
    kernels = uploaded(taps.repeat(3, 0), images)
    return functional.conv2d(padded, kernels, groups=len(kernels)).view(images.shape).clamp_(0, 1)


def displaced(images: Tensor, random: np.random.Generator, largest: float) -> Tensor:
    """Return the images, each warped by a smooth random displacement field.

    For an image of side n, the field is n √T Σ (gᵢⱼ / r) sin(πix) sin(πjy), summed over r = √(i² +
    j²) up to a random cutoff. T is a random temperature, and g is standard normal. The field's root
    mean square is limited to `largest` pixels.
    """
    count, _, height, width = images.shape
    side = math.sqrt(height * width)
    cutoff = int(random.integers(2, random.integers(3, LARGEST_CUTOFF + 1) + 1))
    coolest = 1 / (math.pi * side**2 * math.log(cutoff))
    temperature = random.uniform(
        coolest, max(coolest, 4 / (math.pi**3 * cutoff**2 * math.log(cutoff)))
    )
    modes = np.arange(1, min(cutoff, FINEST_MODE) + 1)
    radii = np.hypot(modes[:, None], modes)
    spectrum = np.float32(side * math.sqrt(temperature) * (radii < cutoff + 0.5) / radii)
    amplitudes = random.standard_normal((count, 2, *radii.shape), np.float32) * spectrum
    rms = np.sqrt(
        np.square(amplitudes).sum((1, 2, 3), keepdims=True) / 4
    )  # the mean of sin² is 1/2
    amplitudes *= np.minimum(1, largest / np.maximum(rms, 1e-9))
    amplitudes *= (2 / np.maximum([width - 1, height - 1], 1))[:, None, None]  # grids span −1 to 1

    ys, xs = (torch.linspace(0, 1, length, device=images.device) for length in (height, width))
    angles = uploaded(math.pi * modes, images)
    grid = (
        (ys[:, None] * angles).sin() @ uploaded(amplitudes, images) @ (angles[:, None] * xs).sin()
    )
    grid[:, 0] += 2 * xs - 1
    grid[:, 1] += 2 * ys[:, None] - 1
    return functional.grid_sample(images, grid.permute(0, 2, 3, 1), "bilinear", "border", True)
