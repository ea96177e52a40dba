"""What a report's means are taken over: the paper's 80 conditions, or a subset of them."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter, methodcaller

import numpy as np

from evaluator.metrics.robustness import Scores
from manifests.conditions import CORRUPTED, GROUP_OF, SEVERITIES, Condition, at_severities

Statistic = Callable[[Scores], np.ndarray]
CLEAN_SCORE: Statistic = attrgetter("clean")


@dataclass(frozen=True)
class Retention:
    """The mean of some conditions, as a share of the clean score. It alone may be above 100."""

    conditions: tuple[Condition, ...]

    def __call__(self, scores: Scores) -> np.ndarray:
        return scores.over(self.conditions).retention


def mean_of(conditions: Sequence[Condition]) -> Statistic:
    return methodcaller("mean", conditions)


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

    def mean(self, scores: Scores) -> np.ndarray:
        """Over all 80 conditions, this is mIoU_c."""
        return scores.mean(self.conditions)

    @property
    def retention(self) -> Statistic:
        return Retention(self.conditions)

    def of_group(self, group: str) -> Statistic:
        return lambda scores: scores.over(self.conditions).of_group(group)

    def errors(self, baseline: Scores) -> dict[str, Statistic]:
        return {
            "mce": lambda scores: scores.over(self.conditions).mce(baseline),
            "relative_mce": lambda scores: scores.over(self.conditions).relative_mce(baseline),
        }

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
