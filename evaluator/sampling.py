"""A sample: every image clean, and in K of the 80 conditions.

Each image takes the 80 in an order of its own, and a sample of K holds its first K turns. The order
depends on the ids alone, so every model gets the same pairs. Stored results rest on it: it never
changes. `examples/predict_benchmark.py` has a copy.
"""

import functools
from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np

from manifests.conditions import CORRUPTED, CORRUPTIONS, GROUPS, Condition, parse_condition
from manifests.support.errors import InputError
from manifests.support.hashes import sha256

WHOLE = len(CORRUPTED)  # the sample that leaves nothing out
# Any 4 neighbours are of 4 groups, any 5 of 5 severities, and any 16 of 16 corruptions.
CYCLE = tuple(
    Condition(list(GROUPS.values())[place % 4][place // 4 % 4], 1 + 2 * place % 5)
    for place in range(WHOLE)
)

Samples = Mapping[str, int]  # K by condition, for those that lack some images


def checked_sample(sample: int | None) -> int:
    """None is the whole."""
    if sample is None:
        return WHOLE
    if isinstance(sample, bool) or not isinstance(sample, Integral) or not 1 <= sample <= WHOLE:
        raise InputError(f"sample is a whole number from 1 to {WHOLE}, not {sample!r}.")
    return int(sample)


def hash_order(ids: Sequence[str]) -> np.ndarray:
    """The images' places among the ids, in the order of the ids' SHA-256."""
    return np.argsort([sha256(image_id.encode()) for image_id in ids])


class SamplingSchedule:
    """Assigns conditions to images for a sampled run."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.images = len(ids)
        self.order = hash_order(ids)

    def rounds(self, name: str) -> np.ndarray:
        """Each image's, from 0 to 79. Clean images and attacks are in every sample, at turn 0.

        An extra corruption goes with the first of the 16, at its severity.
        """
        condition = parse_condition(name)
        if condition is None or not condition.severity:
            return np.zeros(self.images, np.uint8)
        if condition.corruption not in CORRUPTIONS:
            condition = Condition(CORRUPTIONS[0], condition.severity)
        return self._rounds[CYCLE.index(condition)]

    def rows(self, name: str, sample: int) -> np.ndarray:
        """The images that a condition has in a sample, by their places among the ids."""
        return np.flatnonzero(self.rounds(name) < sample)

    def incomplete(self, by_name: Samples) -> dict[str, int]:
        """Those that leave an image out of their condition."""
        return {name: k for name, k in by_name.items() if self.rounds(name).max() >= k}

    @functools.cached_property
    def _rounds(self) -> np.ndarray:
        """(place in the cycle, image).

        Each 80 images start at the cycle's 80 places, and move on by one. Those left over move on
        by their number, and by one more after each lap that brings them back to where they began.
        So at every K the conditions have the same number of images, within one.
        """
        left_over = self.images % WHOLE
        ranks = np.arange(self.images)
        steps = np.where(ranks < self.images - left_over, 1, left_over)
        rounds = np.empty((WHOLE, self.images), np.uint8)
        for round_number in range(WHOLE):
            laps = round_number * np.gcd(steps, WHOLE) // WHOLE
            rounds[(ranks + round_number * steps + laps) % WHOLE, self.order] = round_number
        return rounds


@functools.lru_cache(maxsize=2)
def sampling_schedule(ids: tuple[str, ...]) -> SamplingSchedule:
    return SamplingSchedule(ids)
