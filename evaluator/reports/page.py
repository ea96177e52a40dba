"""The HTML report: for each benchmark the answer, charts and pictures, and then the tables."""

from collections.abc import Sequence
from functools import cached_property

from evaluator.reports import charts, definitions, notes
from evaluator.reports.clean_agreement import clean_agreement
from evaluator.reports.footnotes import footnoted
from evaluator.reports.grid import Grid
from evaluator.reports.model_facts import TIME_NOTE, model_facts
from evaluator.reports.overview import Overview
from evaluator.reports.rendering import render_page
from evaluator.reports.scope import CLEAN_SCORE
from evaluator.reports.table import Table
from evaluator.reports.worst_cases import WorstCases, worst_cases
from manifests.benchmark import Benchmark
from manifests.conditions import GROUPS
from manifests.support.errors import InputError


def as_page(
    overviews: Sequence[Overview],
    tables: Sequence[Table],
    pictures: Benchmark | None,
    *,
    are_folded: bool,
) -> str:
    """Return the report as one HTML file. Folded tables open when the reader clicks on them."""
    if pictures and all(own.comparison.description.id != pictures.id for own in overviews):
        raise InputError(f"No result is of {pictures.path}, the benchmark that pictures names.")
    return render_page(
        "report.html",
        sections=[Section(overview, pictures) for overview in overviews],
        report=footnoted(tables),
        are_folded=are_folded,
        definitions=definitions,
    )


class Section:
    """One benchmark's part of the page, above the tables."""

    def __init__(self, overview: Overview, pictures: Benchmark | None) -> None:
        self.overview = overview
        self.comparison = overview.comparison
        is_pictured = pictures and pictures.id == self.comparison.description.id
        self._pictures = pictures if is_pictured else None

    @property
    def opening_terms(self) -> list[str]:
        """The definitions of the terms that the answer uses."""
        found = definitions.metric_definitions(self.comparison)
        has_intervals = not any(notes.interval_warning(self.comparison))
        return [*found, *[definitions.INTERVAL_DEFINITION] * has_intervals]

    @property
    def bars(self) -> list[float]:
        """The score by which each model is ranked, which is NaN if it lacks a condition."""
        return [float(self.overview.scope.mean(entry.scores)) for entry in self.overview.entries]

    @property
    def ranking_terms(self) -> list[str]:
        """The notes that explain the ranking's columns and its bold scores."""
        return [*self.overview.terms, *self.overview.bold_notes]

    @property
    def caveats(self) -> list[str]:
        """What a reader must know before trusting the ranking."""
        entries, baseline = self.overview.entries, self.comparison.baseline
        found = []
        if len({entry.test_settings for entry in entries}) > 1:
            found.append(f"{notes.MIXED_SETTINGS} They are listed under “The models”.")
        if self._pictures and baseline and self.comparison.metric.is_stability:
            others = (entry for entry in entries if entry is not baseline)
            found += [" ".join(clean_agreement(entry, baseline)) for entry in others]
        return [*filter(None, found), *self.overview.caveats]

    @cached_property
    def dots(self) -> charts.DotChart:
        """The best models' scores under each corruption, below their clean ones."""
        overview = self.overview
        has_clean = any(entry.has_scores_for(CLEAN_SCORE) for entry in overview.charted)
        rows = {"Clean images": CLEAN_SCORE} if has_clean else {}
        rows = {} if self.comparison.metric.is_stability else rows
        rows |= {overview.title_of(name): mean for name, mean in overview.corruptions.items()}
        return charts.dot_chart(overview.charted, rows)

    @cached_property
    def curves(self) -> charts.CurveChart:
        """The curves of all corruptions together, of each group, and of each extra."""
        overview, scope = self.overview, self.overview.scope
        panels = {"All corruptions": scope.corruptions} if len(scope.groups) > 1 else {}
        for group in scope.groups:
            own = [name for name in scope.corruptions if name in GROUPS[group]]
            panels[group.capitalize() if len(own) > 1 else overview.title_of(own[0])] = own
        panels |= {overview.title_of(name): [name] for name in self.comparison.extra_scopes}
        return charts.curve_chart(overview.charted, panels)

    @property
    def has_thin_sample(self) -> bool:
        return any(entry.has_few_images for entry in self.overview.charted)

    @cached_property
    def single_curves(self) -> charts.CurveChart:
        """Each corruption's own curves, unless a sample is too small for them to mean much."""
        names = () if self.has_thin_sample else self.overview.corruptions
        panels = {self.overview.title_of(name): [name] for name in names}
        return charts.curve_chart(self.overview.charted, panels)

    @cached_property
    def worst(self) -> dict[str, WorstCases]:
        """Pictures of each model's worst cases. A shipped result comes with no masks."""
        if self._pictures is None:
            return {}
        return {
            entry.label: worst_cases(entry, self._pictures, [*self.comparison.weakest_first(entry)])
            for entry in self.overview.entries
            if not entry.is_shipped
        }

    @property
    def models(self) -> Grid:
        return model_facts(self.overview.entries)

    @property
    def model_notes(self) -> list[str]:
        runs = (entry.provenance.run for entry in self.overview.entries)
        return [TIME_NOTE] * any(run and run.network_time for run in runs)

    @property
    def provenance(self) -> list[str]:
        identity, *others = notes.identity_notes(self.comparison)
        return [identity, *notes.dataset_notes(self.comparison), *others]
