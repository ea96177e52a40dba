"""The four noise corruptions: Gaussian, speckle, impulse and shot noise.

Each draws one uniform 16-bit value per pixel and channel, and maps it to the noise's distribution.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.corruptions.kernels.stream import (
    LEVELS,
    NORMAL_BITS,
    Stream,
    look_up,
    normal_quantiles,
)
from manifests.support.jit import kernel

COLUMN_BITS = 6  # shot noise's alias tables have 64 columns, enough for counts of 0 to 60 photons
COLUMN_HEIGHT = LEVELS >> COLUMN_BITS


class _Noise(Corruption):
    """The base class of the noise corruptions, which all draw the same kind of random values."""

    def draw(self, stream: Stream, height: int, width: int) -> np.ndarray:
        """Draw a flat array of uniform uint16 values, one for each channel of each pixel."""
        return stream.uniforms(height * width * 3)


@dataclass(frozen=True)
class GaussianNoise(_Noise):
    """Additive Gaussian noise: each value x becomes clip(x + ⌊255·σ·z⌋), with z standard normal."""

    sigma: float

    @cached_property
    def table(self) -> np.ndarray:
        """Return the int16 noise ⌊255·σ·z⌋ for each of the 65,536 uniform random values."""
        scale = 255 * self.sigma / (1 << NORMAL_BITS)
        return np.floor(normal_quantiles().astype(np.float64) * scale).astype(np.int16)

    def apply(self, image: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """Return a copy of the image with Gaussian noise added."""
        return _add(image.reshape(-1), look_up(self.table, choices)).reshape(image.shape)


@kernel
def _add(values: np.ndarray, noise: np.ndarray) -> np.ndarray:
    result = np.empty_like(values)
    for i in range(values.size):
        result[i] = min(max(np.int16(values[i] + noise[i]), np.int16(0)), np.int16(255))
    return result


@dataclass(frozen=True)
class SpeckleNoise(_Noise):
    """Multiplicative noise: each value x becomes clip(⌊x·(1 + σ·z)⌋), with z standard normal.

    The gain 1 + σ·z is scaled by 2¹².
    """

    sigma: float

    @cached_property
    def table(self) -> np.ndarray:
        """Return the gain max(1 + σ·z, 0) for each of the 65,536 uniform random values.

        The gains are int16, scaled by 2¹².
        """
        gains = (1 << NORMAL_BITS) + normal_quantiles().astype(np.float64) * self.sigma
        return np.rint(gains).clip(0).astype(np.int16)

    def apply(self, image: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """Return a copy of the image with each channel value multiplied by a random gain."""
        return _multiply(image.reshape(-1), look_up(self.table, choices)).reshape(image.shape)


@kernel
def _multiply(values: np.ndarray, gains: np.ndarray) -> np.ndarray:
    result = np.empty_like(values)
    for i in range(values.size):
        result[i] = min(np.int32(np.int32(values[i] * gains[i]) >> NORMAL_BITS), np.int32(255))
    return result


@dataclass(frozen=True)
class ImpulseNoise(_Noise):
    """Salt-and-pepper noise, which replaces each channel value with probability `share`.

    A replaced value is equally likely to become 0 or 255.
    """

    share: float

    def apply(self, image: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """Return a copy of the image with randomly chosen channel values set to 0 or 255."""
        each = np.uint16(round(self.share * LEVELS / 2))
        return _salt_and_pepper(image.reshape(-1), choices, each).reshape(image.shape)


@kernel
def _salt_and_pepper(values: np.ndarray, uniforms: np.ndarray, each: np.uint16) -> np.ndarray:
    result = np.empty_like(values)
    both = np.uint16(2 * each)
    for i in range(values.size):
        value = values[i]
        uniform = uniforms[i]
        impulse = np.uint8(0) if uniform < each else np.uint8(255)
        result[i] = impulse if uniform < both else value
    return result


@dataclass(frozen=True)
class ShotNoise(_Noise):
    """Shot (Poisson) noise, which simulates a sensor that counts few photons.

    Each value x becomes ⌊255 · min(k / photons, 1)⌋, where k ~ Poisson(x / 255 · photons). The
    count k is sampled by Walker's alias method.
    """

    photons: int

    @cached_property
    def table(self) -> np.ndarray:
        """Return the alias tables for sampling the noisy output of each of the 256 input levels.

        The result is flat uint32, with 64 columns for each level. A column is packed as
        `threshold << 16 | alias output << 8 | own output`. A random value below the threshold
        selects the column's own output, and any other selects the alias.
        """
        values = [min(255, int(k / self.photons * 255)) for k in range(1 << COLUMN_BITS)]
        return np.array(
            [
                threshold << 16 | values[alias] << 8 | values[column]
                for level in range(256)
                for column, (threshold, alias) in enumerate(_alias_columns(self._masses(level)))
            ],
            np.uint32,
        )

    def _masses(self, level: int) -> list[int]:
        """Return the Poisson probability of each photon count for a pixel value from 0 to 255.

        The probabilities are in units of 1/65,536. The last one is for a white pixel, and includes
        every higher count.
        """
        mean = level / 255 * self.photons
        chance = math.exp(-mean)
        total = 0.0
        edges = [0]
        for count in range(1, self.photons + 1):
            total += chance
            chance *= mean / count
            edges.append(round(total * LEVELS))
        edges += [LEVELS] * ((1 << COLUMN_BITS) - self.photons)
        return np.diff(edges).tolist()

    def apply(self, image: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """Return a copy of the image with shot noise applied."""
        return _sample(image.reshape(-1), choices, self.table).reshape(image.shape)


def _alias_columns(masses: list[int]) -> list[tuple[int, int]]:
    """Build a Walker alias table from integer probabilities, modifying `masses` as it goes.

    Each outcome gets a column of equal height, given as (the outcome's own part of the column, the
    outcome that fills the rest).
    """
    columns = [(COLUMN_HEIGHT, outcome) for outcome in range(len(masses))]
    short = [outcome for outcome, mass in enumerate(masses) if mass < COLUMN_HEIGHT]
    tall = [outcome for outcome, mass in enumerate(masses) if mass >= COLUMN_HEIGHT]
    while short:
        outcome = short.pop()
        donor = tall[-1]
        columns[outcome] = (masses[outcome], donor)
        masses[donor] -= COLUMN_HEIGHT - masses[outcome]
        if masses[donor] < COLUMN_HEIGHT:
            short.append(tall.pop())
    return columns


@kernel
def _sample(values: np.ndarray, uniforms: np.ndarray, table: np.ndarray) -> np.ndarray:
    result = np.empty_like(values)
    for i in range(values.size):
        uniform = np.int64(uniforms[i])
        entry = np.int64(table[np.int64(values[i]) << COLUMN_BITS | uniform // COLUMN_HEIGHT])
        result[i] = entry >> 8 * (uniform % COLUMN_HEIGHT >= entry >> 16)
    return result


GAUSSIAN_SEVERITIES = tuple(GaussianNoise(sigma=s) for s in (0.08, 0.12, 0.18, 0.26, 0.38))
IMPULSE_SEVERITIES = tuple(ImpulseNoise(share=share) for share in (0.03, 0.06, 0.09, 0.17, 0.27))
SHOT_SEVERITIES = tuple(ShotNoise(photons=photons) for photons in (60, 25, 12, 5, 3))
SPECKLE_SEVERITIES = tuple(SpeckleNoise(sigma=sigma) for sigma in (0.15, 0.2, 0.35, 0.45, 0.6))
