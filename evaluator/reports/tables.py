"""The report's tables, for one comparison."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter

import numpy as np

from evaluator.choices import METRICS
from evaluator.metrics import bootstrap
from evaluator.metrics.robustness import LEAST_LOSS
from evaluator.metrics.segmentation import percent
from evaluator.reports.comparison import Comparison, doubt_notes, settings_note
from evaluator.reports.entry import Entry, Run, Statistic
from evaluator.reports.published import Published
from evaluator.reports.table import Column, Row, Spread, Table, Value
from manifests.conditions import (
    CLEAN,
    CORRUPTED,
    CORRUPTIONS,
    GROUP_OF,
    GROUPS,
    SEVERITIES,
    Condition,
)

MILD_NOISE_DATASETS = ("voc2012", "cityscapes")
STATES = ("clean", "corrupted")
SPREAD_NOTE = "± is the sample standard deviation over a row's runs."

ValuesOf = Callable[[Run], Iterable[tuple[str, float]]]


def short_title(corruption: str) -> str:
    """`Defocus`, under the heading `Blur`."""
    word = corruption.split("_")[0]
    return word.upper() if word == "jpeg" else word.capitalize()


def long_title(corruption: str) -> str:
    return " ".join([short_title(corruption), *corruption.split("_")[1:]])


def _row(entry: Entry, values_of: ValuesOf) -> Row:
    by_run = [dict(values_of(run)) for run in entry.runs]
    values: dict[str, Value] = {key: Spread.of([run[key] for run in by_run]) for key in by_run[0]}
    return Row(entry.label, values, entry.marks, entry.test_settings, entry.ranked, entry.doubts)


def _rows(comparison: Comparison, values_of: ValuesOf) -> list[Row]:
    return [_row(entry, values_of) for entry in comparison.entries]


def _table(
    comparison: Comparison,
    subject: str,
    columns: list[Column],
    rows: list[Row],
    notes: Iterable[str] = (),
    *,
    first_heading: str = "Model",
    entries: Sequence[Entry] = (),
    metric: str = "",
) -> Table:
    description, entries = comparison.description, entries or comparison.entries
    facts = {
        "benchmark": description.id,
        "dataset": description.dataset.name,
        "split": description.split,
        "metric": metric or comparison.metric.name,
        "absent_classes": comparison.metric.absent_classes,
    }
    notes = [*comparison.benchmark_notes(), settings_note(entries), *notes, *_row_notes(entries)]
    return Table(f"{comparison.title}: {subject}", first_heading, columns, rows, notes, facts)


def _row_notes(entries: Sequence[Entry]) -> list[str]:
    return [SPREAD_NOTE] * any(len(entry.runs) > 1 for entry in entries) + doubt_notes(entries)


def _published_rows(published: Sequence[Published]) -> tuple[list[Row], list[str]]:
    rows = [Row(p.name, dict(p.scores), ["published", p.basis], p.source) for p in published]
    sources = "; ".join(dict.fromkeys(p.source for p in published if p.source))
    note = "Published rows were measured on other images, and are not ranked."
    return rows, [note + (f" From: {sources}." if sources else "")] if rows else []


def _mild_noise(comparison: Comparison) -> tuple[list[Column], list[str]]:
    dataset = comparison.description.dataset
    if dataset.name not in MILD_NOISE_DATASETS:
        return [], []
    note = (
        f"Noise 1–3: the mean with each noise at severities 1 to 3, the rule for {dataset.title}."
    )
    return [Column("corrupted_noise3", "Noise 1–3")], [note]


def _severities_text(severities: Iterable[int]) -> str:
    levels = sorted(set(severities))
    return f"severit{'y' if len(levels) == 1 else 'ies'} {', '.join(map(str, levels))}"


def _subset_notes(comparison: Comparison) -> list[str]:
    count, title = len(comparison.subset), comparison.metric.title
    conditions = "one corrupted condition" if count == 1 else f"{count} corrupted conditions"
    note = (
        f"Mean: of the {conditions} that all rows have, at "
        f"{_severities_text(c.severity for c in comparison.subset)}. "
        f"It is not {title}_c, which needs all 80."
    )
    return [note] if count else []


def corruptions_table(comparison: Comparison, published: Sequence[Published]) -> Iterator[Table]:
    """The paper's main form."""
    title, subset = comparison.metric.title, comparison.subset
    levels = comparison.shared_severities
    mild_noise, notes = _mild_noise(comparison)
    columns = [
        Column("clean", "Clean"),
        *(Column(c, short_title(c), GROUP_OF[c].capitalize()) for c in CORRUPTIONS),
        Column("corrupted", f"{title}_c"),
        *[Column("subset_mean", "Mean")] * bool(subset),
        *mild_noise,
    ]

    def values(run: Run) -> Iterator[tuple[str, float]]:
        means = run.scores.cells[:, [level - 1 for level in levels]].mean(1)
        yield from zip(CORRUPTIONS, means.tolist(), strict=True)
        for key in ("clean", "corrupted", "corrupted_noise3"):
            yield key, getattr(run.scores, key)
        yield "subset_mean", float(comparison.subset_mean(run.scores))

    typed, sources = _published_rows(published)
    over = f"at {_severities_text(levels)}" if subset else "mean of five severities"
    notes += _subset_notes(comparison) + sources
    rows = _rows(comparison, values) + typed
    yield _table(comparison, f"{title} by corruption, {over}", columns, rows, notes)


