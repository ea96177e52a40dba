"""One metric's scores by condition, and their means."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evaluator.metrics.segmentation import percent
from manifests.conditions import (
    CLEAN,
    CONDITIONS,
    CORRUPTED,
    CORRUPTIONS,
    GROUPS,
    IMAGENET_C,
    Condition,
    at_severities,
)

WITH_MILD_NOISE = [c for c in CORRUPTED if c.corruption not in GROUPS["noise"] or c.severity <= 3]
LEAST_LOSS = 1.0  # points; relative mCE divides by the baseline's loss to each corruption


@dataclass(frozen=True)
class Scores:
    """A score for each condition or attack that was run: `scores["fog_3"]`.

    A mean that needs another condition is NaN. Each score may be an array, such as the jackknife's
    replicates or the classes, whose axes pass through every mean.

    Attributes:
        by_name: The scores, by the name of their condition or attack.
        conditions: The corrupted conditions that the means are over: the paper's 80, or those given
            to `over`.
    """

    by_name: Mapping[str, np.ndarray]
    conditions: Sequence[Condition] = CORRUPTED

    def __getitem__(self, condition: str | Condition) -> np.ndarray:
        return self.by_name[str(condition)]

    def __contains__(self, condition: object) -> bool:
        return str(condition) in self.by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def get(self, condition: str | Condition) -> np.ndarray:
        """Its score, or NaN if it was not run."""
        return self[condition] if condition in self else np.nan * self[next(iter(self))]

    def over(self, conditions: Sequence[Condition]) -> "Scores":
        """The same scores, with their means taken over other conditions than the paper's 80."""
        return replace(self, conditions=conditions)

    def without(self, names: Collection[str]) -> "Scores":
        """With NaN for these conditions, and so for every mean that needs one."""
        return replace(self, by_name={**self.by_name, **{n: np.nan * self.get(n) for n in names}})

    def of(self, conditions: Iterable[Condition]) -> np.ndarray:
        """These conditions' scores, on the last axis."""
        return np.stack([self.get(condition) for condition in conditions], -1)

    def mean(self, conditions: Sequence[Condition]) -> np.ndarray:
        return self.of(conditions).mean(-1) if conditions else np.nan * self.clean

    def by_severity(self, corruption: str) -> np.ndarray:
        return self.of(at_severities([corruption]))

    def of_corruption(self, corruption: str) -> np.ndarray:
        return self.mean([c for c in self.conditions if c.corruption == corruption])

    def of_group(self, group: str) -> np.ndarray:
        """The mean of its corruptions' means."""
        members = [name for name in self.corruptions if name in GROUPS[group]] or GROUPS[group]
        return self._of_corruptions(members).mean(-1)

    @property
    def corruptions(self) -> list[str]:
        return list(dict.fromkeys(condition.corruption for condition in self.conditions))

    @property
    def clean(self) -> np.ndarray:
        return self.get(CLEAN)

    @property
    def values(self) -> np.ndarray:
        """In the paper's 81 conditions."""
        return self.of(CONDITIONS)

    @property
    def cells(self) -> np.ndarray:
        """(corruption, severity), for the paper's 16."""
        return np.stack([self.by_severity(name) for name in CORRUPTIONS], -2)

    @property
    def by_corruption(self) -> np.ndarray:
        return self._of_corruptions(self.corruptions)

    @property
    def corrupted(self) -> np.ndarray:
        """The plain mean of the conditions. Of the 80, it is the paper's mIoU_c or F1_c."""
        return self.mean(self.conditions)

    @property
    def corrupted_noise3(self) -> np.ndarray:
        """The rule for VOC and Cityscapes: each noise is averaged over severities 1 to 3 only."""
        return self.over(WITH_MILD_NOISE).by_corruption.mean(-1)

    @property
    def mpc(self) -> np.ndarray:
        """ImageNet-C's mean over its 15 corruptions."""
        return self.mean(at_severities(IMAGENET_C))

    @property
    def retention(self) -> np.ndarray:
        return percent(self.corrupted, self.clean)

    def mce(self, baseline: "Scores") -> np.ndarray:
        """The mean over corruptions of the error, 100 − score, as a share of the baseline's."""
        theirs = baseline.over(self.conditions)
        return percent(100 - self.by_corruption, 100 - theirs.by_corruption).mean(-1)

    def relative_mce(self, baseline: "Scores") -> np.ndarray:
        """As `mce`, for the error that each corruption adds to the clean one.

        It is NaN where the baseline loses almost nothing to one of them.
        """
        ours, theirs = (
            scores.clean[..., None] - scores.by_corruption
            for scores in (self, baseline.over(self.conditions))
        )
        return percent(ours, np.where(theirs >= LEAST_LOSS, theirs, 0)).mean(-1)

    def _of_corruptions(self, corruptions: Iterable[str]) -> np.ndarray:
        return np.stack([self.of_corruption(name) for name in corruptions], -1)


def mean_scores(runs: Sequence[Scores]) -> Scores:
    """Each condition's mean over several runs."""
    if len(runs) == 1:
        return runs[0]
    return Scores({name: np.mean([run[name] for run in runs], 0) for name in runs[0]})
