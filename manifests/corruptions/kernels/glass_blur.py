"""The glass blur corruption, which blurs the image, shuffles pixels locally, and blurs again."""

from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.corruptions.kernels.smoothing import smooth_image
from manifests.corruptions.kernels.stream import Stream
from manifests.support.jit import kernel


@dataclass(frozen=True)
class GlassBlur(Corruption):
    """The glass blur corruption: a local shuffle of pixels between two Gaussian blurs.

    The image x becomes ⌊G_σ ∗ shuffle(⌊G_σ ∗ x⌋)⌋. Each pass of the shuffle runs from the bottom
    right to the top left. It overwrites each pixel with a neighbour at a random offset, from −reach
    to reach − 1 along each axis. The neighbour is copied, not swapped.
    """

    sigma: float
    reach: int
    passes: int

    def draw(self, stream: Stream, height: int, width: int) -> np.ndarray:
        """Draw a random uint16 for each pixel that the shuffle visits, as (passes, rows, columns).

        The values are in visiting order. Each selects one of the (2·reach)² offsets to copy from.
        """
        rows, columns = max(height - 2 * self.reach, 0), max(width - 2 * self.reach, 0)
        return stream.uniforms(self.passes * rows * columns).reshape(self.passes, rows, columns)

    def apply(self, image: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """Return the image blurred, shuffled by the offsets in `choices`, and blurred again."""
        blurred = smooth_image(image, self.sigma)
        _shuffle(blurred, self.reach, choices)
        return smooth_image(blurred, self.sigma)


@kernel
def _shuffle(image: np.ndarray, reach: int, choices: np.ndarray) -> None:
    height, width, _ = image.shape
    values = image.reshape(-1)
    side = 2 * reach
    moves = np.empty(side * side, np.int64)
    for move in range(moves.size):
        moves[move] = 3 * ((move // side - reach) * width + move % side - reach)
    one, two = np.uint64(1), np.uint64(2)  # numba skips its negative-index check if unsigned
    for sweep in choices:
        for row in range(sweep.shape[0]):
            start, picks = 3 * ((height - reach - row) * width + width - reach), sweep[row]
            for column in range(picks.size):
                place = start - 3 * column
                move = moves[np.uint64(picks[column] * moves.size >> 16)]
                target, source = np.uint64(place), np.uint64(place + move)
                red, green, blue = values[source], values[source + one], values[source + two]
                values[target], values[target + one], values[target + two] = red, green, blue


SEVERITIES = (
    GlassBlur(sigma=0.7, reach=1, passes=2),
    GlassBlur(sigma=0.9, reach=2, passes=1),
    GlassBlur(sigma=1.0, reach=2, passes=3),
    GlassBlur(sigma=1.1, reach=3, passes=2),
    GlassBlur(sigma=1.5, reach=4, passes=2),
)