def severities_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    keys = [*(f"severity_{severity}" for severity in SEVERITIES), "mean"]
    columns = [Column(key, key[-1], "Severity") for key in keys[:-1]] + [Column("mean", "Mean")]
    for entry in comparison.entries:
        cells = np.array([run.scores.cells for run in entry.runs])  # (run, corruption, severity)
        lines = [*zip(map(long_title, CORRUPTIONS), cells.swapaxes(0, 1), strict=True)]
        lines.append(("Mean", cells.mean(1)))
        for extra in entry.first.extras:
            by_run = np.array([run.by_severity(extra) for run in entry.runs])
            lines.append((f"{long_title(extra)} (extra)", by_run))
        rows = []
        for title, by_run in lines:
            spreads = map(Spread.of, [*by_run.T, by_run.mean(1)])
            values: dict[str, Value] = dict(zip(keys, spreads, strict=True))
            rows.append(Row(title, values, (), entry.test_settings, doubts=entry.doubts))
        own = _row(entry, lambda run: [("clean", float(run.scores.clean))])
        table = _table(
            comparison,
            f"{comparison.metric.title} of {own.marked_label} by severity",
            columns,
            rows,
            [f"Clean: {columns[0].text(own.values['clean'])}.", *comparison.extras_notes()],
            first_heading="Corruption",
            entries=[entry],
        )
        table.facts["model"] = own.marked_label
        yield table


def extras_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    if not comparison.extras:
        return
    runs = [run for entry in comparison.entries for run in entry.runs]
    held = np.array([[run.by_severity(name) for name in comparison.extras] for run in runs])
    levels = np.flatnonzero(~np.isnan(held).all((0, 1)))
    columns = [Column("clean", "Clean"), *(Column(n, long_title(n)) for n in comparison.extras)]
    notes = list(comparison.extras_notes())
    if not all(np.isnan(run.mpc) for run in runs):
        columns.append(Column("mpc", "mPC"))
        notes.append("mPC: the mean over ImageNet-C's 15 corruptions, as mmdetection gives it.")

    def values(run: Run) -> Iterator[tuple[str, float]]:
        yield from ((name, run.by_severity(name)[levels].mean()) for name in comparison.extras)
        yield from (("clean", float(run.scores.clean)), ("mpc", run.mpc))

    over = _severities_text(SEVERITIES[level] for level in levels)
    subject = f"{comparison.metric.title} under extra corruptions, at {over}"
    yield _table(comparison, subject, columns, _rows(comparison, values), notes)


