"""`Plan`, the set of (image, condition) pairs that a run or a scoring has to count."""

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
    """A set of (image, condition) pairs, stored as a boolean grid of conditions by images.

    `len(plan)` is the number of pairs in the set.
    """

    conditions: list[str]  # names of conditions; an attack is treated as a condition
    rows: np.ndarray  # the images, as ascending indices into the benchmark's ids
    pairs: np.ndarray  # bool (condition, image): true for the pairs in the set

    @classmethod
    def whole(cls, conditions: Iterable[str], rows: Iterable[int]) -> "Plan":
        """Return the plan that pairs every given image with every given condition."""
        names = list(conditions)
        places = np.array(list(rows), int)
        return cls(names, places, np.ones((len(names), len(places)), bool))

    @classmethod
    def of_rounds(cls, schedule: SamplingSchedule, rounds: Mapping[str, range]) -> "Plan":
        """Return the (image, condition) pairs that a sampling schedule assigns in some rounds.

        `rounds` maps each condition's name to a range of rounds. A condition that gets no image in
        its range is left out of the plan.
        """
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
        """Yield the index of each planned image, with the names of its planned conditions."""
        for row, chosen in zip(self.rows.tolist(), self.pairs.T, strict=True):
            if chosen.any():
                yield row, [self.conditions[place] for place in np.flatnonzero(chosen)]

    def rows_of(self, condition: str) -> np.ndarray:
        """Return the benchmark indices of the images that are planned for one condition."""
        return self.rows[self.pairs[self.conditions.index(condition)]]

    def holds(self, other: "Plan") -> bool:
        """Return whether this plan contains every (image, condition) pair of `other`."""
        conditions, images = np.nonzero(other.pairs)
        places = {name: place for place, name in enumerate(self.conditions)}
        own_places = np.array([places.get(name, -1) for name in other.conditions], int)[conditions]
        rows = other.rows[images]
        is_in_grid = (own_places >= 0).all() and np.isin(rows, self.rows).all()
        return bool(is_in_grid and self.pairs[own_places, np.searchsorted(self.rows, rows)].all())

    def only(self, conditions: Collection[str]) -> "Plan":
        """Return a plan with the same grid that keeps only the pairs of the given conditions."""
        is_kept = np.array([name in conditions for name in self.conditions], bool)
        return Plan(self.conditions, self.rows, self.pairs & is_kept[:, None])

    def share(self, number: int, shares: int, block_size: int) -> "Plan":
        """Return the part of the plan that worker `number` gets, out of `shares` workers.

        Blocks of `block_size` consecutive images are assigned to the workers round-robin.
        """
        is_own = np.arange(len(self.rows)) // block_size % shares == number
        return Plan(self.conditions, self.rows[is_own], self.pairs[:, is_own])

    def blocks(self, size: int) -> Iterator["Plan"]:
        """Split the plan into smaller plans of up to `size` consecutive images each.

        Each one lists only the conditions that its images need. Empty ones are skipped.
        """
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
    """Return the names of the benchmark's conditions for the chosen corruptions and severities.

    The clean condition is always included, and None selects everything. Raises `InputError` if the
    benchmark has no images for one of the named corruptions or severities.
    """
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
