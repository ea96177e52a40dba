"""Counter-based random numbers: the nth 64-bit word of a stream depends only on its key and n."""

import functools
import hashlib
from statistics import NormalDist

import numpy as np

from manifests.support.jit import kernel

NORMAL_BITS = 12  # standard normal values are stored as round(z · 2¹²)
LEVELS = 1 << 16  # the number of different values that a uniform 16-bit draw can have


class Stream:
    """A reproducible SplitMix64 random number generator, seeded by the constructor's arguments.

    The arguments are converted to strings and joined with newlines. The generator's key is the
    first 8 bytes of that text's SHA-256.
    """

    def __init__(self, *parts: object) -> None:
        digest = hashlib.sha256("\n".join(map(str, parts)).encode()).digest()
        self.key = np.uint64(int.from_bytes(digest[:8], "little"))
        self.position = 0

    def words(self, count: int) -> np.ndarray:
        """Draw the next `count` random 64-bit words, as a uint64 array."""
        words = _splitmix(self.key, self.position, count)
        self.position += count
        return words

    def below(self, limit: int) -> int:
        """Draw a random integer from 0 to `limit` − 1."""
        return int(self.words(1)[0]) * limit >> 64

    def uniforms(self, count: int) -> np.ndarray:
        """Draw `count` uniform uint16 values. Each 64-bit word gives four, lowest bits first."""
        return self.words((count + 3) // 4).view(np.uint16)[:count]

    def normals(self, height: int, width: int) -> np.ndarray:
        """Draw standard normal values, scaled by 2¹², as int16 (height, width)."""
        return look_up(normal_quantiles(), self.uniforms(height * width)).reshape(height, width)


@functools.cache
def normal_quantiles() -> np.ndarray:
    """Return the table that maps a uniform uint16 to a standard normal value, scaled by 2¹².

    Entry i is the normal quantile at (i + 0.5) / 65,536, as int16. The values reach about ±4.3σ.
    """
    quantile = NormalDist(sigma=1 << NORMAL_BITS).inv_cdf
    lower = np.array([round(quantile((step + 0.5) / LEVELS)) for step in range(LEVELS // 2)])
    return np.concatenate([lower, -lower[::-1]]).astype(np.int16)


@kernel
def _splitmix(key: np.uint64, start: int, count: int) -> np.ndarray:
    words = np.empty(count, np.uint64)
    for index in range(count):
        word = key + np.uint64(start + index + 1) * np.uint64(0x9E3779B97F4A7C15)
        word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        words[index] = word ^ (word >> np.uint64(31))
    return words


@kernel
def look_up(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `table[indices]` for one-dimensional arrays, without checking bounds."""
    values = np.empty(indices.size, table.dtype)
    for index in range(indices.size):
        values[index] = table[indices[index]]
    return values
