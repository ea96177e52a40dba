"""One benchmark's part of the site: its ranks, leads and charts."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from evaluator.metrics.jackknife import margin
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import number
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.scope import CLEAN_SCORE, FULL, Scope, Statistic, mean_of
from evaluator.reports.table import Column, Score
from evaluator.reports.tables import long_title
from manifests.conditions import CLEAN, Condition, at_severities

RANKED = ""
SEEN_CORRUPTIONS = "Trained on the test corruptions, ranked apart"
SEEN_IMAGES = "May have trained on the test images, ranked apart"
BARRED = "Not ranked: corrupted masks are the clean ones"
PARTIAL = "Partial results, unranked"
HEADINGS = (RANKED, SEEN_CORRUPTIONS, SEEN_IMAGES, BARRED, PARTIAL)


class Number(NamedTuple):
    value: float | None
    text: str
    detail: str = ""
    rival: str = ""  # of a difference

    @classmethod
    def of(
        cls, value: Any, *interval: float, signed: bool = False, is_estimate: bool = False
    ) -> "Number":
        column = Column("", "", signed=signed)
        known = number(value)
        detail = ""
        if interval and not np.isnan(interval[0]):
            detail = column._replace(is_interval=True).text((interval[0], interval[1]))
        return cls(known, column.text(Score.of([value], is_estimate=is_estimate)), detail)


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


class Section(NamedTuple):
    """One table of a board. Partial results of the same conditions share one."""

    heading: str
    scope: Scope


@dataclass(eq=False)
class Standing:
    """One line of a board."""

    entry: Entry
    slug: str
    section: Section
    rank: int | None = None
    below: Entry | None = None  # the next in its section

    def estimate(self, of: Statistic) -> Number:
        """With its interval."""
        return Number.of(*self.entry.estimate(of), is_estimate=self.entry.is_estimate(of))

    def score(self, of: Statistic) -> Number:
        """With a margin, if it is estimated from a sample."""
        is_estimate = self.entry.is_estimate(of)
        found = Number.of(of(self.entry.scores), is_estimate=is_estimate)
        reach = self.entry.margin(of)
        return found if np.isnan(reach) else found._replace(detail=f"±{reach:.2f}")

    def mean(self, conditions: Sequence[Condition]) -> Number:
        return self.score(mean_of(conditions))

    @property
    def scores(self) -> Scores:
        return self.entry.scores.over(self.section.scope.conditions)

    @property
    def foreground(self) -> Number:
        return Number.of(self.entry.foreground_share)

    @property
    def lead(self) -> Number:
        if self.below is None:
            return Number.of(np.nan)
        of = self.section.scope.mean
        is_estimate = self.entry.is_estimate(of) or self.below.is_estimate(of)
        lead = Number.of(*self.entry.estimate(of, self.below), signed=True, is_estimate=is_estimate)
        return lead._replace(rival=self.below.label)

    @property
    def worst(self) -> Number:
        means = self.scores.by_corruption
        if np.isnan(means).any():
            return Number.of(np.nan)
        name = self.scores.corruptions[means.argmin()]
        return self.mean(self.section.scope.of_corruption(name))._replace(detail=long_title(name))


class Board:
    def __init__(self, comparison: Comparison, slug: str, slugs: dict[Entry, str]) -> None:
        self.comparison = comparison
        self.slug = slug
        self.corruptions = comparison.corruptions
        self.standings = [
            Standing(entry, slugs[entry], Section(_heading(entry), entry.scope))
            for entry in comparison.entries
        ]
        self.standings.sort(key=_place)
        self.sections = {
            section: list(members)
            for section, members in itertools.groupby(self.standings, attrgetter("section"))
        }
        for section, members in self.sections.items():
            for standing, below in itertools.zip_longest(members, members[1:]):
                if section.heading not in (BARRED, PARTIAL):
                    standing.rank = 1 + sum(_score(other) > _score(standing) for other in members)
                if below and section.heading != BARRED:
                    standing.below = below.entry

    @cached_property
    def curves(self) -> dict[Standing, np.ndarray]:
        """(corruption, clean and five severities)."""
        return {
            s: np.array([[s.scores.clean, *s.scores.by_severity(n)] for n in self.corruptions])
            for s in self.standings
        }

    @cached_property
    def axis(self) -> Axis:
        """Every model's curves share it."""
        return Axis.around(list(self.curves.values()))

    @cached_property
    def plotted(self) -> tuple[Scope, list[Standing]]:
        """The scatter plot has the ranked results or, with none, the partial ones."""
        if not self.comparison.has_labels:  # every clean score is 100
            return FULL, []
        if ranked := [standing for standing in self.standings if standing.rank]:
            return FULL, ranked
        scope = self.comparison.shown_scopes[-1]
        partial = [s for s in self.standings if s.section.heading == PARTIAL and s.entry.has(scope)]
        return scope, [s for s in partial if CLEAN in s.entry.conditions]

    def axis_of(self, statistic: Statistic) -> Axis:
        return Axis.around([statistic(standing.entry.scores) for standing in self.plotted[1]])

    def compared(self, scope: Scope) -> dict[str, Statistic]:
        """The rows in which two models are compared, by their headings."""
        with_labels = {"Clean": CLEAN_SCORE, "Retention": scope.retention}
        return {
            self.comparison.mean_heading(scope): scope.mean,
            **(with_labels if self.comparison.has_labels else {}),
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
                    "slug": standing.slug,
                    "name": standing.entry.label,
                    "settings": standing.entry.test_settings,
                    "hasSeenImages": standing.entry.has_seen_images,
                    "hasSeenCorruptions": standing.entry.has_seen_corruptions,
                    "doubts": standing.entry.doubts,
                    "scores": _listed(values[place], 2),
                    "sampled": self._sampled(standing),
                    "estimated": [standing.entry.is_estimate(of) for of in rows],
                    "curves": _listed(self.curves[standing], 6),
                    "gains": _listed(np.stack([gains, gains - reach, gains + reach], -1), 2),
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


def _heading(entry: Entry) -> str:
    if entry.first.is_partial:
        return PARTIAL
    if entry.is_barred:
        return BARRED
    if entry.has_seen_images:
        return SEEN_IMAGES
    return SEEN_CORRUPTIONS if entry.has_seen_corruptions else RANKED


def _score(standing: Standing) -> float:
    return number(standing.scores.corrupted) or 0.0


def _place(standing: Standing) -> tuple[Any, ...]:
    """By section, the widest first, and then by score."""
    heading, scope = standing.section
    section = HEADINGS.index(heading), -len(scope.conditions), scope.conditions
    return *section, -_score(standing), standing.entry.label


def _listed(values: np.ndarray, digits: int) -> Any:
    """Rounded as the tables print them, with None for NaN."""
    if values.ndim:
        return [_listed(part, digits) for part in values]
    return None if np.isnan(values) else round(float(values), digits)
