"""One metric's score in each condition, and the robustness summaries such as mIoU_c and mCE."""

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
# Relative mCE divides by the baseline's drop under each corruption, which must be this many points.
MIN_BASELINE_DROP = 1.0


@dataclass(frozen=True)
class Scores:
    """One metric's score in each condition or attack that was run, as in `scores["fog_3"]`.

    A mean is NaN if one of its conditions was not run. Each score may be an array, such as one
    value for each jackknife replicate or each class. Every mean keeps the axes of those arrays.

    Attributes:
        by_name: The scores, by the name of their condition or attack.
        conditions: The corrupted conditions that the means are taken over. They are the paper's 80,
            unless others were given to `over`.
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
        """Return the score of a condition or an attack, or NaN if it was not run."""
        return self[condition] if condition in self else np.nan * self[next(iter(self))]

    def over(self, conditions: Sequence[Condition]) -> "Scores":
        """Return the same scores, with their means taken over `conditions`, not the paper's 80."""
        return replace(self, conditions=conditions)

    def without(self, names: Collection[str]) -> "Scores":
        """Return a copy in which the named conditions, and any mean that includes one, are NaN."""
        return replace(self, by_name={**self.by_name, **{n: np.nan * self.get(n) for n in names}})

    def of(self, conditions: Iterable[Condition]) -> np.ndarray:
        """Return the scores of the given conditions, stacked on the last axis."""
        return np.stack([self.get(condition) for condition in conditions], -1)

    def mean(self, conditions: Sequence[Condition]) -> np.ndarray:
        """Return the mean score of the given conditions, or NaN if any is missing or none given."""
        return self.of(conditions).mean(-1) if conditions else np.nan * self.clean

    def by_severity(self, corruption: str) -> np.ndarray:
        """Return one corruption's scores at severities 1 to 5, on the last axis."""
        return self.of(at_severities([corruption]))

    def of_corruption(self, corruption: str) -> np.ndarray:
        """Return one corruption's mean score, over the severities that `self.conditions` has."""
        return self.mean([c for c in self.conditions if c.corruption == corruption])

    def of_group(self, group: str) -> np.ndarray:
        """Return the mean of the per-corruption means in one group, such as `blur` or `noise`."""
        members = [name for name in self.corruptions if name in GROUPS[group]] or GROUPS[group]
        return self._of_corruptions(members).mean(-1)

    @property
    def corruptions(self) -> list[str]:
        """The names of the corruptions that the means are taken over, in order."""
        return list(dict.fromkeys(condition.corruption for condition in self.conditions))

    @property
    def clean(self) -> np.ndarray:
        """The score on the clean images, or NaN if they were not run."""
        return self.get(CLEAN)

    @property
    def values(self) -> np.ndarray:
        """The scores in the paper's 81 conditions, on the last axis and with clean first."""
        return self.of(CONDITIONS)

    @property
    def cells(self) -> np.ndarray:
        """The scores of the paper's 16 corruptions, with shape (…, corruption, severity)."""
        return np.stack([self.by_severity(name) for name in CORRUPTIONS], -2)

    @property
    def by_corruption(self) -> np.ndarray:
        """Each corruption's mean score over its severities, on the last axis."""
        return self._of_corruptions(self.corruptions)

    @property
    def corrupted(self) -> np.ndarray:
        """The mean score of the corrupted conditions. Over all 80, it is mIoU_c or F1_c."""
        return self.mean(self.conditions)

    @property
    def corrupted_noise3(self) -> np.ndarray:
        """The mean over corruptions, with each noise averaged over severities 1 to 3 only.

        This is the convention for VOC and Cityscapes.
        """
        return self.over(WITH_MILD_NOISE).by_corruption.mean(-1)

    @property
    def mpc(self) -> np.ndarray:
        """The mean performance under corruption (mPC), over ImageNet-C's 15 corruptions."""
        return self.mean(at_severities(IMAGENET_C))

    @property
    def retention(self) -> np.ndarray:
        """The mean corrupted score as a percentage of the clean score."""
        return percent(self.corrupted, self.clean)

    def mce(self, baseline: "Scores") -> np.ndarray:
        """Return the mean corruption error (mCE) relative to a baseline model, in per cent.

        Each corruption's error, 100 − score, is divided by the baseline's error, and the ratios are
        averaged.
        """
        theirs = baseline.over(self.conditions)
        return percent(100 - self.by_corruption, 100 - theirs.by_corruption).mean(-1)

    def relative_mce(self, baseline: "Scores") -> np.ndarray:
        """Return the relative mCE: the mean of this model's drops as percentages of a baseline's.

        A drop is the clean score minus one corruption's score. The value is NaN if the baseline
        drops by less than `MIN_BASELINE_DROP` points under any corruption.
        """
        ours, theirs = (
            scores.clean[..., None] - scores.by_corruption
            for scores in (self, baseline.over(self.conditions))
        )
        return percent(ours, np.where(theirs >= MIN_BASELINE_DROP, theirs, 0)).mean(-1)

    def _of_corruptions(self, corruptions: Iterable[str]) -> np.ndarray:
        return np.stack([self.of_corruption(name) for name in corruptions], -1)


def mean_scores(runs: Sequence[Scores]) -> Scores:
    """Average each condition's score over several runs of one model."""
    if len(runs) == 1:
        return runs[0]
    return Scores({name: np.mean([run[name] for run in runs], 0) for name in runs[0]})