def classes_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    names = comparison.description.dataset.classes
    for index, state in enumerate(STATES):
        rows = _rows(comparison, lambda run, i=index: zip(names, run.class_scores[i], strict=True))  # type: ignore[misc]
        columns = [Column(name, name) for name in names]
        table = _table(comparison, f"IoU by class, {state}", columns, rows, metric="iou")
        table.facts["images"] = state
        yield table


def summary_table(comparison: Comparison, published: Sequence[Published]) -> Iterator[Table]:
    """The form of the ablation and test-time tables."""
    title, baseline = comparison.metric.title, comparison.baseline
    other = "f1" if comparison.metric.name == "miou" else "miou"
    statistics: dict[str, Statistic] = {state: attrgetter(state) for state in STATES}
    headings = {"clean": title, "corrupted": f"{title}_c"}
    if comparison.subset:
        statistics["subset_mean"], headings["subset_mean"] = comparison.subset_mean, "Mean"
    columns = []
    for key, heading in headings.items():
        columns += _with_interval(Column(key, heading, "Clean" if key == "clean" else "Corrupted"))
    mild_noise, notes = _mild_noise(comparison)
    columns.append(Column(f"{other}_c", f"{METRICS[other]}_c", "Corrupted"))
    columns += [*mild_noise, Column("retention", "Retention")]
    if baseline:
        for key, heading in (headings | {"clean": "Clean"}).items():
            columns += _with_interval(
                Column(f"{key}_gain", heading, "Gain over the baseline", signed=True)
            )
        columns.append(Column("mce", "mCE", best="lowest"))
        notes.append(f"Baseline: {baseline.label}. Gains are paired, on the same resamples.")
        columns.append(Column("relative_mce", "Rel. mCE", best="lowest"))
        if baseline.first.has_every_condition and np.isnan(
            baseline.scores.relative_mce(baseline.scores)
        ):
            notes.append(
                f"Relative mCE is left out: the baseline loses under {LEAST_LOSS:g} point to some "
                "corruption, and that would divide it."
            )

    def values(run: Run) -> Iterator[tuple[str, float]]:
        yield from ((key, float(of(run.scores))) for key, of in statistics.items())
        yield f"{other}_c", float(run.scores_by(other).corrupted)
        yield from ((key, getattr(run.scores, key)) for key in ("corrupted_noise3", "retention"))
        if baseline:
            yield "mce", float(run.scores.mce(baseline.scores))
            yield "relative_mce", float(run.scores.relative_mce(baseline.scores))

    rows = _rows(comparison, values)
    for entry, row in zip(comparison.entries, rows, strict=True):
        for key, of in statistics.items():
            row.values[f"{key}_interval"] = entry.estimate(of)[1]
            if baseline and entry is not baseline:
                gained = entry.estimate(of, over=baseline)
                row.values[f"{key}_gain"], row.values[f"{key}_gain_interval"] = gained
    notes.append(
        f"Intervals come from {bootstrap.RESAMPLES:,} random weightings of the images, and do not "
        "cover the chance of training."
    )
    typed, sources = _published_rows(published)
    notes += [*_subset_notes(comparison), *comparison.rare_class_warning(), *sources]
    yield _table(comparison, "summary", columns, rows + typed, notes)


def _with_interval(column: Column) -> list[Column]:
    key = f"{column.key}_interval"
    return [
        column,
        Column(key, "95% interval", column.group, None, column.signed, is_interval=True),
    ]


