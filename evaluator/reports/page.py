"""The HTML report: each benchmark's conclusion, charts and pictures, followed by the tables."""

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
    """Render the report as one self-contained HTML page.

    With `are_folded`, each table is collapsed until the reader clicks on it.
    """
    if pictures and all(own.comparison.description.id != pictures.id for own in overviews):
        raise InputError(
            f"No result was scored on {pictures.path}. Give --pictures the benchmark that the "
            "results were scored on."
        )
    return render_page(
        "report.html",
        sections=[Section(overview, pictures) for overview in overviews],
        report=footnoted(tables),
        are_folded=are_folded,
        definitions=definitions,
    )


class Section:
    """The content that the HTML report shows for one benchmark, above the tables."""

    def __init__(self, overview: Overview, pictures: Benchmark | None) -> None:
        self.overview = overview
        self.comparison = overview.comparison
        is_pictured = pictures and pictures.id == self.comparison.description.id
        self._pictures = pictures if is_pictured else None

    @property
    def opening_terms(self) -> list[str]:
        """The definitions of the terms that the opening conclusion uses, such as mIoU."""
        found = definitions.metric_definitions(self.comparison)
        has_intervals = not any(notes.interval_warning(self.comparison))
        return [*found, *[definitions.INTERVAL_DEFINITION] * has_intervals]

    @property
    def bars(self) -> list[float]:
        """Each model's mean corrupted score, to draw as a bar. NaN if a condition is missing."""
        return [float(self.overview.scope.mean(entry.scores)) for entry in self.overview.entries]

    @property
    def ranking_terms(self) -> list[str]:
        """The notes that explain the ranking's columns and its bold scores."""
        return [*self.overview.terms, *self.overview.bold_notes]

    @property
    def caveats(self) -> list[str]:
        """The warnings to print under the ranking, such as that the test settings differ."""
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
        """A dot chart of the best models' scores on clean images and under each corruption."""
        overview = self.overview
        has_clean = any(entry.has_scores_for(CLEAN_SCORE) for entry in overview.charted)
        rows = {"Clean images": CLEAN_SCORE} if has_clean else {}
        rows = {} if self.comparison.metric.is_stability else rows
        rows |= {overview.title_of(name): mean for name, mean in overview.corruptions.items()}
        return charts.dot_chart(overview.charted, rows)

    @cached_property
    def curves(self) -> charts.CurveChart:
        """Charts of score against severity: for all corruptions, each group and each extra one."""
        overview, scope = self.overview, self.overview.scope
        panels = {"All corruptions": scope.corruptions} if len(scope.groups) > 1 else {}
        for group in scope.groups:
            own = [name for name in scope.corruptions if name in GROUPS[group]]
            panels[group.capitalize() if len(own) > 1 else overview.title_of(own[0])] = own
        panels |= {overview.title_of(name): [name] for name in self.comparison.extra_scopes}
        return charts.curve_chart(overview.charted, panels)

    @property
    def has_few_images(self) -> bool:
        """Whether a charted model's sample has too few images per condition to be reliable."""
        return any(entry.has_few_images for entry in self.overview.charted)

    @cached_property
    def single_curves(self) -> charts.CurveChart:
        """A chart of score against severity for each corruption, unless the sample is too small."""
        names = () if self.has_few_images else self.overview.corruptions
        panels = {self.overview.title_of(name): [name] for name in names}
        return charts.curve_chart(self.overview.charted, panels)

    @cached_property
    def worst(self) -> dict[str, WorstCases]:
        """Pictures of each model's worst cases, by model name, if pictures were requested.

        Shipped results are left out, because they come with no predicted masks.
        """
        if self._pictures is None:
            return {}
        return {
            entry.label: worst_cases(entry, self._pictures, [*self.comparison.weakest_first(entry)])
            for entry in self.overview.entries
            if not entry.is_shipped
        }

    @property
    def models(self) -> Grid:
        """The table of each model's size, speed and test settings."""
        return model_facts(self.overview.entries)

    @property
    def model_notes(self) -> list[str]:
        """The note that explains the network time, if any model has a recorded time."""
        runs = (entry.provenance.run for entry in self.overview.entries)
        return [TIME_NOTE] * any(run and run.network_time for run in runs)

    @property
    def provenance(self) -> list[str]:
        """The notes for "About this benchmark": its id, settings, dataset and absent classes."""
        identity, *others = notes.identity_notes(self.comparison)
        return [identity, *notes.dataset_notes(self.comparison), *others]
