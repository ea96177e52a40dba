"""Warp images into the network's input, and sample its output back at the image's pixels.

Everything here runs on any device.
"""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from human_parsers.transforms.letterbox import Letterbox
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.transforms.stretching import planes, stretched, uploaded


def letterbox_of(
    settings: Preprocessing, size: Sequence[int], *, truncate: bool = False
) -> Letterbox:
    """Return the letterbox transform that `settings` give for an image of size (height, width).

    `truncate` rounds the image's centre down to an integer, as the authors' evaluation code does.
    """
    ce2p = settings.resize == "letterbox-ce2p"
    return Letterbox.fit(size, settings.input_size(*size), ce2p=ce2p, truncate_centre=truncate)


def warped(images: Tensor, settings: Preprocessing, size: tuple[int, int]) -> Tensor:
    """Resize or letterbox a batch of images to the network's input size, as `settings` say.

    `images` is RGB (batch, height, width, 3) from 0 to 255. The result is float (batch, 3, *size),
    and is not yet normalised.
    """
    count, height, width, _ = images.shape
    if not settings.is_letterbox:
        return stretched(images, size, settings.interpolation)
    grid = _grid(letterbox_of(settings, (height, width)), (height, width), size, images.device)
    return functional.grid_sample(
        planes(images), grid.expand(count, -1, -1, -1), align_corners=False
    )


@functools.lru_cache(maxsize=4)  # one image's corrupted copies may span several batches
def _grid(
    box: Letterbox, image: tuple[int, int], frame: tuple[int, int], device: torch.device
) -> Tensor:
    """Return the `grid_sample` grid that gives each network input pixel's position in the image.

    The image's outer edges are at −1 and 1.
    """

    def positions(count: int, offset: float, side: int) -> Tensor:
        first, last = ((2 * (at - offset) / box.scale + 1) / side - 1 for at in (0, count - 1))
        return torch.linspace(first, last, count, device=device)

    ys, xs = positions(frame[0], box.top, image[0]), positions(frame[1], box.left, image[1])
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)[None]


def picked(maps: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    """Select the given rows and columns of (..., height, width) maps, with 0 where out of range."""
    maps = functional.pad(maps, (1, 1, 1, 1))
    for axis, places in ((-2, rows), (-1, columns)):
        index = torch.from_numpy((places + 1).clip(0, maps.shape[axis] - 1))
        maps = maps.index_select(axis, uploaded(index, maps.device))
    return maps


def select_upsampled(
    maps: Tensor, size: Sequence[int], rows: np.ndarray, columns: np.ndarray, align_corners: bool
) -> Tensor:
    """Return the given rows and columns of the maps as if they were resized bilinearly to `size`.

    The result equals resizing and then calling `picked`, but only the selected pixels are computed.
    """
    down = _bilinear_weights(maps.shape[2], size[0], rows, align_corners)
    across = _bilinear_weights(maps.shape[3], size[1], columns, align_corners)
    return uploaded(down, maps.device) @ (maps @ uploaded(across, maps.device).T)


def _bilinear_weights(side: int, enlarged: int, places: np.ndarray, align_corners: bool) -> Tensor:
    """Return the (len(places), side) matrix that samples an axis upsampled to `enlarged` pixels.

    A position outside the upsampled axis gets a row of zeros.
    """
    if align_corners:
        sources = places * ((side - 1) / max(enlarged - 1, 1))
    else:
        sources = ((places + 0.5) * (side / enlarged) - 0.5).clip(0, side - 1)
    weights = (1 - abs(sources[:, None] - np.arange(side))).clip(0)
    weights[(places < 0) | (places >= enlarged)] = 0
    return torch.from_numpy(weights.astype(np.float32))


class Normaliser:
    """A callable that applies a network's channel order, mean and standard deviation to pixels.

    The pixels are RGB (batch, 3, height, width), from 0 to 255.
    """

    def __init__(self, settings: Preprocessing, device: torch.device) -> None:
        statistics = torch.tensor([settings.mean, settings.std], device=device)
        self.mean, self.std = (statistics * 255 / settings.pixel_range)[..., None, None]
        self.is_bgr = settings.channels == "bgr"

    def __call__(self, pixels: Tensor) -> Tensor:
        """Turn a batch of RGB pixels from 0 to 255 into normalised network inputs."""
        return ((pixels.flip(1) if self.is_bgr else pixels) - self.mean).div_(self.std)

    def denormalised(self, inputs: Tensor) -> Tensor:
        """Undo the normalisation of network inputs, and return RGB pixels from 0 to 255."""
        pixels = inputs * self.std + self.mean
        return pixels.flip(1) if self.is_bgr else pixels
