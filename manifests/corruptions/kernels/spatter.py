"""The spatter corruption: drops of water at severities 1 to 3, and of mud at 4 and 5."""

import math
from dataclasses import dataclass

import numpy as np

from manifests.corruptions.kernels.borders import padded
from manifests.corruptions.kernels.corruption import Corruption
from manifests.corruptions.kernels.edges import STRAIGHT, canny, distance_to
from manifests.corruptions.kernels.smoothing import FIELD_FRACTION_BITS, smooth_field, smooth_mask
from manifests.corruptions.kernels.stream import NORMAL_BITS, Stream
from manifests.support.jit import kernel

FIELD_UNIT = 1 << (NORMAL_BITS + FIELD_FRACTION_BITS)
WATER_COLOUR = (175, 238, 238)
MUD_COLOUR = (63, 42, 20)
MUD_UNIT = 255 << 8
MUD_CUTOFF = 4 * MUD_UNIT // 5
MUD_SIGMA = 1.5
EDGE_THRESHOLDS = (50, 150)
MAX_DISTANCE = 20  # the cap on the distance from a drop's edge, in px
BLEND_BITS = 16


@dataclass(frozen=True)
class _Spatter(Corruption):
    """The base class of water and mud spatter, which places drops by thresholding smoothed noise.

    The liquid layer is G_σ ∗ N(mean, spread²). There is a drop wherever it reaches `threshold`.
    """

    mean: float
    spread: float
    sigma: float
    threshold: float

    def draw(self, stream: Stream, height: int, width: int) -> np.ndarray:
        """Draw the standard normal noise that places the drops, as int16 scaled by 2¹²."""
        return stream.normals(height, width)

    @property
    def cutoff(self) -> np.int32:
        """Return `threshold` converted to the fixed-point units of the smoothed standard noise."""
        return np.int32(math.ceil((self.threshold - self.mean) / self.spread * FIELD_UNIT))


