"""What a report's means are taken over: the paper's 80 conditions, or a subset of them."""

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
    """A number that follows from the scores of some conditions, such as their mean.

    Call it on a model's scores, or on their jackknife replicates.

    Attributes:
        names: The conditions or attacks whose scores it needs.
        bounds: The range in which it must lie, and so must the ends of its interval.
    """

    compute: Callable[[Scores], np.ndarray]
    names: tuple[str, ...]
    bounds: tuple[float, float] = (0, 100)

    def __call__(self, scores: Scores) -> np.ndarray:
        return self.compute(scores)

    def __sub__(self, other: "Statistic") -> "Statistic":
        names = tuple(dict.fromkeys(self.names + other.names))
        return Statistic(lambda scores: self(scores) - other(scores), names, (-np.inf, np.inf))


def score_of(name: str) -> Statistic:
    """Return the statistic that is the score of one condition or attack."""
    return Statistic(methodcaller("get", name), (name,))


def mean_of(conditions: Sequence[Condition]) -> Statistic:
    """Return the statistic that is the mean of these conditions' scores."""
    return Statistic(methodcaller("mean", conditions), tuple(c.name for c in conditions))


CLEAN_SCORE = score_of(CLEAN.name)
MPC = mean_of(at_severities(IMAGENET_C))
MILD_NOISE_MEAN = Statistic(attrgetter("corrupted_noise3"), tuple(c.name for c in WITH_MILD_NOISE))


@dataclass(frozen=True)
class Scope:
    """Some conditions, and the names of the means over them.

    Every output has the same means for a subset as for all 80, but under other names, so that one
    is never taken for the other.
    """

    conditions: tuple[Condition, ...]

    @classmethod
    def shared_by(cls, results: Iterable[Container[str]]) -> "Scope":
        """The conditions that all of these have by name or, if there is none, the 80."""
        shared = CORRUPTED
        for names in results:
            shared = tuple(condition for condition in shared if condition.name in names)
        return cls(shared or CORRUPTED)

    @property
    def is_full(self) -> bool:
        return self.conditions == CORRUPTED

    @property
    def corruptions(self) -> list[str]:
        return list(dict.fromkeys(condition.corruption for condition in self.conditions))

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(GROUP_OF[name] for name in self.corruptions if name in GROUP_OF))

    @property
    def severities(self) -> list[int]:
        return sorted({condition.severity for condition in self.conditions})

    @property
    def common_severities(self) -> list[int]:
        """Those at which it has each of its corruptions."""
        counts = Counter(condition.severity for condition in self.conditions)
        return sorted(level for level, count in counts.items() if count == len(self.corruptions))

    @property
    def has_every_severity(self) -> bool:
        """Whether each of its corruptions is here at all five."""
        return self.common_severities == list(SEVERITIES)

    def of_corruption(self, corruption: str) -> tuple[Condition, ...]:
        """Its conditions here. Another corruption, such as an extra, is at the same severities."""
        own = tuple(c for c in self.conditions if c.corruption == corruption)
        return own or at_severities([corruption], self.severities)

    @property
    def name(self) -> str:
        return "corrupted" if self.is_full else "subset"

    @property
    def mean_key(self) -> str:
        """The mean's name in JSON and CSV."""
        return "corrupted" if self.is_full else "subset_mean"

    def key(self, statistic: str) -> str:
        """Another statistic's name there."""
        return statistic if self.is_full else f"subset_{statistic}"

    @cached_property
    def mean(self) -> Statistic:
        """The mean of its conditions. Over all 80, this is mIoU_c."""
        return mean_of(self.conditions)

    @property
    def retention(self) -> Statistic:
        """That mean as a percentage of the clean score."""
        return self._against_clean(lambda scores: scores.retention)

    def of_group(self, group: str) -> Statistic:
        names = tuple(c.name for c in self.conditions if GROUP_OF.get(c.corruption) == group)
        return Statistic(lambda scores: scores.over(self.conditions).of_group(group), names)

    def errors(self, baseline: Scores) -> dict[str, Statistic]:
        """Return mCE and relative mCE against a baseline, by their keys."""
        return {
            "mce": self._against_clean(lambda scores: scores.mce(baseline)),
            "relative_mce": self._against_clean(lambda scores: scores.relative_mce(baseline)),
        }

    def _against_clean(self, compute: Callable[[Scores], np.ndarray]) -> Statistic:
        names = CLEAN.name, *self.mean.names
        return Statistic(lambda scores: compute(scores.over(self.conditions)), names, (0, np.inf))

    def mean_title(self, metric_title: str, *, is_limited: bool) -> str:
        """Name the mean. Only all 80 conditions with no --limit give mIoU_c, or its estimate."""
        if not self.is_full:
            return "Mean"
        return f"Mean {metric_title}" if is_limited else f"{metric_title}_c"

    @property
    def statistics(self) -> dict[str, Statistic]:
        """Those that are given with an interval, by their keys."""
        return {
            "clean": CLEAN_SCORE,
            self.mean_key: self.mean,
            self.key("retention"): self.retention,
            **{self.key(group): self.of_group(group) for group in self.groups},
        }

    @property
    def count_text(self) -> str:
        count = len(self.conditions)
        return "one corrupted condition" if count == 1 else f"{count} corrupted conditions"

    def notes(self, metric: str) -> list[str]:
        """What a subset is, for under a table."""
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
    levels = sorted(set(severities))
    return f"severit{'y' if len(levels) == 1 else 'ies'} {', '.join(map(str, levels))}"
