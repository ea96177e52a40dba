"""The fog corruption, which blends a diamond-square fractal over the image."""

from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.corruptions.kernels.stream import Stream
from manifests.support.jit import kernel

AMPLITUDE_BITS = 15
HEIGHT_BITS = 20
BLEND_BITS = 16
SMALLEST_MAP = 4  # imagecorruptions counts the 3 channels as a side when it sizes the height map


@dataclass(frozen=True)
class Fog(Corruption):
    """The fog corruption, which blends a random fractal f over the image x.

    The output is ⌊(x + 255·density·f) · m / (m + 255·density)⌋, where m is the image's largest
    value. f is the top left part of a square height map that wraps around, normalised to run from 0
    to 1 over the entire square. The map's random offsets shrink by a factor of decay² each time the
    grid spacing halves. Heights are scaled by 2²⁰.
    """

    density: float
    decay: float

    def draw(self, stream: Stream, height: int, width: int) -> np.ndarray:
        """Draw an int16 random offset for each point of the fractal's height map except the first.

        The offsets are ordered by level of the diamond-square algorithm, coarsest first. Within a
        level come the squares' centres, then their top edges, then their left edges.
        """
        side = max(1 << (max(height, width) - 1).bit_length(), SMALLEST_MAP)
        return stream.uniforms(side * side - 1).view(np.int16)

    def apply(self, image: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """Build the fractal from the random offsets in `choices`, and return the foggy image."""
        heights = np.zeros((1, 1), np.int32)
        amplitude = float(1 << AMPLITUDE_BITS)
        while heights.size <= choices.size:
            bumps = choices[heights.size - 1 : 4 * heights.size - 1].reshape(3, *heights.shape)
            heights = _refine(heights, bumps, np.int32(round(amplitude)))
            amplitude /= self.decay * self.decay
        lowest, highest, brightest = int(heights.min()), int(heights.max()), int(image.max())
        gain = brightest / (brightest + 255 * self.density) * (1 << BLEND_BITS)
        veil = gain * 255 * self.density / max(highest - lowest, 1)
        rows = image.reshape(image.shape[0], -1)
        return _blend(rows, heights, lowest, np.int32(round(gain)), veil).reshape(image.shape)


@kernel
def _bumpy_mean(total: int, bump: np.int16, amplitude: np.int32) -> np.int32:
    """Return a new point's height: the mean of four heights that sum to `total`, plus an offset."""
    return np.int32(
        (np.int32(total) >> 2) + (np.int32(bump * amplitude) >> 2 * AMPLITUDE_BITS - HEIGHT_BITS)
    )


@kernel
def _refine(corners: np.ndarray, bumps: np.ndarray, amplitude: np.int32) -> np.ndarray:
    """Double the height map's side with one diamond-square step.

    Each new point is the mean of its four neighbours, plus its random offset from `bumps`.
    """
    side = corners.shape[0]
    result = np.empty((2 * side, 2 * side), np.int32)
    here, below = np.empty(side + 1, np.int32), np.empty(side + 1, np.int32)
    centres, above = np.empty(side + 1, np.int32), np.empty(side + 1, np.int32)
    for y in range(-1, side):  # row −1 only supplies the centres above row 0
        upper, lower, rough = corners[y], corners[(y + 1) % side], bumps[0, y]
        for x in range(side):
            here[x], below[x] = upper[x], lower[x]
        here[side], below[side] = upper[0], lower[0]
        above, centres = centres, above
        for x in range(side):
            total = here[x] + here[x + 1] + below[x] + below[x + 1]
            centres[x + 1] = _bumpy_mean(total, rough[x], amplitude)
        centres[0] = centres[side]
        if y < 0:
            continue
        even, odd, tops, lefts = result[2 * y], result[2 * y + 1], bumps[1, y], bumps[2, y]
        for x in range(side):
            total = here[x] + here[x + 1] + centres[x + 1] + above[x + 1]
            even[2 * x], even[2 * x + 1] = here[x], _bumpy_mean(total, tops[x], amplitude)
        for x in range(side):
            total = here[x] + below[x] + centres[x] + centres[x + 1]
            odd[2 * x], odd[2 * x + 1] = _bumpy_mean(total, lefts[x], amplitude), centres[x + 1]
    return result


@kernel
def _blend(
    rows: np.ndarray, heights: np.ndarray, lowest: int, gain: np.int32, veil: float
) -> np.ndarray:
    result = np.empty_like(rows)
    haze = np.empty(rows.shape[1], np.int32)
    for y in range(rows.shape[0]):
        row, target, fractal = rows[y], result[y], heights[y]
        for x in range(row.size // 3):
            level = np.int32(np.int32(fractal[x] - lowest) * veil)
            haze[3 * x] = haze[3 * x + 1] = haze[3 * x + 2] = level
        for i in range(row.size):
            target[i] = np.int32(row[i] * gain + haze[i]) >> BLEND_BITS
    return result


SEVERITIES = (
    Fog(density=1.5, decay=2),
    Fog(density=2.0, decay=2),
    Fog(density=2.5, decay=1.7),
    Fog(density=2.5, decay=1.5),
    Fog(density=3.0, decay=1.4),
)
