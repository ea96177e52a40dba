"""Pillow's five operations, level for level, on uint8 tensors (3, height, width)."""

import torch
from torch import Tensor

SMOOTHING_TOTAL = 13  # a 3×3 of ones with 5 at its centre


def equalize(image: Tensor) -> Tensor:
    """Each channel's histogram is flattened, leaving out the pixels of its highest level."""
    levels = image.reshape(3, -1).long()
    histogram = levels.new_zeros(3, 256).scatter_add_(
        1, levels, levels.new_ones(1).expand_as(levels)
    )
    highest = histogram.gather(1, levels.amax(1, keepdim=True))
    step = (levels.shape[1] - highest) // 255
    table = ((histogram.cumsum(1) - histogram + step // 2) // step.clamp(min=1)).clamp(max=255)
    table = torch.where(step > 0, table, torch.arange(256, device=image.device))
    return table.to(torch.uint8).gather(1, levels).view(image.shape)


def posterize(image: Tensor, bits: int) -> Tensor:
    return image & (256 - (1 << (8 - bits)))


def solarize(image: Tensor, threshold: float) -> Tensor:
    return torch.where(image < threshold, image, invert(image))


def invert(image: Tensor) -> Tensor:
    return 255 - image


def sharpness(image: Tensor, factor: float) -> Tensor:
    """smooth + factor × (image − smooth). The outer pixels are not smoothed."""
    levels = image.to(torch.int16)
    rows = levels[:, :-2] + levels[:, 1:-1] + levels[:, 2:]
    total = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:] + 4 * levels[:, 1:-1, 1:-1]
    smooth = levels.clone()
    smooth[:, 1:-1, 1:-1] = (total + SMOOTHING_TOTAL // 2) // SMOOTHING_TOTAL
    return (smooth + factor * (levels - smooth)).clamp(0, 255).to(torch.uint8)