@dataclass(frozen=True)
class Water(_Spatter):
    """Water spatter (severities 1 to 3), which adds pale, shaded drops to the image x.

    The output is min(⌊x + colour · strength · m / max(m)⌋, 255), with m = liquid · relief. The
    liquid is smoothed noise, set to zero below `threshold`. The relief is the distance to the
    drops' edges, histogram-equalised and embossed.

    If there is no drop, the image is unchanged. imagecorruptions divides by zero in that case, and
    turns the image black.
    """

    strength: float

    def apply(self, image: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """Return a copy of the image with water drops, which the noise in `choices` places."""
        field = smooth_field(choices, self.sigma)
        liquid = _levels(field, self.cutoff, 255 * self.mean, 255 * self.spread / FIELD_UNIT)
        distance = distance_to(canny(liquid, *EDGE_THRESHOLDS), MAX_DISTANCE)
        steps = _equalise(_mean_distance(_mirrored(distance)))
        shine = _shine(_mirrored(_emboss(_mirrored(steps))), liquid)
        scale = self.strength * (1 << BLEND_BITS) / max(int(shine.max()), 1)
        return _add_water(image.reshape(-1), shine.reshape(-1), scale).reshape(image.shape)


@dataclass(frozen=True)
class Mud(_Spatter):
    """Mud spatter (severities 4 and 5), which blends brown drops over the image x.

    The output is ⌊x + (colour − x) · m⌋, where m is the smoothed mask of the drops, set to zero
    below 0.8.
    """

    def apply(self, image: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """Return a copy of the image with mud drops, which the noise in `choices` places."""
        drops = (smooth_field(choices, self.sigma) >= self.cutoff).view(np.uint8) * np.uint8(255)
        cover = smooth_mask(drops, MUD_SIGMA)
        return _add_mud(image.reshape(-1), cover.reshape(-1)).reshape(image.shape)


def _mirrored(plane: np.ndarray) -> np.ndarray:
    return padded(plane, 1, 1, True)


@kernel
def _levels(field: np.ndarray, cutoff: np.int32, mean: float, scale: float) -> np.ndarray:
    values = field.reshape(-1)
    result = np.empty(field.size, np.uint8)
    for i in range(values.size):
        level = np.int32(mean + values[i] * scale)
        result[i] = level if values[i] >= cutoff else np.int32(0)
    return result.reshape(field.shape)


@kernel
def _box(a: np.ndarray, b: np.ndarray, c: np.ndarray, x: int) -> np.uint32:
    return np.uint32(
        a[x] + a[x + 1] + a[x + 2] + b[x] + b[x + 1] + b[x + 2] + c[x] + c[x + 1] + c[x + 2]
    )


@kernel
def _mean_distance(canvas: np.ndarray) -> np.ndarray:
    """Return the 3 × 3 mean of a padded fixed-point distance map, floored to integer pixels."""
    result = np.empty((canvas.shape[0] - 2, canvas.shape[1] - 2), np.uint8)
    for y in range(result.shape[0]):
        a, b, c, target = canvas[y], canvas[y + 1], canvas[y + 2], result[y]
        for x in range(target.size):
            target[x] = _box(a, b, c, x) // np.uint32(9 * STRAIGHT)
    return result


@kernel
def _equalise(plane: np.ndarray) -> np.ndarray:
    """Histogram-equalise a distance map to the range 0–255. A constant map is left unchanged."""
    values = plane.reshape(-1)
    tallies = np.zeros((4, MAX_DISTANCE + 1), np.int64)
    for i in range(values.size):
        # With four histograms, a run of equal values does not stall on a single counter.
        tallies[i & 3, values[i]] += 1
    table = np.zeros(MAX_DISTANCE + 1, np.uint8)
    lowest = 0
    seen = 0
    for value in range(table.size):
        count = tallies[0, value] + tallies[1, value] + tallies[2, value] + tallies[3, value]
        if count == values.size:
            return plane
        if lowest:
            seen += count
            table[value] = np.rint(seen * 255 / (values.size - lowest))
        else:
            lowest = count
    result = np.empty_like(values)
    for i in range(values.size):
        result[i] = table[values[i]]
    return result.reshape(plane.shape)


@kernel
def _emboss(canvas: np.ndarray) -> np.ndarray:
    """Correlate a padded image with [[−2, −1, 0], [−1, 1, 1], [0, 1, 2]], and clip it to uint8."""
    result = np.empty((canvas.shape[0] - 2, canvas.shape[1] - 2), np.uint8)
    for y in range(result.shape[0]):
        a, b, c, target = canvas[y], canvas[y + 1], canvas[y + 2], result[y]
        for x in range(target.size):
            lit = np.int16(b[x + 1] + b[x + 2] + c[x + 1] + 2 * c[x + 2])
            shaded = np.int16(2 * a[x] + a[x + 1] + b[x])
            target[x] = min(max(np.int16(lit - shaded), np.int16(0)), np.int16(255))
    return result


@kernel
def _shine(relief: np.ndarray, liquid: np.ndarray) -> np.ndarray:
    """Return how much the water spatter brightens each pixel.

    `liquid` is the depth of the droplets, and `relief` is the shading of their edges. The result is
    the depth times the rounded 3 × 3 mean of the shading.
    """
    result = np.empty(liquid.shape, np.uint16)
    for y in range(len(result)):
        a, b, c, depth, target = relief[y], relief[y + 1], relief[y + 2], liquid[y], result[y]
        for x in range(target.size):
            target[x] = np.uint16(_box(a, b, c, x) + 4) // np.uint16(9) * depth[x]
    return result


@kernel
def _add_water(values: np.ndarray, shine: np.ndarray, scale: float) -> np.ndarray:
    result = np.empty_like(values)
    for pixel in range(shine.size):
        amount = np.int32(np.float32(shine[pixel]) * np.float32(scale))
        for channel in range(3):
            i = 3 * pixel + channel
            gain = np.int32(amount * WATER_COLOUR[channel]) >> BLEND_BITS
            result[i] = min(np.int32(values[i] + gain), np.int32(255))
    return result


@kernel
def _add_mud(values: np.ndarray, cover: np.ndarray) -> np.ndarray:
    result = np.empty_like(values)
    for pixel in range(cover.size):
        amount = np.int32(cover[pixel] if cover[pixel] >= MUD_CUTOFF else 0)
        amount = np.int32(amount + (amount + 128 >> 8))  # rescale full cover from 255 · 2⁸ to 2¹⁶
        for channel in range(3):
            i = 3 * pixel + channel
            gap = np.int32(MUD_COLOUR[channel] - np.int32(values[i]))
            result[i] = values[i] + (np.int32(gap * amount) >> BLEND_BITS)
    return result


SEVERITIES = (
    Water(mean=0.65, spread=0.3, sigma=4, threshold=0.69, strength=0.6),
    Water(mean=0.65, spread=0.3, sigma=3, threshold=0.68, strength=0.6),
    Water(mean=0.65, spread=0.3, sigma=2, threshold=0.68, strength=0.5),
    Mud(mean=0.65, spread=0.3, sigma=1, threshold=0.65),
    Mud(mean=0.67, spread=0.4, sigma=1, threshold=0.65),
)
