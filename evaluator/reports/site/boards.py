"""A board, which is one benchmark's section of the leaderboard: its ranks, leads and charts."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from evaluator.metrics.jackknife import Estimate, margin
from evaluator.reports import notes
from evaluator.reports.charts import Axis, CurveChart, curve_chart
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.ranking import Standing, Status
from evaluator.reports.scope import Scope, Statistic, mean_of
from evaluator.reports.site.scatter import scatter_of
from evaluator.reports.titles import long_title
from evaluator.reports.verdict import SEED_NOISE, verdict_of
from evaluator.reports.weakness import UNCLEAR_NOTE, weakness_of

HEADINGS = {
    Status.RANKED: "",
    Status.SEEN_CORRUPTIONS: "Trained on the test corruptions, ranked separately",
    Status.SEEN_IMAGES: "May have trained on the test images, ranked separately",
    Status.BARRED: "Not ranked: failed a sanity check",
    Status.PARTIAL: "Partial results, unranked",
}


def lead_of(standing: Standing) -> Estimate:
    """Return a model's lead over the next model in its ranking, or NaN if there is no next one."""
    if standing.below is None:
        return Estimate()
    return standing.entry.gain(standing.section.scope.mean, over=standing.below)


class Board:
    """The data for one benchmark's section of the leaderboard.

    Attributes:
        slug: The board's name in URLs.
        slugs: The folder name of each model's page.
    """

    def __init__(self, comparison: Comparison, slug: str, slugs: dict[Entry, str]) -> None:
        self.comparison = comparison
        self.slug = slug
        self.slugs = slugs
        self.corruptions = comparison.corruptions
        self.sections = comparison.ranking.sections
        self.standings = comparison.ranking.standings
        self.verdict = verdict_of(comparison)
        self.weaknesses = {
            entry: weakness_of(entry, comparison.alone(entry)) for entry in comparison.entries
        }
        self.scatter = scatter_of(comparison)

    @cached_property
    def axis(self) -> Axis:
        """An axis that covers every model's scores, shared by all curves and tinted cells."""
        entries = self.comparison.entries
        return Axis.around([float(e.scores[c]) for e in entries for c in e.conditions])

    @property
    def caveats(self) -> list[str]:
        """The warnings to print under the ranking, such as that the training data differ."""
        comparison = self.comparison
        own = self.verdict.caveats if self.verdict else []
        return [*own, *notes.caveats_on(comparison)]

    def notes_on(self, standings: Sequence[Standing]) -> list[str]:
        """Return the notes to print under the ranking table that lists these models."""
        entries = [standing.entry for standing in standings]
        weaknesses = filter(None, (self.weaknesses[entry] for entry in entries))
        applies = {
            UNCLEAR_NOTE: not all(weakness.is_clear for weakness in weaknesses),
            f"{notes.MIXED_SETTINGS} “Details” lists them.": len({e.test_settings for e in entries})
            > 1,
        }
        return [*notes.sample_notes(entries), *(text for text, is_so in applies.items() if is_so)]

    def curves_of(self, entry: Entry) -> CurveChart:
        """Return one model's severity curves, with a chart for each corruption."""
        return curve_chart([entry], {long_title(name): [name] for name in entry.corruptions})

    def compared(self, scope: Scope) -> dict[str, Statistic]:
        """Return the statistics that the "Compare two models" table shows, by row heading."""
        return {
            self.comparison.mean_heading(scope): scope.mean,
            **self.comparison.secondary_statistics(scope),
            **{group.capitalize(): scope.of_group(group) for group in scope.groups},
        }

    def data(self) -> dict[str, Any]:
        """Return the JSON data with which the page's script compares any two models.

        Each model has its scores, and its paired gains over every model listed after it. The scores
        are in this order: the rows of `compared` for each set of conditions, and then the
        corruptions for each set of conditions.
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
                    "hasExtraData": standing.entry.has_extra_data,
                    "isBarred": standing.entry.is_disqualified,
                    "doubts": standing.entry.doubts,
                    "scores": _rounded_lists(values[place], 2),
                    "gains": _rounded_lists(np.stack([gains, gains - reach, gains + reach], -1), 2),
                    # 1 if the gain's unrounded interval is above 0, −1 if below, and otherwise 0.
                    "ahead": np.where(abs(gains) > reach, np.sign(gains), 0).astype(int).tolist(),
                }
            )
        titles = list(map(long_title, self.corruptions))
        return {"corruptions": titles, "models": models, "seedNoise": SEED_NOISE}


def _rounded_lists(values: np.ndarray, digits: int) -> Any:
    """Convert an array to nested lists, rounded as the tables print them, with None for NaN."""
    if values.ndim:
        return [_rounded_lists(part, digits) for part in values]
    return None if np.isnan(values) else round(float(values), digits)
