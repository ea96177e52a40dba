"""The motion blur corruption."""

from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.corruptions.kernels.streaks import WEIGHT_BITS, Streak, draw_angle
from manifests.corruptions.kernels.stream import Stream


@dataclass(frozen=True)
class MotionBlur(Corruption):
    """The motion blur corruption, which smears the image x along a line: ⌊streak(x)⌋.

    The line has a random angle within 45° of the horizontal. `Streak` gives the filter's formula.
    """

    streak: Streak

    def draw(self, stream: Stream, height: int, width: int) -> float:
        """Draw the direction of the blur, as an angle from −45 to 45 degrees."""
        return draw_angle(stream, -45, 45)

    def apply(self, image: np.ndarray, choices: float) -> np.ndarray:
        """Return the image blurred along a line. `choices` is the line's angle in degrees."""
        rows = image.reshape(image.shape[0], -1)
        return self.streak.apply(rows, 3, choices, offset=0, shift=WEIGHT_BITS).reshape(image.shape)


SEVERITIES = (
    MotionBlur(Streak(radius=10, sigma=3)),
    MotionBlur(Streak(radius=15, sigma=5)),
    MotionBlur(Streak(radius=15, sigma=8)),
    MotionBlur(Streak(radius=15, sigma=12)),
    MotionBlur(Streak(radius=20, sigma=15)),
)
