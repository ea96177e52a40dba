"""Counter-based random numbers: word n of a stream depends only on the stream's key and on n."""

import functools
import hashlib
from statistics import NormalDist

import numpy as np

from manifests.support.jit import kernel

NORMAL_BITS = 12  # standard normal values are stored as round(z · 2¹²)
LEVELS = 1 << 16  # of one uniform value


class Stream:
    """SplitMix64, keyed by the first 8 bytes of SHA-256 over the parts, one to a line."""

    def __init__(self, *parts: object) -> None:
        digest = hashlib.sha256("\n".join(map(str, parts)).encode()).digest()
        self.key = np.uint64(int.from_bytes(digest[:8], "little"))
        self.position = 0

    def words(self, count: int) -> np.ndarray:
        """The next `count` 64-bit words."""
        words = _splitmix(self.key, self.position, count)
        self.position += count
        return words

    def below(self, limit: int) -> int:
        """An integer from 0 to `limit` − 1."""
        return int(self.words(1)[0]) * limit >> 64

    def uniforms(self, count: int) -> np.ndarray:
        """uint16 values, four from each word, lowest bits first."""
        return self.words((count + 3) // 4).view(np.uint16)[:count]

    def normals(self, height: int, width: int) -> np.ndarray:
        """Standard normal values, scaled by 2¹², as int16 (height, width)."""
        return look_up(normal_quantiles(), self.uniforms(height * width)).reshape(height, width)


@functools.cache
def normal_quantiles() -> np.ndarray:
    """The normal distribution at the middle of each of 65,536 equally likely steps (to ±4.3σ)."""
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
    values = np.empty(indices.size, table.dtype)
    for index in range(indices.size):
        values[index] = table[indices[index]]
    return values
