"""One benchmark's part of the site: its ranks, leads and charts."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from evaluator.metrics.jackknife import Estimate, margin
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.ranking import Standing, Status
from evaluator.reports.scope import FULL, Scope, Statistic, mean_of
from evaluator.reports.tables import long_title
from manifests.conditions import CLEAN, at_severities

HEADINGS = {
    Status.RANKED: "",
    Status.SEEN_CORRUPTIONS: "Trained on the test corruptions, ranked apart",
    Status.SEEN_IMAGES: "May have trained on the test images, ranked apart",
    Status.BARRED: "Not ranked: corrupted masks are the clean ones",
    Status.PARTIAL: "Partial results, unranked",
}


class Axis(NamedTuple):
    """A range that fits some scores, with round ticks."""

    ticks: list[float]

    @classmethod
    def around(cls, scores: Any) -> "Axis":
        known = np.ravel(scores)[~np.isnan(np.ravel(scores))]
        low, high = (known.min(), known.max()) if known.size else (0, 100)
        step = next(step for step in (0.5, 1, 2, 5, 10, 20, 25) if high - low <= 4 * step)
        first = math.floor(low / step)
        return cls([step * k for k in range(first, max(math.ceil(high / step), first + 1) + 1)])

    def share(self, score: float) -> float:
        return round((score - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 4)


def lead_of(standing: Standing) -> Estimate:
    """Return how far a model is ahead of the next in its section."""
    if standing.below is None:
        return Estimate()
    return standing.entry.gain(standing.section.scope.mean, over=standing.below)


def worst_of(standing: Standing) -> tuple[Estimate, str]:
    """Return a model's lowest mean over one corruption, and the title of that corruption."""
    for name, mean in standing.entry.worst_first.items():
        if name not in standing.entry.extras:  # other models may lack those
            return standing.entry.estimate(mean), long_title(name)
    return Estimate(), ""


class Board:
    """Lays out one comparison for the site. `slugs` has the folder of each entry's page."""

    def __init__(self, comparison: Comparison, slug: str, slugs: dict[Entry, str]) -> None:
        self.comparison = comparison
        self.slug = slug
        self.slugs = slugs
        self.corruptions = comparison.corruptions
        self.sections = comparison.ranking.sections
        self.standings = comparison.ranking.standings

    @cached_property
    def curves(self) -> dict[Standing, np.ndarray]:
        """Each model's scores, as (corruption, clean and five severities)."""
        curves = {}
        for standing in self.standings:
            scores = standing.entry.scores
            rows = [[scores.clean, *scores.by_severity(name)] for name in self.corruptions]
            curves[standing] = np.array(rows)
        return curves

    @cached_property
    def axis(self) -> Axis:
        """Every model's curves share it."""
        return Axis.around(list(self.curves.values()))

    @cached_property
    def plotted(self) -> tuple[Scope, list[Standing]]:
        """The scatter plot has the ranked results or, with none, the partial ones."""
        if self.comparison.metric.is_stability:  # every clean score is 100
            return FULL, []
        if ranked := [standing for standing in self.standings if standing.rank]:
            return FULL, ranked
        scope = self.comparison.shown_scopes[-1]
        partial = [s for s in self.standings if s.section.status == Status.PARTIAL]
        return scope, [s for s in partial if s.entry.has(scope) and CLEAN in s.entry.conditions]

    def axis_of(self, statistic: Statistic) -> Axis:
        return Axis.around([statistic(standing.entry.scores) for standing in self.plotted[1]])

    def compared(self, scope: Scope) -> dict[str, Statistic]:
        """The rows in which two models are compared, by their headings."""
        return {
            self.comparison.mean_heading(scope): scope.mean,
            **self.comparison.beside_mean(scope),
            **{group.capitalize(): scope.of_group(group) for group in scope.groups},
        }

    def data(self) -> dict[str, Any]:
        """For comparing any two in the browser. A model has its gains over each later one.

        The scores are the table's rows for each scope, and then the corruptions for each scope.
        """
        entries = [standing.entry for standing in self.standings]
        scopes = self.comparison.shown_scopes
        rows = [of for scope in scopes for of in self.compared(scope).values()]
        rows += [
            mean_of(scope.of_corruption(name)) for scope in scopes for name in self.corruptions
        ]
        values = np.array([[of(entry.scores) for of in rows] for entry in entries])
        replicates = np.array([[entry.replicates(of) for of in rows] for entry in entries])
        models = []
        for place, standing in enumerate(self.standings):
            gains = values[place] - values[place + 1 :]
            reach = margin(replicates[place] - replicates[place + 1 :])
            models.append(
                {
                    "slug": self.slugs[standing.entry],
                    "name": standing.entry.label,
                    "settings": standing.entry.test_settings,
                    "hasSeenImages": standing.entry.has_seen_images,
                    "hasSeenCorruptions": standing.entry.has_seen_corruptions,
                    "isBarred": standing.entry.is_barred,
                    "doubts": standing.entry.doubts,
                    "scores": _listed(values[place], 2),
                    "sampled": self._sampled(standing),
                    "estimated": [standing.entry.is_sampled(of) for of in rows],
                    "curves": _listed(self.curves[standing], 6),
                    "gains": _listed(np.stack([gains, gains - reach, gains + reach], -1), 2),
                    # 1 or −1 where the interval, before rounding, lies above or below 0.
                    "ahead": np.where(abs(gains) > reach, np.sign(gains), 0).astype(int).tolist(),
                }
            )
        return self._axes() | {"models": models}

    def curve_data(self, standing: Standing) -> dict[str, Any]:
        return self._axes() | {
            "curves": _listed(self.curves[standing], 2),
            "sampled": self._sampled(standing),
        }

    def _sampled(self, standing: Standing) -> list[list[int]]:
        """For each corruption, the severities whose scores are estimates."""
        return [
            [c.severity for c in at_severities([name]) if c.name in standing.entry.sampled]
            for name in self.corruptions
        ]

    def _axes(self) -> dict[str, Any]:
        return {"corruptions": list(map(long_title, self.corruptions)), "ticks": self.axis.ticks}


def _listed(values: np.ndarray, digits: int) -> Any:
    """Rounded as the tables print them, with None for NaN."""
    if values.ndim:
        return [_listed(part, digits) for part in values]
    return None if np.isnan(values) else round(float(values), digits)
