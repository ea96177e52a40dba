"""The snow corruption, which draws motion-blurred flakes over a whitened image."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.corruptions.kernels.streaks import WEIGHT_BITS, Streak, draw_angle
from manifests.corruptions.kernels.stream import NORMAL_BITS, Stream
from manifests.support.jit import kernel

SPREAD = 0.3  # the standard deviation of the noise that is thresholded to make the flakes
FLAKE_BITS = 7
GLARE_BITS = 16
WHITENING_BITS = 14
GREY_BITS = 8
# 1.5 × the weights of red, green and blue in the conversion to grey, scaled by 2¹⁶.
GLARE_RED, GLARE_GREEN, GLARE_BLUE = 29393, 57704, 11207


class Snowfall(NamedTuple):
    """The random choices for snow: the noise that becomes flakes, and their angle in degrees."""

    field: np.ndarray  # standard normal noise, scaled by 2¹², before it is enlarged by `zoom`
    angle: float


@dataclass(frozen=True)
class Snow(Corruption):
    """The snow corruption, which whitens the image x and adds a layer of flakes s to it twice.

    The output is min(⌊keep·x + (1 − keep)·max(x, 1.5·grey + 127.5)⌋ + s + s rotated by 180°, 255).
    The layer s starts as normal noise. It is enlarged bilinearly by `zoom`, set to zero below
    `threshold`, motion-blurred within 45° of the vertical, and rounded to integer levels.
    """

    mean: float
    zoom: float
    threshold: float
    streak: Streak
    keep: float

    def draw(self, stream: Stream, height: int, width: int) -> Snowfall:
        """Draw the low-resolution noise that becomes the snowflakes, and their angle of fall."""
        field = stream.normals(math.ceil(height / self.zoom), math.ceil(width / self.zoom))
        return Snowfall(field, draw_angle(stream, -135, -45))

    def apply(self, image: np.ndarray, choices: Snowfall) -> np.ndarray:
        """Return a whitened copy of the image, with the flakes made from `choices` added."""
        height, width = (round(side * self.zoom) for side in choices.field.shape)
        flakes = _flakes(choices.field, height, width, self.mean, np.float32(self.threshold))
        shift = WEIGHT_BITS + FLAKE_BITS
        streaks = self.streak.apply(flakes, 1, choices.angle, offset=1 << (shift - 1), shift=shift)
        whitening = np.int32(round((1 - self.keep) * (1 << WHITENING_BITS)))
        return _blend(image.reshape(image.shape[0], -1), streaks, whitening).reshape(image.shape)


@kernel
def _bilinear_taps(length: int, enlarged: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower source index and the upper neighbour's weight for each enlarged position.

    This is linear interpolation along one axis, with the two ends aligned. If rounding puts the
    last position past the end, SciPy reads 0 for it. To match, that position gets the index
    `length`, where the caller pads the noise with zeros.
    """
    lower = np.empty(enlarged, np.uint32)
    weight = np.zeros(enlarged, np.float32)
    step = (length - 1) / (enlarged - 1)
    for index in range(enlarged):
        position = index * step
        if position > length - 1:
            lower[index] = length
        else:
            lower[index], weight[index] = int(position), position - int(position)
    return lower, weight


@kernel
def _flakes(
    field: np.ndarray, height: int, width: int, mean: float, threshold: np.float32
) -> np.ndarray:
    """Enlarge the noise to (height, width), set it to zero below `threshold`, and cap it at 1.

    The result is int16: levels from 0 to 255, scaled by 2⁷.
    """
    rows, row_weights = _bilinear_taps(field.shape[0], height)
    columns, column_weights = _bilinear_taps(field.shape[1], width)
    line = np.zeros(field.shape[1] + 2, np.float32)
    widened = np.zeros((field.shape[0] + 2, width), np.float32)
    for y in range(field.shape[0]):
        for x in range(field.shape[1]):
            line[x] = mean + field[y, x] * (SPREAD / (1 << NORMAL_BITS))
        for x in range(width):
            left, right = line[columns[x]], line[columns[x] + 1]
            widened[y, x] = left + (right - left) * column_weights[x]
    result = np.empty((height, width), np.int16)
    white, one, zero = np.float32(255 << FLAKE_BITS), np.float32(1), np.float32(0)
    for y in range(height):
        upper, lower, weight = widened[rows[y]], widened[rows[y] + 1], row_weights[y]
        target = result[y]
        for x in range(width):
            value = upper[x] + (lower[x] - upper[x]) * weight
            value = zero if value < threshold else (value if value < one else one)
            target[x] = np.int32(value * white + np.float32(0.5))
    return result


@kernel
def _blend(rows: np.ndarray, flakes: np.ndarray, whitening: np.int32) -> np.ndarray:
    height, width = rows.shape[0], rows.shape[1] // 3
    result = np.empty_like(rows)
    snow = np.empty(width, np.int32)
    for y in range(height):
        row, target, upright, rotated = rows[y], result[y], flakes[y], flakes[height - 1 - y]
        for x in range(width):
            snow[x] = upright[x] + rotated[np.uint64(width - 1 - x)]
        for x in range(width):
            red, green, blue = row[3 * x], row[3 * x + 1], row[3 * x + 2]
            grey = np.int32(GLARE_RED * red + GLARE_GREEN * green + GLARE_BLUE * blue)
            glare = np.int32((grey >> GLARE_BITS - GREY_BITS) + (255 << GREY_BITS - 1))
            target[3 * x] = _whiten(red, glare, whitening, snow[x])
            target[3 * x + 1] = _whiten(green, glare, whitening, snow[x])
            target[3 * x + 2] = _whiten(blue, glare, whitening, snow[x])
    return result


@kernel
def _whiten(value: np.uint8, glare: np.int32, whitening: np.int32, snow: np.int32) -> np.int32:
    gap = max(np.int32(glare - (np.int32(value) << GREY_BITS)), np.int32(0))
    lift = np.int32(gap * whitening) >> GREY_BITS + WHITENING_BITS
    return min(np.int32(value + lift + snow), np.int32(255))


SEVERITIES = (
    Snow(mean=0.10, zoom=3.0, threshold=0.50, streak=Streak(radius=10, sigma=4), keep=0.80),
    Snow(mean=0.20, zoom=2.0, threshold=0.50, streak=Streak(radius=12, sigma=4), keep=0.70),
    Snow(mean=0.55, zoom=4.0, threshold=0.90, streak=Streak(radius=12, sigma=8), keep=0.70),
    Snow(mean=0.55, zoom=4.5, threshold=0.85, streak=Streak(radius=12, sigma=8), keep=0.65),
    Snow(mean=0.55, zoom=2.5, threshold=0.85, streak=Streak(radius=12, sigma=12), keep=0.55),
)
