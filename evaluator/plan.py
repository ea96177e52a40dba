"""The plan: which (image, condition) pairs are to be counted."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from evaluator.sampling import SamplingSchedule
from manifests.benchmark import Benchmark
from manifests.conditions import (
    CLEAN,
    EXTRAS,
    extras_among,
    listed_corruptions,
    listed_severities,
    select_conditions,
)
from manifests.support.errors import InputError, first_few


@dataclass(frozen=True, eq=False)
class Plan:
    """Some pairs of a grid of conditions by images. Its length is the number of those pairs."""

    conditions: list[str]  # by name; an attack counts as one
    rows: np.ndarray  # the images, by their places among the benchmark's ids, ascending
    pairs: np.ndarray  # bool (condition, image)

    @classmethod
    def whole(cls, conditions: Iterable[str], rows: Iterable[int]) -> "Plan":
        """Each of these images in each of these conditions."""
        names = list(conditions)
        places = np.array(list(rows), int)
        return cls(names, places, np.ones((len(names), len(places)), bool))

    @classmethod
    def of_rounds(cls, schedule: SamplingSchedule, rounds: Mapping[str, range]) -> "Plan":
        """In each condition, the images that take it at one of those turns, if there are any."""
        pairs = {
            name: (own.start <= schedule.rounds(name)) & (schedule.rounds(name) < own.stop)
            for name, own in rounds.items()
        }
        names = [name for name in pairs if pairs[name].any()]
        grid = np.array([pairs[name] for name in names], bool).reshape(len(names), schedule.images)
        return cls(names, np.arange(schedule.images), grid)

    def __len__(self) -> int:
        return int(np.count_nonzero(self.pairs))

    def by_image(self) -> Iterator[tuple[int, list[str]]]:
        """Each image that has a pair, with its conditions."""
        for row, chosen in zip(self.rows.tolist(), self.pairs.T, strict=True):
            if chosen.any():
                yield row, [self.conditions[place] for place in np.flatnonzero(chosen)]

    def rows_of(self, condition: str) -> np.ndarray:
        return self.rows[self.pairs[self.conditions.index(condition)]]

    def holds(self, other: "Plan") -> bool:
        """Whether all of that plan's pairs are among its own."""
        conditions, images = np.nonzero(other.pairs)
        places = {name: place for place, name in enumerate(self.conditions)}
        ours = np.array([places.get(name, -1) for name in other.conditions], int)[conditions]
        rows = other.rows[images]
        is_in_grid = (ours >= 0).all() and np.isin(rows, self.rows).all()
        return bool(is_in_grid and self.pairs[ours, np.searchsorted(self.rows, rows)].all())

    def only(self, conditions: Collection[str]) -> "Plan":
        """The same grid, with the pairs of these conditions alone."""
        is_kept = np.array([name in conditions for name in self.conditions], bool)
        return Plan(self.conditions, self.rows, self.pairs & is_kept[:, None])

    def share(self, number: int, shares: int, block_size: int) -> "Plan":
        """One of several shares, to which blocks of images are dealt in turn."""
        is_own = np.arange(len(self.rows)) // block_size % shares == number
        return Plan(self.conditions, self.rows[is_own], self.pairs[:, is_own])

    def blocks(self, size: int) -> Iterator["Plan"]:
        """Its pairs, for so many images at a time. Each block has only the conditions it needs."""
        for start in range(0, len(self.rows), size):
            pairs = self.pairs[:, start : start + size]
            if (needed := np.flatnonzero(pairs.any(1))).size:
                names = [self.conditions[place] for place in needed]
                yield Plan(names, self.rows[start : start + size], pairs[needed])


def chosen_conditions(
    benchmark: Benchmark,
    corruptions: str | Iterable[str] | None,
    severities: int | Iterable[int] | None,
) -> list[str]:
    """All that the benchmark has of the choice. It must have something of each one named."""
    corruptions = None if corruptions is None else listed_corruptions(corruptions)
    severities = None if severities is None else listed_severities(severities)
    built = benchmark.conditions
    extras = list(dict.fromkeys([*EXTRAS, *extras_among(map(str, built))]))
    chosen = [c for c in select_conditions(corruptions, severities, extras) if c in built]
    lacking = [name for name in corruptions or () if all(c.corruption != name for c in chosen)]
    lacking += [f"severity {s}" for s in severities or () if all(c.severity != s for c in chosen)]
    if lacking or CLEAN not in chosen:
        raise InputError(
            f"{benchmark.path} has no images of {first_few(lacking) or 'any condition'}. "
            "Run its build again, without --labels-only, to add them."
        )
    return [condition.name for condition in chosen]
