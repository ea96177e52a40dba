"""One benchmark's part of the site: its ranks, leads and charts."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

from evaluator.metrics import bootstrap
from evaluator.metrics.segmentation import number
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.json_report import STATISTICS
from evaluator.reports.table import Column
from evaluator.reports.tables import long_title
from manifests.conditions import CORRUPTIONS, GROUPS

RANKED, APART = "", "Trained on the test corruptions, ranked apart"
BARRED, PARTIAL = "Not ranked: corrupted masks are the clean ones", "Partial results, unranked"
COMPARED = ("corrupted", "clean", "retention", *GROUPS)


class Number(NamedTuple):
    value: float | None
    text: str
    detail: str = ""

    @classmethod
    def of(cls, value: Any, interval: Any = None, *, signed: bool = False) -> "Number":
        column, known = Column("", "", signed=signed), number(value)
        detail = (
            column._replace(is_interval=True).text(interval)
            if interval and known is not None
            else ""
        )
        return cls(known, column.text(float(value)), detail)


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


@dataclass(eq=False)
class Standing:
    """One line of a board."""

    entry: Entry
    slug: str
    section: str
    rank: int | None = None
    below: Entry | None = None  # the next in its section

    def estimate(self, key: str) -> Number:
        return Number.of(*self.entry.estimate(attrgetter(key)))

    @property
    def lead(self) -> Number:
        if self.below is None:
            return Number.of(np.nan)
        return Number.of(*self.entry.estimate(attrgetter("corrupted"), self.below), signed=True)

    @property
    def worst(self) -> Number:
        scores = self.entry.scores.by_corruption
        if np.isnan(scores).any():
            return Number.of(np.nan)
        return Number.of(scores.min())._replace(detail=long_title(CORRUPTIONS[scores.argmin()]))

    def by_severity(self, corruption: str) -> np.ndarray:
        return self.entry.mean(methodcaller("by_severity", corruption))


class Board:
    def __init__(self, comparison: Comparison, slug: str, slugs: dict[Entry, str]) -> None:
        self.comparison = comparison
        self.slug = slug
        self.corruptions = [*CORRUPTIONS, *comparison.extras]
        standings = [Standing(entry, slugs[entry], _section(entry)) for entry in comparison.entries]
        standings.sort(key=lambda standing: (-_score(standing), standing.entry.label))
        sections = {
            name: [s for s in standings if s.section == name]
            for name in (RANKED, APART, BARRED, PARTIAL)
        }
        self.sections = {name: members for name, members in sections.items() if members}
        self.standings = [standing for members in self.sections.values() for standing in members]
        for members in (sections[RANKED], sections[APART]):
            for standing, below in itertools.zip_longest(members, members[1:]):
                standing.rank = 1 + sum(_score(other) > _score(standing) for other in members)
                standing.below = below.entry if below else None

    @cached_property
    def curves(self) -> dict[Standing, np.ndarray]:
        """(corruption, clean and five severities)."""
        return {
            s: np.array([[s.entry.scores.clean, *s.by_severity(name)] for name in self.corruptions])
            for s in self.standings
        }

    @cached_property
    def axis(self) -> Axis:
        """Every model's curves share it."""
        return Axis.around(list(self.curves.values()))

    @property
    def plotted(self) -> list[Standing]:
        return [standing for standing in self.standings if standing.rank]

    def axis_of(self, key: str) -> Axis:
        return Axis.around([getattr(standing.entry.scores, key) for standing in self.plotted])

    def data(self) -> dict[str, Any]:
        """For comparing any two in the browser. A model has its gains over each later one."""
        entries = [standing.entry for standing in self.standings]
        values = np.array([[STATISTICS[key](e.scores) for key in COMPARED] for e in entries])
        draws = np.array([[STATISTICS[key](e.resamples) for key in COMPARED] for e in entries])
        models = []
        for place, standing in enumerate(self.standings):
            gains = values[place] - values[place + 1 :]
            ends = bootstrap.intervals(draws[place] - draws[place + 1 :])
            models.append(
                {
                    "slug": standing.slug,
                    "name": standing.entry.label,
                    "settings": standing.entry.test_settings,
                    "doubts": standing.entry.doubts,
                    "scores": _listed(values[place], 2),
                    "curves": _listed(self.curves[standing], 6),
                    "gains": _listed(np.stack([gains, *ends], -1), 2),
                }
            )
        return self._axes() | {"models": models}

    def curve_data(self, standing: Standing) -> dict[str, Any]:
        return self._axes() | {"curves": _listed(self.curves[standing], 2)}

    def _axes(self) -> dict[str, Any]:
        return {"corruptions": list(map(long_title, self.corruptions)), "ticks": self.axis.ticks}


def _section(entry: Entry) -> str:
    if not entry.first.complete:
        return PARTIAL
    return BARRED if entry.is_barred else APART if entry.ranks_apart else RANKED


def _score(standing: Standing) -> float:
    return number(standing.entry.scores.corrupted) or 0.0


def _listed(values: np.ndarray, digits: int) -> Any:
    """Rounded as the tables print them, with None for NaN."""
    if values.ndim:
        return [_listed(part, digits) for part in values]
    return None if np.isnan(values) else round(float(values), digits)
