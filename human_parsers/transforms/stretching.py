"""Resize an image as OpenCV or Pillow would, on any device.

Their rounding matters: a resize in plain floats changes 2% of a PGECNet's predicted pixels.
"""

import functools

import torch
from torch import Tensor
from torch.nn import functional

WEIGHT_ONE = 2048  # OpenCV's weights have 11 bits


def stretched(image: Tensor, size: tuple[int, int], interpolation: str) -> Tensor:
    """(height, width, 3) from 0 to 255, as float (1, 3, *size). A float image is not rounded."""
    is_bytes = image.dtype == torch.uint8
    if tuple(image.shape[:2]) == size:
        return _planes(image)
    if interpolation == "linear" and is_bytes:
        return _planes(_opencv_linear(image, *size))
    pixels = _planes(image)
    if not interpolation.startswith("pillow-"):
        mode = "area" if interpolation == "area" else "bilinear"
        return functional.interpolate(pixels, size, mode=mode)
    for step in ((len(image), size[1]), size):  # along the rows, then along the columns
        mode = interpolation.removeprefix("pillow-")
        pixels = functional.interpolate(pixels, step, mode=mode, antialias=True).clamp(0, 255)
        pixels = (pixels + 0.5).floor() if is_bytes else pixels
    return pixels


def _planes(image: Tensor) -> Tensor:
    return image.permute(2, 0, 1)[None].float()


def _opencv_linear(image: Tensor, height: int, width: int) -> Tensor:
    """Fixed point: 4 bits are dropped after the first pass, and 16 from each term of the second."""
    left, right, near, far = _taps(image.shape[1], width, image.device)
    rows = (image[:, left] * near[:, None] + image[:, right] * far[:, None]) >> 4
    top, bottom, near, far = _taps(image.shape[0], height, image.device)
    upper, lower = rows[top] * near[:, None, None], rows[bottom] * far[:, None, None]
    return ((upper >> 16) + (lower >> 16) + 2) >> 2


@functools.lru_cache(maxsize=4096)
def _taps(side: int, count: int, device: torch.device) -> Tensor:
    """int32 (4, count): each new pixel's two neighbours, and their weights."""
    places = ((torch.arange(count, dtype=torch.float64) + 0.5) * (side / count) - 0.5).float()
    first = places.floor()
    neighbours = torch.stack([first, first + 1]).clamp(0, side - 1)
    weights = (WEIGHT_ONE * torch.stack([1 - (places - first), places - first])).round()
    return torch.cat([neighbours, weights]).to(device, torch.int32)
