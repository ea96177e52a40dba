"""One row of a report: a result, or several runs of one name."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from evaluator.metrics import bootstrap
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import Metric, sides_of_pairs
from evaluator.results.doubts import find_doubts
from evaluator.results.finishing import images_by_class
from evaluator.results.result import Result
from manifests.conditions import (
    CLEAN,
    CONDITIONS_BY_NAME,
    CORRUPTED,
    EXTRAS,
    IMAGENET_C,
    SEVERITIES,
    extras_among,
)

Statistic = Callable[[Scores], np.ndarray]
Estimate = tuple[float, bootstrap.Interval]


class Run:
    """What reports need of one result. It drops the counts of each image, which are large."""

    def __init__(
        self, result: Result, path: Path | None, metric: Metric, *, intervals: bool
    ) -> None:
        self.path = path
        self.description = result.description
        self.digests = result.digests
        self.provenance = result.provenance
        self.images = result.images
        self.complete = result.complete
        self.has_every_condition = not result.missing
        self.metric = replace(metric, has_background=result.description.dataset.background)
        self.doubts = find_doubts(result)
        self.images_by_class = images_by_class(result)
        self.attacks = list(result.attacks)
        self.conditions = list(result.counts)
        pairs = result.description.dataset.pairs
        every = result.counts | {attack.name: found for attack, found in result.attacks.items()}
        self.totals = {name: np.array(counts.totals) for name, counts in every.items()}
        self.sides = {name: sides_of_pairs(c.confusion, pairs) for name, c in every.items()}
        self.scores = self.scores_by(metric.name)
        self.resamples = _resamples(result, self.metric) if intervals else None

    def score(self, name: str, metric: str | None = None) -> float:
        """In one condition or under one attack; NaN if it has none such."""
        chosen = self.metric.named(metric) if metric else self.metric
        return float(chosen(*self.totals[name])) if name in self.totals else np.nan

    def scores_by(self, metric: str) -> Scores:
        missing = np.full((3, len(self.images_by_class)), np.nan)
        totals = np.stack([self.totals.get(name, missing) for name in CONDITIONS_BY_NAME], 1)
        return Scores(
            np.where(np.isnan(totals[0, :, 0]), np.nan, self.metric.named(metric)(*totals))
        )

    def by_severity(self, corruption: str) -> np.ndarray:
        """Of one of the 16, or of an extra."""
        return np.array([self.score(f"{corruption}_{severity}") for severity in SEVERITIES])

    @property
    def extras(self) -> list[str]:
        return extras_among(self.conditions)

    @property
    def mpc(self) -> float:
        """ImageNet-C's mean over its 15 corruptions."""
        has_all = set(EXTRAS) <= set(self.extras)
        return (
            float(np.mean([self.by_severity(name) for name in IMAGENET_C])) if has_all else np.nan
        )

    @property
    def class_scores(self) -> np.ndarray:
        """(2, class): each IoU when clean, and its mean over the 80 conditions."""
        missing = np.full(len(self.images_by_class), np.nan)
        zeroed = Metric()
        ious = {name: zeroed.class_iou(*totals) for name, totals in self.totals.items()}
        corrupted = np.mean([ious.get(condition.name, missing) for condition in CORRUPTED], axis=0)
        is_left_out = [self.metric.skips_absent and not n for n in self.images_by_class.values()]
        return np.where(is_left_out, np.nan, [ious.get(CLEAN.name, missing), corrupted])


def _resamples(result: Result, metric: Metric) -> Scores:
    values = np.full((bootstrap.RESAMPLES, len(CONDITIONS_BY_NAME)), np.nan)
    names = {n: column for column, n in enumerate(CONDITIONS_BY_NAME) if n in result.counts}
    if names:
        values[:, list(names.values())] = bootstrap.resampled(
            [result.counts[n] for n in names], metric
        )
    return Scores(values)


class Entry:
    """Its scores, and their resamples, are the means of its runs'."""

    def __init__(self, label: str, runs: Sequence[Run], test_settings: str) -> None:
        self.label = label
        self.runs = runs
        self.first = runs[0]
        self.test_settings = test_settings
        self.scores = Scores(np.mean([run.scores.values for run in runs], axis=0))

    @cached_property
    def resamples(self) -> Scores:
        drawn = [run.resamples.values for run in self.runs if run.resamples]
        assert len(drawn) == len(self.runs), "the runs were read with intervals"
        return Scores(drawn[0] if len(drawn) == 1 else np.mean(drawn, axis=0))

    def estimate(self, of: Statistic, over: "Entry | None" = None) -> Estimate:
        """A statistic with its interval; with `over`, its paired difference from that entry's."""
        value, spread = of(self.scores), of(self.resamples)
        if over is not None:
            value, spread = value - of(over.scores), spread - of(over.resamples)
        return float(value), bootstrap.interval(spread)

    def mean(self, of: Callable[[Run], np.ndarray]) -> np.ndarray:
        return np.mean([of(run) for run in self.runs], axis=0)

    @property
    def doubts(self) -> list[str]:
        return list(dict.fromkeys(doubt.text for run in self.runs for doubt in run.doubts))

    @property
    def is_barred(self) -> bool:
        return any(doubt.bars_ranking for run in self.runs for doubt in run.doubts)

    @property
    def ranks_apart(self) -> bool:
        return any(run.provenance.declared.trained_on_test_corruptions for run in self.runs)

    @property
    def ranked(self) -> bool:
        return self.first.complete and not self.ranks_apart and not self.is_barred

    @property
    def marks(self) -> list[str]:
        applies = {
            f"{len(self.runs)} runs": len(self.runs) > 1,
            "partial": not self.first.complete,
            "doubtful": bool(self.doubts),
            "unverified": not all(run.provenance.verified for run in self.runs),
            "trained on test corruptions": self.ranks_apart,
            "extra data": any(run.provenance.declared.uses_extra_data for run in self.runs),
        }
        return [mark for mark, is_so in applies.items() if is_so]
