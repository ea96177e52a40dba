"""The letterbox of SCHP and CE2P: one uniform scale that fits an image into the network's input."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Letterbox(NamedTuple):
    """Maps the pixel (y, x) of an image to (scale·y + top, scale·x + left) of the input."""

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
        """For an image and an input frame, each (height, width).

        The box between the image's outer pixel centres is widened to the frame's aspect. SCHP
        maps it to the frame's outer pixel centres, and CE2P to a box one pixel larger.
        `truncate_centre` is what the released scorers do on the way back.
        """
        height, width = image[0] - 1, image[1] - 1
        box_width = max(width, height * frame[1] / frame[0], 1)
        target_height, target_width = (side if ce2p else side - 1 for side in frame)
        scale = target_width / box_width
        y, x = (height // 2, width // 2) if truncate_centre else (height / 2, width / 2)
        return cls(scale, target_height / 2 - scale * y, target_width / 2 - scale * x)

    def nearest(self, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The input's row for each of the image's rows, and its column for each column."""
        rows = np.floor(self.scale * np.arange(height) + self.top + 0.5)
        columns = np.floor(self.scale * np.arange(width) + self.left + 0.5)
        return rows.astype(np.int64), columns.astype(np.int64)


def under_centres(side: int, count: int) -> np.ndarray:
    """For each of `count` pixels, the one under its centre among `side` that span the same."""
    return (2 * np.arange(count) + 1) * side // (2 * count)
