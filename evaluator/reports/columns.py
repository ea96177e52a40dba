"""What every table is made of: columns, each with the function that gives a row's value there."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from evaluator.reports.comparison import Comparison, doubt_notes, sample_notes, settings_note
from evaluator.reports.entry import Entry, RunScores
from evaluator.reports.published import Published
from evaluator.reports.scope import CLEAN_SCORE, Statistic, mean_of
from evaluator.reports.table import Column, Row, Score, Table, Value
from manifests.conditions import Condition

SPREAD_NOTE = "± is the sample standard deviation over a row's runs."
CLEAN_COLUMN = Column("clean", "Clean")
FOREGROUND_COLUMN = Column("foreground_share", "Foreground share", best=None)

Source = Callable[[Entry], Value]
Columns = dict[Column, Source]


def of_runs(value_of: Callable[[RunScores], Any], like: Statistic) -> Source:
    """It is an estimate wherever `like` is one."""
    return lambda entry: Score.of(
        [value_of(run) for run in entry.runs], is_estimate=entry.is_estimate(like)
    )


def scored(statistic: Statistic, metric: str | None = None) -> Source:
    """By default, in the report's metric."""
    return of_runs(
        lambda run: statistic(run.scores_by(metric) if metric else run.scores), statistic
    )


def mean_with_margin(conditions: Sequence[Condition]) -> Source:
    """An estimate of it has its margin beside it."""
    of = mean_of(conditions)

    def score(entry: Entry) -> Score:
        values = [float(of(run.scores)) for run in entry.runs]
        return Score.of(values, is_estimate=entry.is_estimate(of), margin=entry.margin(of))

    return score


def clean_columns(comparison: Comparison) -> Columns:
    """With no labels every clean score is 100. The foreground's share shows what it is worth."""
    if comparison.has_labels:
        return {CLEAN_COLUMN: scored(CLEAN_SCORE)}
    return {FOREGROUND_COLUMN: of_runs(attrgetter("foreground_share"), CLEAN_SCORE)}


def row_of(entry: Entry, columns: Columns) -> Row:
    values = {column.key: of(entry) for column, of in columns.items()}
    return Row(entry.label, values, entry.marks, entry.test_settings, entry.ranked, entry.doubts)


def table_of(
    comparison: Comparison,
    subject: str,
    columns: Columns,
    notes: Iterable[str] = (),
    published: Sequence[Published] = (),
    **metadata: str,
) -> Table:
    """A row for each entry, then any from papers."""
    entries = comparison.entries
    rows = [row_of(entry, columns) for entry in entries]
    rows += [Row(p.name, dict(p.scores), ["published", p.basis], p.source) for p in published]
    notes = [
        *comparison.benchmark_notes(),
        settings_note(entries),
        *notes,
        *_published_notes(published),
        *spread_notes(entries),
        *sample_notes(entries),
        *doubt_notes(entries),
    ]
    metadata = {
        "benchmark": comparison.description.id,
        "dataset": comparison.description.dataset.name,
        "split": comparison.description.split,
        "metric": comparison.metric.name,
        "absent_classes": comparison.metric.absent_classes,
    } | metadata
    return Table(f"{comparison.title}: {subject}", "Model", list(columns), rows, notes, metadata)


def spread_notes(entries: Iterable[Entry]) -> list[str]:
    return [SPREAD_NOTE] if any(len(entry.runs) > 1 for entry in entries) else []


def _published_notes(published: Sequence[Published]) -> list[str]:
    sources = "; ".join(dict.fromkeys(p.source for p in published if p.source))
    note = "Published rows were measured on other images, and are not ranked."
    return [note + (f" From: {sources}." if sources else "")] if published else []


def measured(key: str, statistic: Statistic) -> Source:
    """Of one of a further measure's scores."""
    return of_runs(
        lambda run: statistic(run.measured[key]) if key in run.measured else np.nan, statistic
    )