def metrics_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    """Every metric, and the report's metric by group of corruptions."""
    dataset = comparison.description.dataset
    metrics = [name for name in METRICS if dataset.background or name != "foreground_accuracy"]
    for state, conditions in zip(STATES, ([CLEAN], CORRUPTED), strict=True):
        columns = [Column(name, METRICS[name]) for name in metrics]
        if dataset.pairs:
            columns.append(Column("left_right_confusion", "Left/right confusion", best="lowest"))
        if state == "corrupted":
            heading = f"{comparison.metric.title} by group"
            columns += [Column(group, group.capitalize(), heading) for group in GROUPS]
        rows = _rows(comparison, partial(_metrics_of, state, conditions))
        table = _table(comparison, f"all metrics, {state}", columns, rows)
        table.facts["images"] = state
        yield table


def _metrics_of(
    state: str, conditions: Sequence[Condition], run: Run
) -> Iterator[tuple[str, float]]:
    yield from ((name, getattr(run.scores_by(name), state)) for name in METRICS)
    yield from zip(GROUPS, run.scores.by_group, strict=True)
    sides = [run.sides.get(condition.name, np.full(2, np.nan)) for condition in conditions]
    yield "left_right_confusion", float(percent(*np.sum(sides, axis=0)))


def attacks_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    entries = [entry for entry in comparison.entries if entry.first.attacks]
    if not entries:
        return
    found = {attack for entry in entries for attack in entry.first.attacks}
    attacks = sorted(found, key=attrgetter("kind", "epsilon", "step", "seed", "iterations"))
    columns = [
        Column("clean", "Clean"),
        *(Column(a.name, str(a.iterations), a.budget) for a in attacks),
    ]
    rows = [_row(e, lambda run: ((c.key, run.score(c.key)) for c in columns)) for e in entries]
    subject = f"{comparison.metric.title} under attack, by iterations"
    yield _table(comparison, subject, columns, rows, entries=entries)


def benchmarks_table(comparisons: Sequence[Comparison]) -> Table:
    """Several benchmarks side by side, with a row for each name."""
    title, columns, notes = comparisons[0].metric.title, [], []
    by_label: dict[str, list[Row]] = {}
    titles = [comparison.title for comparison in comparisons]
    for number, comparison in enumerate(comparisons, 1):
        group = comparison.title + (f" ({number})" if titles.count(comparison.title) > 1 else "")
        headings = {"clean": "Clean", "corrupted": f"{title}_c"}
        mild_noise, noise_notes = _mild_noise(comparison)
        headings |= {column.key: column.heading for column in mild_noise}
        columns += [Column(f"{group} {key}", heading, group) for key, heading in headings.items()]
        for row in _rows(comparison, partial(_named_scores, group, list(headings))):
            by_label.setdefault(row.label, []).append(row)
        own = [*comparison.benchmark_notes(), settings_note(comparison.entries), *noise_notes]
        notes.append(f"{group}: {' '.join([*own, *doubt_notes(comparison.entries)])}")
    rows = [
        Row(
            label,
            {key: value for row in parts for key, value in row.values.items()},
            list(dict.fromkeys(mark for row in parts for mark in row.marks)),
            "; ".join(dict.fromkeys(row.settings for row in parts)),
            ranked=True,
            doubts=[doubt for row in parts for doubt in row.doubts],
            unranked_in=[key for row in parts if not row.ranked for key in row.values],
        )
        for label, parts in by_label.items()
    ]
    notes += [SPREAD_NOTE] * any(len(e.runs) > 1 for c in comparisons for e in c.entries)
    facts = {
        "benchmark": " ".join(c.description.id for c in comparisons),
        "metric": comparisons[0].metric.name,
    }
    return Table(f"{title}, clean and corrupted", "Model", columns, rows, notes, facts)


def _named_scores(group: str, keys: list[str], run: Run) -> Iterator[tuple[str, float]]:
    return ((f"{group} {key}", getattr(run.scores, key)) for key in keys)


TABLES_BY_NAME: dict[str, Callable[[Comparison, Sequence[Published]], Iterator[Table]]] = {
    "summary": summary_table,
    "corruptions": corruptions_table,
    "severities": severities_table,
    "extras": extras_table,
    "classes": classes_table,
    "metrics": metrics_table,
    "attacks": attacks_table,
}
