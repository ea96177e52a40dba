"""Motion blur."""

from dataclasses import dataclass

import numpy as np

from benchmark_builder.corruptions.corruption import Corruption
from benchmark_builder.corruptions.streaks import WEIGHT_BITS, Streak, draw_angle
from benchmark_builder.corruptions.stream import Stream


@dataclass(frozen=True)
class MotionBlur(Corruption):
    """⌊streak(x)⌋ at an angle within 45° of the horizontal."""

    streak: Streak

    def draw(self, stream: Stream, height: int, width: int) -> float:
        return draw_angle(stream, -45, 45)

    def apply(self, image: np.ndarray, choices: float) -> np.ndarray:
        rows = image.reshape(image.shape[0], -1)
        return self.streak.apply(rows, 3, choices, offset=0, shift=WEIGHT_BITS).reshape(image.shape)


SEVERITIES = (
    MotionBlur(Streak(radius=10, sigma=3)),
    MotionBlur(Streak(radius=15, sigma=5)),
    MotionBlur(Streak(radius=15, sigma=8)),
    MotionBlur(Streak(radius=15, sigma=12)),
    MotionBlur(Streak(radius=20, sigma=15)),
)
