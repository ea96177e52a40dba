"""Pillow's equalize, posterize, solarize, invert and sharpness, for a batch of image tensors.

The results match Pillow's value for value, and each image of a batch can get different operations.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from heteraug.augment.augmentation import uploaded

SMOOTHING_TOTAL = 13  # the sum of the smoothing kernel: 3×3 ones, but 5 at the centre


class Operation(NamedTuple):
    """One image operation, such as posterize or invert, with its parameter.

    `amount` is posterize's number of bits, solarize's threshold or sharpness's factor.
    """

    name: Literal["equalize", "posterize", "solarize", "invert", "sharpness", "none"]
    amount: float = 0

    @property
    def table(self) -> np.ndarray:
        """The lookup table (256,) from old to new pixel values for this operation.

        It is the identity for equalize and sharpness, whose results depend on the image.
        """
        levels = np.arange(256)
        if self.name == "posterize":
            return levels & (256 - (1 << (8 - int(self.amount))))
        if self.name in ("solarize", "invert"):
            return np.where(levels < self.amount, levels, 255 - levels)
        return levels


def apply_chains(images: Tensor, chains: Sequence[Sequence[Operation]]) -> Tensor:
    """Apply one chain of operations to each image of a uint8 batch (batch, 3, height, width).

    The result is returned, but the input may be overwritten too. Sharpness may only be a chain's
    first operation. The others map pixel values to pixel values, so they are composed into one
    lookup table for each channel.
    """
    sharpened = [row for row, chain in enumerate(chains) if chain and chain[0].name == "sharpness"]
    if sharpened:
        rows = uploaded(sharpened, images, np.int64)
        factors = uploaded([[[[chains[row][0].amount]]] for row in sharpened], images)
        images[rows] = _sharpness(images[rows], factors)
    levels = images.flatten(2).long()
    histogram = levels.new_zeros(len(images), 3, 256)
    histogram.scatter_add_(2, levels, levels.new_ones(1).expand_as(levels))
    table = torch.arange(256, device=images.device).expand_as(histogram)
    for place in range(max(map(len, chains))):
        links = [chain[place] if place < len(chain) else Operation("none") for chain in chains]
        equalizes = uploaded([[[link.name == "equalize"]] for link in links], images, bool)
        fixed = uploaded([[link.table] for link in links], images, np.int64)
        step = torch.where(equalizes, _equalizing_table(histogram), fixed)
        histogram = torch.zeros_like(histogram).scatter_add_(2, step, histogram)
        table = step.gather(2, table)
    return table.to(torch.uint8).gather(2, levels).view(images.shape)


def _equalizing_table(histogram: Tensor) -> Tensor:
    """Return the lookup tables that equalise the histograms (batch, 3, 256).

    As in Pillow, the pixels with the highest value do not count towards the step size.
    """
    levels = torch.arange(256, device=histogram.device)
    highest = histogram.gather(2, (levels * (histogram > 0)).amax(2, keepdim=True))
    step = (histogram.sum(2, keepdim=True) - highest) // 255
    table = ((histogram.cumsum(2) - histogram + step // 2) // step.clamp(min=1)).clamp(max=255)
    return torch.where(step > 0, table, levels)


def _sharpness(images: Tensor, factors: Tensor) -> Tensor:
    """Return smooth + factor × (image − smooth), where `smooth` is the image blurred by 3×3.

    The border pixels are not blurred.
    """
    levels = images.to(torch.int16)
    rows = levels[..., :-2, :] + levels[..., 1:-1, :] + levels[..., 2:, :]
    total = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:] + 4 * levels[..., 1:-1, 1:-1]
    smooth = levels.clone()
    smooth[..., 1:-1, 1:-1] = (total + SMOOTHING_TOTAL // 2) // SMOOTHING_TOTAL
    return (smooth + factors * (levels - smooth)).clamp(0, 255).to(torch.uint8)
