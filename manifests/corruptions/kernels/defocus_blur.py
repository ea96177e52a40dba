"""The defocus blur corruption, which averages each pixel over a disc around it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manifests.corruptions.kernels.borders import padded
from manifests.corruptions.kernels.corruption import Corruption
from manifests.support.jit import kernel

SHARP_RIM = (0, 1, 0)  # the weights of a Gaussian with σ = 0.1
SOFT_RIM = (5, 37, 5)  # a Gaussian with σ = 0.5; each normalised weight is within 1.3e-4
SMALLEST_CANVAS_RADIUS = 8


@dataclass(frozen=True)
class DefocusBlur(Corruption):
    """The defocus blur corruption, which convolves the image x with a disc K: ⌊K ∗ x⌋.

    K has integer weights, and its rim is softened by the three-tap filter `rim`. The image is
    mirrored at its edges.

    Down a column, K changes only at the rim. So each row of sums is computed from the row above
    plus a few taps, and K's symmetry lets one multiplication serve four taps.
    """

    radius: int
    rim: tuple[int, int, int]

    @cached_property
    def disc(self) -> tuple[np.ndarray, int]:
        """Return the disc filter's integer weights, and the divisor that normalises them.

        imagecorruptions softens the disc in an array that is mirrored at its edge. A disc that
        touches that edge gains about 1% of weight, which brightens the image. We reproduce this.
        """
        reach = min(self.radius + 1, max(self.radius, SMALLEST_CANVAS_RADIUS))
        y, x = np.ogrid[-reach : reach + 1, -reach : reach + 1]
        inside = (x * x + y * y <= self.radius**2).astype(np.int64)
        weights = np.pad(inside, 1, "reflect" if reach == self.radius else "constant")
        for _ in range(2):
            before, centre, after = self.rim
            weights = (before * weights[:-2] + centre * weights[1:-1] + after * weights[2:]).T
        return weights, int(inside.sum()) * sum(self.rim) ** 2

    @cached_property
    def _steps(self) -> np.ndarray:
        """Return the places in one quadrant of the disc K where the weight changes down a column.

        Each row is (row offset, column offset, K[row] − K[row + 1]).
        """
        weights = self.disc[0]
        quadrant = weights[len(weights) // 2 :, len(weights) // 2 :]
        change = -np.diff(quadrant, axis=0, append=0)
        # The middle column is its own mirror image and is counted twice, so double the others too.
        change[:, 1:] *= 2
        down, across = np.nonzero(change)
        steps = np.stack([down, across, change[down, across]], axis=1)
        # Pad with zeros, because `_convolve` handles three steps at a time.
        return np.pad(steps, [(0, -len(steps) % 3), (0, 0)]).astype(np.int32)

    def apply(self, image: np.ndarray, choices: None) -> np.ndarray:
        """Return a copy of the image blurred with the disc filter."""
        weights, divisor = self.disc
        reach = len(weights) // 2
        canvas = padded(image.reshape(image.shape[0], -1), 3, reach, True)
        return _convolve(canvas, reach, self._steps, 1 / (2 * divisor)).reshape(image.shape)


@kernel
def _mirrored_taps(
    changes: np.ndarray, step: np.ndarray, reach: int
) -> tuple[np.ndarray, np.ndarray, np.int32]:
    """Return the row of pixel differences for one step, shifted left and right, and its weight.

    A step is a row of `DefocusBlur._steps`: a place where the disc's weight changes.
    """
    row, across = changes[step[0]], step[1]
    return row[3 * (reach - across) :], row[3 * (reach + across) :], step[2]


@kernel
def _convolve(canvas: np.ndarray, reach: int, steps: np.ndarray, scale: float) -> np.ndarray:
    height, length = canvas.shape[0] - 2 * reach, canvas.shape[1] - 6 * reach
    result = np.empty((height, length), np.uint8)
    sums = np.zeros(length, np.int32)
    nothing = np.zeros(canvas.shape[1], np.uint8)
    changes = np.empty((reach + 1, canvas.shape[1]), np.int16)
    for y in range(-reach, height + reach):  # the disc slides in from above the canvas
        for down in range(reach + 1):
            entering = canvas[y + down] if y + down >= 0 else nothing
            leaving = canvas[y - down - 1] if y - down > 0 else nothing
            change = changes[down]
            for i in range(change.size):
                change[i] = np.int16(entering[i]) - np.int16(leaving[i])
        for k in range(0, len(steps), 3):
            a, b, first = _mirrored_taps(changes, steps[k], reach)
            c, d, second = _mirrored_taps(changes, steps[k + 1], reach)
            e, f, third = _mirrored_taps(changes, steps[k + 2], reach)
            for i in range(length):
                total = np.int32(first * np.int16(a[i] + b[i]) + second * np.int16(c[i] + d[i]))
                sums[i] += np.int32(total + third * np.int16(e[i] + f[i]))
        if y >= reach:
            target = result[y - reach]
            for i in range(length):
                # Adding 0.5 stops float error from rounding an exact multiple of the divisor down.
                target[i] = min(np.int32((sums[i] + 0.5) * scale), np.int32(255))
    return result


SEVERITIES = (
    DefocusBlur(radius=3, rim=SHARP_RIM),
    DefocusBlur(radius=4, rim=SOFT_RIM),
    DefocusBlur(radius=6, rim=SOFT_RIM),
    DefocusBlur(radius=8, rim=SOFT_RIM),
    DefocusBlur(radius=10, rim=SOFT_RIM),
)
