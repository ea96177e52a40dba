"""Resize a batch of images as OpenCV or Pillow would, on any device.

Matching their rounding matters: resizing in plain floating point changes 2% of the pixels that a
PGECNet predicts.
"""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

WEIGHT_ONE = 2048  # OpenCV's weights have 11 bits
LANCZOS_LOBES = 3


def stretched(images: Tensor, size: tuple[int, int], interpolation: str) -> Tensor:
    """Resize a batch of images to `size`, without keeping their aspect ratio.

    `images` is (batch, height, width, 3) from 0 to 255, and the result is float (batch, 3, *size).
    For uint8 images, OpenCV's linear and Pillow's rounding are reproduced. Float images are not
    rounded.
    """
    is_bytes = images.dtype == torch.uint8
    height, width = images.shape[1:3]
    if (height, width) == size:
        return planes(images)
    shrinks = size[0] <= height and size[1] <= width
    enlarges_by_area = interpolation == "opencv-area" and not shrinks
    if is_bytes and (interpolation == "linear" or enlarges_by_area):
        return planes(_opencv_linear(images, *size, by_area=enlarges_by_area))
    pixels = planes(images)
    if interpolation == "opencv-area":
        down = _area_weights(height, size[0], shrinks, images.device)
        return down @ pixels @ _area_weights(width, size[1], shrinks, images.device).T
    if not interpolation.startswith("pillow-"):
        mode = "area" if interpolation == "area" else "bilinear"
        return functional.interpolate(pixels, size, mode=mode)
    mode = interpolation.removeprefix("pillow-")
    for step in ((height, size[1]), size):  # Pillow resizes the width first, then the height
        if mode != "lanczos":
            pixels = functional.interpolate(pixels, step, mode=mode, antialias=True)
        elif pixels.shape[3] != step[1]:
            pixels = pixels @ _lanczos_weights(width, step[1], images.device).T
        elif pixels.shape[2] != step[0]:
            pixels = _lanczos_weights(height, step[0], images.device) @ pixels
        pixels = pixels.clamp(0, 255)
        pixels = (pixels + 0.5).floor() if is_bytes else pixels
    return pixels


def planes(images: Tensor) -> Tensor:
    """Convert images from (batch, height, width, 3) to float32 (batch, 3, height, width)."""
    return images.permute(0, 3, 1, 2).float()


def uploaded(values: Tensor, device: torch.device) -> Tensor:
    """Copy a small CPU tensor to the device. On CUDA, do not wait for the copy to finish."""
    # On MPS, an asynchronous copy may still be running after its source memory is freed.
    is_cuda = device.type == "cuda"
    return (values.pin_memory() if is_cuda else values).to(device, non_blocking=is_cuda)


@functools.lru_cache(maxsize=16)
def _lanczos_weights(side: int, count: int, device: torch.device) -> Tensor:
    """Return the (count, side) matrix that resizes one axis from `side` to `count` by Lanczos.

    When downscaling, the filter widens in proportion.
    """
    centres = (np.arange(count)[:, None] + 0.5) * side / count
    distances = (np.arange(side) + 0.5 - centres) / max(side / count, 1)
    weights = (
        np.sinc(distances) * np.sinc(distances / LANCZOS_LOBES) * (abs(distances) < LANCZOS_LOBES)
    )
    return uploaded(torch.from_numpy((weights / weights.sum(1, keepdims=True)).astype("f")), device)


@functools.lru_cache(maxsize=16)
def _area_weights(side: int, count: int, shrinks: bool, device: torch.device) -> Tensor:
    """Return the (count, side) matrix that resizes one axis as OpenCV's `INTER_AREA` does.

    If both sides of the image shrink (`shrinks`), each source pixel is weighted by its overlap with
    the output pixel. Otherwise OpenCV reads only the first source pixel that the output pixel
    overlaps, and the next one.
    """
    edges = np.arange(count + 1)[:, None] * (side / count)
    places = np.arange(side)
    weights = (np.minimum(edges[1:], places + 1) - np.maximum(edges[:-1], places)).clip(0)
    if not shrinks:
        first, beyond = (part[:, None] for part in _area_positions(side, count))
        weights = (places == first) * (1 - beyond) + (
            places == np.minimum(first + 1, side - 1)
        ) * beyond
    return uploaded(torch.from_numpy((weights / weights.sum(1, keepdims=True)).astype("f")), device)


def _area_positions(side: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each output pixel's first source pixel, and the weight of the next source pixel.

    This follows OpenCV's `INTER_AREA` upscaling. OpenCV takes the reciprocal of `count / side`,
    which may round differently from `side / count`. Where an output pixel starts exactly on a
    source pixel's edge, that rounding decides which of the two pixels it reads.
    """
    factor = count / side
    first = np.floor(np.arange(count) * (1 / factor))
    beyond = (np.arange(1, count + 1) - (first + 1) * factor).astype(np.float32)
    return first, beyond.clip(0) % 1


def _opencv_linear(images: Tensor, height: int, width: int, *, by_area: bool) -> Tensor:
    """Resize uint8 images with OpenCV's fixed-point bilinear arithmetic.

    The horizontal pass drops 4 bits, and the vertical pass drops 16 bits from each term.
    """
    left, right, near, far = _taps(images.shape[2], width, 1, by_area, images.device)
    rows = (images.index_select(2, left) * near + images.index_select(2, right) * far) >> 4
    top, bottom, near, far = _taps(images.shape[1], height, 2, by_area, images.device)
    upper, lower = rows.index_select(1, top) * near, rows.index_select(1, bottom) * far
    return ((upper >> 16) + (lower >> 16) + 2) >> 2


@functools.lru_cache(maxsize=4096)
def _taps(
    side: int, count: int, later_axes: int, by_area: bool, device: torch.device
) -> tuple[Tensor, ...]:
    """Return each output pixel's two source indices and their two weights, as int32 tensors."""
    places = ((np.arange(count) + 0.5) * (side / count) - 0.5).astype(np.float32)
    first, beyond = _area_positions(side, count) if by_area else np.divmod(places, 1)
    neighbours = np.stack([first, first + 1]).clip(0, side - 1)
    weights = (WEIGHT_ONE * np.stack([1 - beyond, beyond])).round()
    taps = uploaded(
        torch.from_numpy(np.concatenate([neighbours, weights]).astype(np.int32)), device
    )
    return (*taps[:2], *taps[2:].view(2, count, *[1] * later_axes))
