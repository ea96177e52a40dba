"""Summaries of one metric over the conditions."""

from dataclasses import dataclass

import numpy as np

from evaluator.metrics.segmentation import percent
from manifests.conditions import CORRUPTIONS, GROUPS, SEVERITIES

MILD_NOISE_SEVERITIES = 3
LEAST_LOSS = 1.0  # points; relative mCE divides by the baseline's loss to each corruption


@dataclass(frozen=True)
class Scores:
    """A metric in each of the 81 conditions, on the last axis.

    A missing condition is NaN, and so is every mean that needs it. Leading axes, such as the
    bootstrap's resamples, pass through.
    """

    values: np.ndarray

    @property
    def clean(self) -> np.ndarray:
        return self.values[..., 0]

    @property
    def cells(self) -> np.ndarray:
        """(corruption, severity)."""
        return self.values[..., 1:].reshape(*self.clean.shape, len(CORRUPTIONS), len(SEVERITIES))

    @property
    def by_corruption(self) -> np.ndarray:
        return self.cells.mean(-1)

    @property
    def by_group(self) -> np.ndarray:
        return self.by_corruption.reshape(*self.clean.shape, len(GROUPS), -1).mean(-1)

    def of_group(self, group: str) -> np.ndarray:
        return self.by_group[..., list(GROUPS).index(group)]

    @property
    def corrupted(self) -> np.ndarray:
        """The paper's mIoU_c or F1_c: the plain mean of the 80 conditions."""
        return self.values[..., 1:].mean(-1)

    @property
    def corrupted_noise3(self) -> np.ndarray:
        """The rule for VOC and Cityscapes: each noise is averaged over severities 1 to 3 only."""
        is_noise = np.isin(CORRUPTIONS, GROUPS["noise"])
        mild = self.cells[..., :MILD_NOISE_SEVERITIES].mean(-1)
        return np.where(is_noise, mild, self.by_corruption).mean(-1)

    @property
    def retention(self) -> np.ndarray:
        return percent(self.corrupted, self.clean)

    def mce(self, baseline: "Scores") -> np.ndarray:
        """The mean over corruptions of the error, 100 − score, as a share of the baseline's."""
        return percent(100 - self.by_corruption, 100 - baseline.by_corruption).mean(-1)

    def relative_mce(self, baseline: "Scores") -> np.ndarray:
        """As `mce`, for the error that each corruption adds to the clean one.

        It is NaN where the baseline loses almost nothing to one of them.
        """
        ours, theirs = (
            scores.clean[..., None] - scores.by_corruption for scores in (self, baseline)
        )
        return percent(ours, np.where(theirs >= LEAST_LOSS, theirs, 0)).mean(-1)
