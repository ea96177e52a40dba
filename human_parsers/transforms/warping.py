"""Take images to the network's frame, and its maps back, on any device."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from human_parsers.transforms.letterbox import Letterbox
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.transforms.stretching import stretched


def letterbox_of(
    settings: Preprocessing, size: Sequence[int], *, truncate: bool = False
) -> Letterbox:
    ce2p = settings.resize == "letterbox-ce2p"
    return Letterbox.fit(size, settings.input_size(*size), ce2p=ce2p, truncate_centre=truncate)


def warped(image: Tensor, settings: Preprocessing) -> Tensor:
    """RGB (height, width, 3) from 0 to 255, as float (1, 3, input height, input width)."""
    height, width = image.shape[:2]
    size = settings.input_size(height, width)
    if not settings.is_letterbox:
        return stretched(image, size, settings.interpolation)
    box = letterbox_of(settings, (height, width))

    def positions(count: int, offset: float, side: int) -> Tensor:
        """Where each input pixel lies in the image, whose outer edges are −1 and 1."""
        first, last = ((2 * (at - offset) / box.scale + 1) / side - 1 for at in (0, count - 1))
        return torch.linspace(first, last, count, device=image.device)

    ys, xs = positions(size[0], box.top, height), positions(size[1], box.left, width)
    grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)[None]
    return functional.grid_sample(image.permute(2, 0, 1)[None].float(), grid, align_corners=False)


def unletterboxed(maps: Tensor, box: Letterbox, height: int, width: int) -> Tensor:
    """The nearest value of (..., input height, input width) for each pixel; 0 outside the input."""

    def nearest(count: int, offset: float, side: int) -> Tensor:
        """Indices into the maps once they have a border of zeros."""
        places = torch.arange(count, device=maps.device) * box.scale + (offset + 1.5)
        return places.clamp(0, side + 1).long()

    rows, columns = (
        nearest(height, box.top, maps.shape[-2]),
        nearest(width, box.left, maps.shape[-1]),
    )
    return functional.pad(maps, (1, 1, 1, 1)).index_select(-2, rows).index_select(-1, columns)


class Normaliser:
    """RGB from 0 to 255, (batch, 3, height, width), to the network's input."""

    def __init__(self, settings: Preprocessing, device: torch.device) -> None:
        statistics = torch.tensor([settings.mean, settings.std], device=device)
        self.mean, self.std = (statistics * 255 / settings.pixel_range)[..., None, None]
        self.is_bgr = settings.channels == "bgr"

    def __call__(self, pixels: Tensor) -> Tensor:
        return ((pixels.flip(1) if self.is_bgr else pixels) - self.mean) / self.std
