"""Chooses the (image, condition) pairs of a sampled run.

A sample of size K tests every image clean and in K of the 80 corrupted conditions. Each image gets
one condition in each of 80 rounds, in an order of its own, and the sample is the first K rounds.

The order depends only on the image ids, so every model is tested on the same pairs. It must never
change, because stored results depend on it. `examples/predict_benchmark.py` has a copy of it.
"""

import functools
from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np

from manifests.conditions import CORRUPTED, CORRUPTIONS, GROUPS, Condition, parse_condition
from manifests.support.errors import InputError
from manifests.support.hashes import sha256

FULL_SAMPLE = len(CORRUPTED)  # the sample size K that includes every corrupted condition
# The corrupted conditions, ordered so that any 4 consecutive ones cover the 4 corruption groups,
# any 5 cover the 5 severities, and any 16 cover the 16 corruptions.
CYCLE = tuple(
    Condition(list(GROUPS.values())[place % 4][place // 4 % 4], 1 + 2 * place % 5)
    for place in range(FULL_SAMPLE)
)

Samples = Mapping[str, int]  # the sample size K of each condition that lacks some images


def checked_sample(sample: int | None) -> int:
    """Validate a sample size K and return it. None means no sampling, and gives 80."""
    if sample is None:
        return FULL_SAMPLE
    if (
        isinstance(sample, bool)
        or not isinstance(sample, Integral)
        or not 1 <= sample <= FULL_SAMPLE
    ):
        raise InputError(f"sample must be a whole number from 1 to {FULL_SAMPLE}, not {sample!r}.")
    return int(sample)


def hash_order(ids: Sequence[str]) -> np.ndarray:
    """Return the indices that sort the image ids by their SHA-256, as a reproducible shuffle."""
    return np.argsort([sha256(image_id.encode()) for image_id in ids])


class SamplingSchedule:
    """Assigns conditions to images for a sampled run."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.images = len(ids)
        self.order = hash_order(ids)

    def rounds(self, name: str) -> np.ndarray:
        """Return, for each image, the round (0 to 79) in which it is assigned the named condition.

        A sample of size K includes the rounds below K. The clean condition and attacks are in round
        0, so every sample includes them. An extra corruption uses the rounds of the first of the 16
        standard corruptions, at the same severity.
        """
        condition = parse_condition(name)
        if condition is None or not condition.severity:
            return np.zeros(self.images, np.uint8)
        if condition.corruption not in CORRUPTIONS:
            condition = Condition(CORRUPTIONS[0], condition.severity)
        return self._rounds[CYCLE.index(condition)]

    def rows(self, name: str, sample: int) -> np.ndarray:
        """Return the indices of the images that get the named condition at this sample size."""
        return np.flatnonzero(self.rounds(name) < sample)

    def incomplete(self, by_name: Samples) -> dict[str, int]:
        """Return the conditions, with their sample sizes, whose sample leaves out some images."""
        return {name: k for name, k in by_name.items() if self.rounds(name).max() >= k}

    @functools.cached_property
    def _rounds(self) -> np.ndarray:
        """The round in which each image gets each condition, as uint8 (`CYCLE` index, image).

        The images are taken in hash order, in groups of 80. A group's images start at the 80
        positions of the cycle, and advance by one position in each round. If n images are left
        over, they advance by n positions, and by one more whenever they would return to their
        start. So at every K, the numbers of images in any two conditions differ by at most one.
        """
        left_over = self.images % FULL_SAMPLE
        ranks = np.arange(self.images)
        steps = np.where(ranks < self.images - left_over, 1, left_over)
        rounds = np.empty((FULL_SAMPLE, self.images), np.uint8)
        for round_number in range(FULL_SAMPLE):
            laps = round_number * np.gcd(steps, FULL_SAMPLE) // FULL_SAMPLE
            rounds[(ranks + round_number * steps + laps) % FULL_SAMPLE, self.order] = round_number
        return rounds


@functools.lru_cache(maxsize=2)
def sampling_schedule(ids: tuple[str, ...]) -> SamplingSchedule:
    """Return the sampling schedule for these image ids, cached between calls."""
    return SamplingSchedule(ids)
