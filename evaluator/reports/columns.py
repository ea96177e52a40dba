"""The building blocks of tables: columns, each with a function that computes a model's cell."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from evaluator.metrics.jackknife import Estimate
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.marks import mark_notes
from evaluator.reports.notes import (
    benchmark_notes,
    doubt_notes,
    sample_notes,
    settings_note,
    training_notes,
)
from evaluator.reports.published import Published
from evaluator.reports.scope import CLEAN_SCORE, Statistic, mean_of
from evaluator.reports.summary import Summary
from evaluator.reports.table import Column, Row, Table
from manifests.conditions import Condition

SPREAD_NOTE = "± is the sample standard deviation over a model's runs."
CLEAN_COLUMN = Column("clean", "Clean")
FOREGROUND_COLUMN = Column("foreground_share", "Foreground share", best=None)

CellMaker = Callable[[Entry], Estimate]
Columns = dict[Column, CellMaker]


def scored(statistic: Statistic) -> CellMaker:
    """Return a function that computes a model's cell: a statistic with its 95% interval."""
    return lambda entry: entry.estimate(statistic)


def of_runs(value_of: Callable[[Summary], Any], sampled_as: Statistic) -> CellMaker:
    """Return a function that computes a model's cell as the mean of `value_of` over its runs.

    The cell is flagged as sampled if the statistic `sampled_as` uses a sampled condition.
    """
    return lambda entry: entry.mean_of_runs(value_of, sampled_as=sampled_as)


def scored_by(metric: str, statistic: Statistic) -> CellMaker:
    """Return a function that computes a model's cell as a statistic in the named metric.

    Unlike the cells of `scored`, which use the report's own metric, these have no interval.
    """
    return of_runs(lambda run: statistic(run.scores_by(metric)), statistic)


def measured(key: str, statistic: Statistic) -> CellMaker:
    """Return a function that computes a model's cell from an optional measure, such as `ece`."""
    return of_runs(
        lambda run: statistic(run.measured[key]) if key in run.measured else np.nan, statistic
    )


def mean_column(
    key: str, heading: str, conditions: Sequence[Condition], group: str = "", long: str = ""
) -> Columns:
    """Return a table column of each model's mean score over some conditions.

    In CSV output, a mean that is estimated from a sample also gets its margin of error.
    """
    column = Column(key, heading, group, shows="value and margin", long=long)
    return {column: scored(mean_of(conditions))}


def with_interval(column: Column, make: CellMaker) -> Columns:
    """Return a column of values, followed by a column of their 95% intervals."""
    key = f"{column.key}_interval"
    heading = "95% interval"
    interval = column._replace(
        key=key, heading=heading, best=None, shows="interval", long=f"Its {heading}"
    )
    return {column: make, interval: make}


def gain_columns(
    key: str, heading: str, of: Statistic, baseline: Entry, group: str = "Gain over the baseline"
) -> Columns:
    """Return a column of each model's paired gain over the baseline, and one of its interval."""

    def gain(entry: Entry) -> Estimate:
        return Estimate() if entry is baseline else entry.gain(of, over=baseline)

    return with_interval(Column(f"{key}_gain", heading, group, signed=True), gain)


def clean_columns(comparison: Comparison) -> Columns:
    """Return the column of clean scores or, for stability, of the foreground percentage."""
    if comparison.metric.is_stability:
        return {FOREGROUND_COLUMN: of_runs(attrgetter("foreground_share"), CLEAN_SCORE)}
    return {CLEAN_COLUMN: scored(CLEAN_SCORE)}


def row_of(entry: Entry, columns: Columns, comparison: Comparison) -> Row:
    """Return a model's table row, with its value computed for each of the columns."""
    values = {column.key: make(entry) for column, make in columns.items()}
    is_ranked = comparison.ranking.is_ranked(entry)
    return Row(
        entry.label, values, entry.marks, entry.test_settings, is_ranked, entry.doubts, entry.sample
    )


def table_of(
    comparison: Comparison,
    subject: str,
    columns: Columns,
    notes: Iterable[str] = (),
    published: Sequence[Published] = (),
    **metadata: str,
) -> Table:
    """Build a table with a row for each model, then any published rows, and the standard notes."""
    entries = comparison.entries
    rows = [row_of(entry, columns, comparison) for entry in entries]
    for paper_row in published:
        values = {key: Estimate(score) for key, score in paper_row.scores.items()}
        rows.append(Row(paper_row.name, values, ["published", paper_row.basis], paper_row.source))
    notes = [
        *sample_notes(entries),
        *mark_notes((row.label, row.marks) for row in rows),
        *benchmark_notes(comparison),
        settings_note(entries),
        *notes,
        *training_notes(entries),
        *_published_notes(published),
        *spread_notes(entries),
        *doubt_notes(entries),
    ]
    metadata = {
        "benchmark": comparison.description.id,
        "dataset": comparison.description.dataset.name,
        "split": comparison.description.split,
        "metric": comparison.metric.name,
        "absent_classes": comparison.metric.absent_classes,
    } | metadata
    return Table(f"{comparison.heading}: {subject}", "Model", list(columns), rows, notes, metadata)


def spread_notes(entries: Iterable[Entry]) -> list[str]:
    """Return the note that explains ± as a standard deviation, if any model has several runs."""
    return [SPREAD_NOTE] if any(len(entry.runs) > 1 for entry in entries) else []


def _published_notes(published: Sequence[Published]) -> list[str]:
    sources = "; ".join(dict.fromkeys(p.source for p in published if p.source))
    note = "Published rows were measured on other images, and are not ranked."
    return [note + (f" From: {sources}." if sources else "")] if published else []
