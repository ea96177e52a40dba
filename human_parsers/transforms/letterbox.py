"""The letterbox of SCHP and CE2P: one uniform scale that fits an image into the network's input."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Letterbox(NamedTuple):
    """The scale and offsets that fit an image into a network's input, keeping its aspect ratio.

    The image's pixel (y, x) maps to (scale·y + top, scale·x + left) in the input.
    """

    scale: float
    top: float
    left: float

    @classmethod
    def fit(
        cls,
        image: Sequence[int],
        frame: Sequence[int],
        *,
        ce2p: bool = False,
        truncate_centre: bool = False,
    ) -> "Letterbox":
        """Return the letterbox that centres an image in the network's input frame.

        `image` and `frame` are sizes, as (height, width). The box between the image's outermost
        pixel centres is widened to the frame's aspect ratio. SCHP maps that box to the frame's
        outermost pixel centres, and CE2P maps it to a box one pixel larger.

        `truncate_centre` rounds the image's centre down to an integer, as the authors' evaluation
        code does when it maps predictions back to the image.
        """
        height, width = image[0] - 1, image[1] - 1
        box_width = max(width, height * frame[1] / frame[0], 1)
        target_height, target_width = (side if ce2p else side - 1 for side in frame)
        scale = target_width / box_width
        y, x = (height // 2, width // 2) if truncate_centre else (height / 2, width / 2)
        return cls(scale, target_height / 2 - scale * y, target_width / 2 - scale * x)

    def nearest(self, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Map each row and each column of the image to the nearest one in the network's input.

        The result is two int64 index arrays, of lengths `height` and `width`. An index may fall
        outside the input.
        """
        rows = np.floor(self.scale * np.arange(height) + self.top + 0.5)
        columns = np.floor(self.scale * np.arange(width) + self.left + 0.5)
        return rows.astype(np.int64), columns.astype(np.int64)


def nearest_indices(side: int, count: int) -> np.ndarray:
    """Return the source indices for a nearest-neighbour resize from `side` to `count` pixels.

    Each output pixel takes the source pixel that contains its centre.
    """
    return (2 * np.arange(count) + 1) * side // (2 * count)
