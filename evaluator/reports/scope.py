"""Sets of conditions (`Scope`), and the statistics that a report computes over them.

A report's means are taken over the paper's 80 corrupted conditions, or over a subset of them.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter, methodcaller

import numpy as np

from evaluator.metrics.robustness import WITH_MILD_NOISE, Scores
from manifests.conditions import (
    CLEAN,
    CORRUPTED,
    GROUP_OF,
    IMAGENET_C,
    SEVERITIES,
    Condition,
    at_severities,
)


@dataclass(frozen=True)
class Statistic:
    """A function that computes one number, such as a mean, from a model's per-condition scores.

    Call it on the scores to get the value, or on their jackknife replicates to get the value's
    replicates.

    Attributes:
        compute: The function itself.
        names: The conditions or attacks whose scores it needs.
        bounds: The range of possible values, to which the ends of its interval are clipped.
    """

    compute: Callable[[Scores], np.ndarray]
    names: tuple[str, ...]
    bounds: tuple[float, float] = (0, 100)

    def __call__(self, scores: Scores) -> np.ndarray:
        """Compute the statistic from a model's scores in each condition."""
        return self.compute(scores)

    def __sub__(self, other: "Statistic") -> "Statistic":
        names = tuple(dict.fromkeys(self.names + other.names))
        return Statistic(lambda scores: self(scores) - other(scores), names, (-np.inf, np.inf))


def score_of(name: str) -> Statistic:
    """Return a `Statistic` that gives the score of one named condition or attack."""
    return Statistic(methodcaller("get", name), (name,))


def mean_of(conditions: Sequence[Condition]) -> Statistic:
    """Return a `Statistic` that gives the mean score over these conditions."""
    return Statistic(methodcaller("mean", conditions), tuple(c.name for c in conditions))


CLEAN_SCORE = score_of(CLEAN.name)
MPC = mean_of(at_severities(IMAGENET_C))
MILD_NOISE_MEAN = Statistic(attrgetter("corrupted_noise3"), tuple(c.name for c in WITH_MILD_NOISE))


