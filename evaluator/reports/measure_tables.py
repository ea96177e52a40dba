"""The tables of confidence, of Boundary IoU, and of scores by subject size."""

from collections.abc import Iterator, Sequence

import numpy as np

from evaluator.measures.boundary import Boundary
from evaluator.measures.confidence import Confidence
from evaluator.measures.measure import Measure
from evaluator.metrics.segmentation import Metric
from evaluator.reports.columns import CellMaker, Columns, measured, of_runs, table_of
from evaluator.reports.comparison import Comparison
from evaluator.reports.published import Published
from evaluator.reports.scope import CLEAN_SCORE, Scope, Statistic, mean_of
from evaluator.reports.table import Column, Table
from evaluator.results.sizes import SizeGroup
from manifests.support.errors import first_few


def how_to_get(measure: Measure) -> str:
    """Return a sentence that tells the user which command and flag compute an optional measure."""
    commands = "`evaluator run`" if measure.needs_confidences else "`evaluator run` or `score`"
    return f"{commands} counts it with `--measures {measure.name}`, where there are labels."


def confidence_tables(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    """Yield a table for each confidence score that the results have, such as calibration error."""
    return _tables_of(Confidence(), comparison)


def boundary_tables(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    """Yield the Boundary IoU table, if any result has that measure."""
    return _tables_of(Boundary(), comparison)


def _tables_of(measure: Measure, comparison: Comparison) -> Iterator[Table]:
    """Yield a table for each of an optional measure's scores that some result has."""
    scope = comparison.scope_of(measure)
    notes = [measure.note, *scope.notes(comparison.metric.title)]
    for entry in comparison.entries:
        totals = [run.optional_measure_totals.get(measure.name, ()) for run in entry.runs]
        if lacking := [c for c in entry.conditions if not all(c in found for found in totals)]:
            where = (
                f" in {first_few(list(map(str, lacking)))}" if lacking != entry.conditions else ""
            )
            notes.append(f"{entry.label} lacks this measure{where}. {how_to_get(measure)}")
    if any(entry.sampled for entry in comparison.entries):
        notes.append(measure.sample_note)
    rule = measure.absent_classes
    for key, heading in measure.headings.items():
        if key in comparison.measured:
            columns = {
                column._replace(best=heading.best): measured(key, statistic)
                for column, statistic in _breakdown(scope).items()
            }
            subject = ", ".join(filter(None, [heading.title, heading.meaning]))
            yield table_of(comparison, subject, columns, notes, metric=key, absent_classes=rule)


def _breakdown(scope: Scope) -> dict[Column, Statistic]:
    found = {Column("clean", "Clean"): CLEAN_SCORE}
    for level in scope.common_severities:
        conditions = [condition for condition in scope.conditions if condition.severity == level]
        found[Column(scope.key(f"severity_{level}"), str(level), "Severity")] = mean_of(conditions)
    for group in scope.groups:
        found[Column(scope.key(group), group.capitalize(), "Group")] = scope.of_group(group)
    return found | {Column(scope.mean_key, "Mean"): scope.mean}


def sizes_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    """Yield a table of scores on small, medium and large subjects, each a third of the images.

    Nothing is yielded if the dataset has no background class, or there are fewer than three images.
    """
    # With labels, every run splits the images into the same thirds.
    thirds = comparison.entries[0].runs[0].thirds
    if not thirds:
        return

    def of_third(size: str, statistic: Statistic) -> CellMaker:
        return of_runs(
            lambda run: statistic(run.thirds[size].scores) if run.thirds else np.nan, statistic
        )

    title = comparison.metric.title
    scope = comparison.scopes[-1]
    mean = scope.mean_key, comparison.mean_heading(scope)
    groups: dict[tuple[str, str], Statistic] = {mean: scope.mean}
    if not comparison.metric.is_stability:
        retention = scope.key("retention"), "Retention"
        groups = {("clean", "Clean"): CLEAN_SCORE, **groups, retention: scope.retention}
    columns: Columns = {
        Column(f"{key}_{size}", size.capitalize(), group): of_third(size, statistic)
        for (key, group), statistic in groups.items()
        for size in thirds
    }
    notes = [_thirds_note(thirds, comparison.metric), *scope.notes(title)]
    if any(entry.sampled for entry in comparison.entries):
        notes.append("A sample is too small to estimate the corrupted scores of each size.")
    if not comparison.metric.is_stability:
        notes += [
            f"The {size} subjects have no {first_few(third.absent_classes)}, which their means "
            "leave out."
            for size, third in thirds.items()
            if third.absent_classes
        ]
    yield table_of(comparison, f"{title} by subject size", columns, notes)


def _thirds_note(thirds: dict[str, SizeGroup], metric: Metric) -> str:
    if metric.is_stability:
        return "Each group is a third of the photographs, by the area of the model's clean masks."
    ranges = (f"{size} {t.shares[0]:.1f} to {t.shares[1]:.1f}%" for size, t in thirds.items())
    return f"Each group is a third of the images, by foreground area: {', '.join(ranges)}."
