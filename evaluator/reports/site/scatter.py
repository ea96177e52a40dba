"""The leaderboard's scatter plot of clean against corrupted scores, with each model named."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evaluator.reports.charts import Axis
from evaluator.reports.comparison import Comparison
from evaluator.reports.ranking import Standing, Status
from evaluator.reports.scope import CLEAN_SCORE, FULL, Scope

WIDTH = 260
LEAST_HEIGHT = 300
LINE_HEIGHT = 16


class Point(NamedTuple):
    """One model's point on the scatter plot, in SVG coordinates, where y increases downwards.

    `label_y` is the vertical position of the model's name.
    """

    standing: Standing
    x: float
    y: float
    label_y: float


class Scatter(NamedTuple):
    """The axes and points of the scatter plot, in a plotting area of `width` by `height`."""

    scope: Scope
    across: Axis
    up: Axis
    points: list[Point]
    height: int
    width: int = WIDTH


def scatter_of(comparison: Comparison) -> Scatter | None:
    """Lay out the scatter plot of clean against corrupted scores, with a point for each model.

    It shows the ranked models or, if there are none, the partial results. Return None if there are
    fewer than two points, or if the metric is stability.
    """
    standings = comparison.ranking.standings
    scope, plotted = FULL, [standing for standing in standings if standing.rank]
    if not plotted:
        scope = comparison.shown_scopes[-1]
        plotted = [
            own
            for own in standings
            if own.section.status == Status.PARTIAL and own.entry.has_scores_for(scope.retention)
        ]
    if len(plotted) < 2 or comparison.metric.is_stability:  # clean stability is always 100
        return None
    cleans, means = (
        [float(of(s.entry.scores)) for s in plotted] for of in (CLEAN_SCORE, scope.mean)
    )
    across, up = Axis.around(cleans), Axis.around(means)
    height = max(LEAST_HEIGHT, LINE_HEIGHT * len(plotted))
    xs = [round(WIDTH * across.share(clean), 1) for clean in cleans]
    ys = [round(height * (1 - up.share(mean)), 1) for mean in means]
    places = zip(plotted, xs, ys, _spread_out(ys, LINE_HEIGHT, height), strict=True)
    return Scatter(scope, across, up, [Point(*place) for place in places], height)


def _spread_out(places: Sequence[float], gap: float, end: float) -> list[float]:
    """Move label positions at least `gap` apart between 0 and `end`, keeping their order."""
    order = np.argsort(places, kind="stable")
    steps = gap * np.arange(len(places))
    pushed = np.maximum.accumulate(np.array(places)[order] - steps)
    moved = np.minimum(pushed, end - steps[-1]) + steps
    return [round(float(place), 1) for place in moved[np.argsort(order)]]