@dataclass(frozen=True)
class Scope:
    """A set of conditions that a report averages over, with the names of those averages.

    Every output format gives the same statistics for a subset as for all 80 conditions. A subset's
    statistics get different names, so that they are never mistaken for the full ones.
    """

    conditions: tuple[Condition, ...]

    @classmethod
    def shared_by(cls, results: Iterable[Container[str]]) -> "Scope":
        """Return the scope of the paper's corrupted conditions that all the results have.

        Each result is given as a collection of condition names. If the results have no corrupted
        condition in common, the scope is all 80.
        """
        shared = CORRUPTED
        for names in results:
            shared = tuple(condition for condition in shared if condition.name in names)
        return cls(shared or CORRUPTED)

    @property
    def is_full(self) -> bool:
        """Whether the scope is exactly the paper's 80 corrupted conditions."""
        return self.conditions == CORRUPTED

    @property
    def corruptions(self) -> list[str]:
        """The names of the corruptions that occur in the scope's conditions."""
        return list(dict.fromkeys(condition.corruption for condition in self.conditions))

    @property
    def groups(self) -> list[str]:
        """The corruption groups, such as `blur`, that occur in the scope's conditions."""
        return list(dict.fromkeys(GROUP_OF[name] for name in self.corruptions if name in GROUP_OF))

    @property
    def severities(self) -> list[int]:
        """The severities that occur in the scope's conditions, in ascending order."""
        return sorted({condition.severity for condition in self.conditions})

    @property
    def common_severities(self) -> list[int]:
        """The severities at which the scope includes every one of its corruptions."""
        counts = Counter(condition.severity for condition in self.conditions)
        return sorted(level for level, count in counts.items() if count == len(self.corruptions))

    @property
    def has_every_severity(self) -> bool:
        """Whether the scope includes each of its corruptions at all five severities."""
        return self.common_severities == list(SEVERITIES)

    def of_corruption(self, corruption: str) -> tuple[Condition, ...]:
        """Return the scope's conditions for one corruption.

        For a corruption outside the scope, such as an extra one, return its conditions at the
        scope's severities.
        """
        own = tuple(c for c in self.conditions if c.corruption == corruption)
        return own or at_severities([corruption], self.severities)

    @property
    def name(self) -> str:
        """The scope's name in CSV output: `corrupted` for all 80 conditions, or else `subset`."""
        return "corrupted" if self.is_full else "subset"

    @property
    def mean_key(self) -> str:
        """The key under which JSON and CSV output give the mean over the scope."""
        return "corrupted" if self.is_full else "subset_mean"

    def key(self, statistic: str) -> str:
        """Return a statistic's key in JSON and CSV, prefixed with `subset_` if this is a subset."""
        return statistic if self.is_full else f"subset_{statistic}"

    @cached_property
    def mean(self) -> Statistic:
        """The mean score over the scope's conditions. Over all 80, this is mIoU_c."""
        return mean_of(self.conditions)

    @property
    def retention(self) -> Statistic:
        """The mean score over the scope's conditions, as a percentage of the clean score."""
        return self._against_clean(lambda scores: scores.retention)

    def of_group(self, group: str) -> Statistic:
        """Return a `Statistic` for the mean over the scope's corruptions in a group, like blur."""
        names = tuple(c.name for c in self.conditions if GROUP_OF.get(c.corruption) == group)
        return Statistic(lambda scores: scores.over(self.conditions).of_group(group), names)

    def errors(self, baseline: Scores) -> dict[str, Statistic]:
        """Return the statistics for mCE and relative mCE against a baseline, by their JSON keys."""
        return {
            "mce": self._against_clean(lambda scores: scores.mce(baseline)),
            "relative_mce": self._against_clean(lambda scores: scores.relative_mce(baseline)),
        }

    def _against_clean(self, compute: Callable[[Scores], np.ndarray]) -> Statistic:
        names = CLEAN.name, *self.mean.names
        return Statistic(lambda scores: compute(scores.over(self.conditions)), names, (0, np.inf))

    def mean_title(self, metric_title: str, *, is_limited: bool) -> str:
        """Return the column heading for the mean over the scope.

        The heading is a name such as mIoU_c only for all 80 conditions without `--limit`. A sampled
        estimate also gets that name.
        """
        if not self.is_full:
            return "Mean"
        return f"Mean {metric_title}" if is_limited else f"{metric_title}_c"

    @property
    def statistics(self) -> dict[str, Statistic]:
        """The statistics that JSON output gives with an interval, by their keys."""
        return {
            "clean": CLEAN_SCORE,
            self.mean_key: self.mean,
            self.key("retention"): self.retention,
            **{self.key(group): self.of_group(group) for group in self.groups},
        }

    @property
    def count_text(self) -> str:
        """The scope's size as a phrase, such as `16 corrupted conditions`."""
        count = len(self.conditions)
        return "one corrupted condition" if count == 1 else f"{count} corrupted conditions"

    def notes(self, metric: str) -> list[str]:
        """Return a table note that lists the conditions of a subset, or no note for all 80."""
        if self.is_full:
            return []
        by_levels: dict[str, list[str]] = {}
        for name in self.corruptions:
            levels = severities_text(c.severity for c in self.of_corruption(name))
            by_levels.setdefault(levels, []).append(name)
        if list(by_levels.values()) == [FULL.corruptions]:
            listed = f"every corruption at {severities_text(self.severities)}"
        else:
            listed = "; ".join(f"{', '.join(n)} at {levels}" for levels, n in by_levels.items())
        return [
            f"The subset's mean is over {self.count_text}: {listed}. "
            f"It is not {metric}_c, which needs all 80."
        ]


FULL = Scope(CORRUPTED)


def severities_text(severities: Iterable[int]) -> str:
    """Return a phrase that lists severities, such as `severity 3` or `severities 1, 3, 5`."""
    levels = sorted(set(severities))
    return f"severit{'y' if len(levels) == 1 else 'ies'} {', '.join(map(str, levels))}"
