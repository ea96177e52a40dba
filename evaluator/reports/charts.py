"""The data and axes of the HTML charts. The templates draw the charts without JavaScript."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from evaluator.metrics.jackknife import Estimate
from evaluator.reports.entry import Entry
from evaluator.reports.scope import CLEAN_SCORE, Statistic, mean_of
from manifests.conditions import SEVERITIES, at_severities

Curve = list[tuple[int, float]]  # (severity, score) points; severity 0 is the clean images


class Axis(NamedTuple):
    """A chart axis, given by its evenly spaced ticks at round numbers."""

    ticks: list[float]

    @classmethod
    def around(cls, scores: Any, steps: int = 4) -> "Axis":
        """Return an axis that covers these scores in about `steps` tick intervals, ignoring NaN."""
        known = np.ravel(scores)[~np.isnan(np.ravel(scores))]
        low, high = (known.min(), known.max()) if known.size else (0, 100)
        step = next(step for step in (0.5, 1, 2, 5, 10, 20, 25) if high - low <= steps * step)
        first = math.floor(low / step)
        return cls([step * k for k in range(first, max(math.ceil(high / step), first + 1) + 1)])

    def share(self, score: float) -> float:
        """Return a score's position along the axis, as a fraction from 0 to 1."""
        return round((score - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 4)


class DotChart(NamedTuple):
    """A dot plot with one shared axis. `rows` maps each row's title to every model's estimate."""

    rows: dict[str, list[Estimate]]
    axis: Axis


class CurveChart(NamedTuple):
    """Small charts of score against severity, which share one score axis.

    `panels` maps each chart's title to every model's curve.
    """

    panels: dict[str, list[Curve]]
    axis: Axis


def dot_chart(entries: Sequence[Entry], statistics: Mapping[str, Statistic]) -> DotChart:
    """Return a dot plot with a row for each statistic, and a dot for each model.

    The axis is wide enough to include the first model's confidence intervals.
    """
    rows = {title: [entry.estimate(of) for entry in entries] for title, of in statistics.items()}
    shown = [[*row[0], *(estimate.value for estimate in row)] for row in rows.values()]
    return DotChart(rows, Axis.around(shown, steps=6))


def curve_chart(entries: Sequence[Entry], corruptions: Mapping[str, Sequence[str]]) -> CurveChart:
    """Return a chart of mean score against severity for each titled list of corruptions.

    A chart is left out if no model has a corrupted score in it.
    """
    every = {title: [_curve(e, names) for e in entries] for title, names in corruptions.items()}
    panels = {
        title: curves
        for title, curves in every.items()
        if any(severity for curve in curves for severity, _ in curve)
    }
    scores = [score for curves in panels.values() for curve in curves for _, score in curve]
    return CurveChart(panels, Axis.around(scores))


def _curve(entry: Entry, corruptions: Sequence[str]) -> Curve:
    means = {0: CLEAN_SCORE} | {n: mean_of(at_severities(corruptions, [n])) for n in SEVERITIES}
    scores = ((severity, float(of(entry.scores))) for severity, of in means.items())
    return [(severity, score) for severity, score in scores if not math.isnan(score)]
