"""The functions that build each named table of a report, such as `summary` or `corruptions`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from evaluator.metrics.jackknife import Estimate
from evaluator.metrics.robustness import MIN_BASELINE_DROP
from evaluator.metrics.segmentation import metrics_of, percent
from evaluator.reports.columns import (
    CLEAN_COLUMN,
    CellMaker,
    Columns,
    clean_columns,
    gain_columns,
    mean_column,
    measured,
    of_runs,
    row_of,
    scored,
    scored_by,
    spread_notes,
    table_of,
    with_interval,
)
from evaluator.reports.comparison import Comparison
from evaluator.reports.definitions import (
    INTERVAL_DEFINITION,
    MCE_DEFINITION,
    METRIC_DEFINITIONS,
    RELATIVE_MCE_DEFINITION,
    RETENTION_DEFINITION,
    metric_definitions,
)
from evaluator.reports.entry import Entry
from evaluator.reports.marks import labelled, mark_notes
from evaluator.reports.measure_tables import boundary_tables, confidence_tables, sizes_table
from evaluator.reports.notes import (
    benchmark_notes,
    condition_warning,
    doubt_notes,
    extras_notes,
    interval_warning,
    margin_notes,
    sample_notes,
    scope_notes,
    settings_note,
)
from evaluator.reports.numbers import value_text
from evaluator.reports.published import Published
from evaluator.reports.scope import (
    CLEAN_SCORE,
    FULL,
    MILD_NOISE_MEAN,
    MPC,
    Scope,
    Statistic,
    mean_of,
    score_of,
    severities_text,
)
from evaluator.reports.table import Column, Row, Style, Table
from evaluator.reports.titles import long_title, short_title
from manifests.conditions import CLEAN, GROUP_OF, SEVERITIES, at_severities

MILD_NOISE_DATASETS = ("voc2012", "cityscapes")
INTERVAL_NOTE = f"{INTERVAL_DEFINITION} It does not cover training again with another seed."
MARGIN_NOTE = "(±) is half of a score's 95% interval."
ERROR_HEADINGS = {"mce": "mCE", "relative_mce": "Rel. mCE"}
CLEAN_SCOPE = Scope((CLEAN,))


def _mild_noise(comparison: Comparison) -> tuple[Columns, list[str]]:
    """Return the column and note for the mean with noise at severities 1 to 3, where it applies."""
    dataset = comparison.description.dataset
    if dataset.name not in MILD_NOISE_DATASETS:
        return {}, []
    note = (
        f"Noise 1–3: the mean with each noise at severities 1 to 3, the rule for {dataset.title}."
    )
    return {Column("corrupted_noise3", "Noise 1–3"): scored(MILD_NOISE_MEAN)}, [note]


def _means(comparison: Comparison) -> Columns:
    columns: Columns = {}
    for scope in comparison.scopes:
        columns |= mean_column(scope.mean_key, comparison.mean_heading(scope), scope.conditions)
    return columns


def corruptions_table(comparison: Comparison, published: Sequence[Published]) -> Iterator[Table]:
    """Yield the paper's main table, with a row for each model and a column for each corruption.

    If full results are mixed with results at only some severities, a second table compares the
    models at the shared severities.
    """
    first, *others = comparison.shown_scopes
    mild_noise, notes = _mild_noise(comparison)
    for scope in [first, *(other for other in others if not other.has_every_severity)]:
        levels = scope.common_severities
        columns = clean_columns(comparison)
        for name in FULL.corruptions:
            conditions = at_severities([name], levels) or scope.of_corruption(name)
            group = GROUP_OF[name].capitalize()
            columns |= mean_column(name, short_title(name), conditions, group, long_title(name))
        columns |= _means(comparison) | mild_noise
        over = f"at {severities_text(levels)}" if levels else "each at its own severities"
        over = "mean of five severities" if scope.is_full else over
        subject = f"{comparison.metric.title} by corruption, {over}"
        paper_rows = published if scope is first else ()
        table = table_of(comparison, subject, columns, notes + scope_notes(comparison), paper_rows)
        yield replace(table, is_in_csv=scope is first)


def severities_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    """Yield a table for each model, with a row per corruption and a column per severity."""
    for entry in comparison.entries:
        scope = entry.scope
        lines = {long_title(name): [name] for name in FULL.corruptions}
        lines["Mean"] = FULL.corruptions
        if scope.corruptions != FULL.corruptions:
            lines["Mean (subset)"] = scope.corruptions
        lines |= {f"{long_title(name)} (extra)": [name] for name in entry.extras}
        own = row_of(entry, clean_columns(comparison), comparison)
        alone = comparison.alone(entry)
        (column,) = clean_columns(comparison)
        clean = f"{column.heading}: {value_text(own.value(column))}."
        marks = f" ({', '.join(own.csv_marks)})" if own.csv_marks else ""
        table = table_of(
            alone,
            f"{comparison.metric.title} of {labelled(own.label, own.marks)} by severity",
            _by_severity([], scope),
            [clean, *extras_notes(comparison)],
            model=own.label + marks,
        )
        rows = [
            row_of(entry, _by_severity(names, scope), comparison)._replace(
                label=title, marks=(), ranked=False, sample=None
            )
            for title, names in lines.items()
        ]
        yield replace(table, first_heading="Corruption", rows=rows)


def _by_severity(corruptions: Sequence[str], scope: Scope) -> Columns:
    """Return columns for the mean of these corruptions at each severity, and overall."""
    columns: Columns = {}
    for level in SEVERITIES:
        conditions = at_severities(corruptions, [level])
        columns |= mean_column(f"severity_{level}", str(level), conditions, "Severity")
    columns |= mean_column("mean", "Mean", at_severities(corruptions))
    if not scope.has_every_severity:
        held = [condition for name in corruptions for condition in scope.of_corruption(name)]
        columns |= mean_column(scope.mean_key, "Mean (subset)", held)
    return columns


def extras_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    """Yield the table of scores under extra corruptions, which are those outside the paper's 16.

    Results that have different images for an extra corruption of the same name go in separate
    tables.
    """
    groups = [group for group in comparison.by_extras() if group.extras]
    apart = ["Results with different images for an extra corruption are shown separately."]
    return (_extras_table(group, apart if len(groups) > 1 else []) for group in groups)


def _extras_table(comparison: Comparison, notes: list[str]) -> Table:
    extras = comparison.extras
    held = {c for entry in comparison.entries for c in entry.conditions if c.corruption in extras}
    levels = sorted({condition.severity for condition in held})
    columns = clean_columns(comparison)
    for name in extras:
        mean = mean_of(at_severities([name], levels))
        columns |= with_interval(Column(name, long_title(name)), scored(mean))
    notes = [*notes, *extras_notes(comparison)]
    if comparison.baseline in comparison.entries and comparison.baseline:
        for name, scope in comparison.extra_scopes.items():
            columns |= gain_columns(name, long_title(name), scope.mean, comparison.baseline)
            if scope.severities != levels:
                notes.append(f"The gain on {name} is at {severities_text(scope.severities)}.")
        notes += _baseline_notes(comparison.baseline, ())
    has_mpc = not all(np.isnan(entry.scores.mpc) for entry in comparison.entries)
    if has_mpc and not comparison.metric.is_stability:
        columns[Column("mpc", "mPC")] = scored(MPC)
        notes.append("mPC: the mean over ImageNet-C's 15 corruptions, as mmdetection gives it.")
    subject = f"{comparison.metric.title} under extra corruptions, at {severities_text(levels)}"
    return table_of(comparison, subject, columns, notes)


def _by_images(
    comparison: Comparison, subject: str, metric: str, columns_of: Callable[[Scope], Columns]
) -> Iterator[Table]:
    """Yield a table each for the clean images, each corrupted mean and each extra corruption."""
    if not comparison.metric.is_stability:
        columns = columns_of(CLEAN_SCOPE)
        yield table_of(comparison, f"{subject}, clean", columns, metric=metric, images="clean")
    for scope in comparison.shown_scopes:
        title = f"{subject}, {'corrupted' if scope.is_full else f'mean of {scope.count_text}'}"
        notes = scope.notes(comparison.metric.title)
        yield table_of(
            comparison, title, columns_of(scope), notes, metric=metric, images=scope.name
        )
    for name, scope in comparison.extra_scopes.items():
        title = f"{subject}, {name} at {severities_text(scope.severities)}"
        yield table_of(comparison, title, columns_of(scope), metric=metric, images=name)


def classes_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    """Yield tables of each model's per-class scores, on clean and on corrupted images."""
    return (table for group in comparison.by_classes() for table in _classes_tables(group))


def _classes_tables(comparison: Comparison) -> Iterator[Table]:
    def of_class(scope: Scope, place: int) -> CellMaker:
        return of_runs(lambda run: scope.mean(run.class_scores)[place], scope.mean)

    def columns(scope: Scope) -> Columns:
        names = comparison.description.dataset.classes
        return {Column(name, name): of_class(scope, place) for place, name in enumerate(names)}

    subject = comparison.metric.class_title
    return _by_images(comparison, f"{subject} by class", subject.lower(), columns)


def metrics_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    """Yield tables of every metric and optional measure, on clean and on corrupted images.

    A table of corrupted images also gives the report's metric for each group of corruptions.
    """
    dataset = comparison.description.dataset
    titles = metrics_of(dataset)
    metrics = [name for name in titles if dataset.background or name != "foreground_accuracy"]

    def columns(scope: Scope) -> Columns:
        found = {Column(name, titles[name]): scored_by(name, scope.mean) for name in metrics}
        if dataset.pairs and not comparison.metric.is_stability:
            column = Column("left_right_confusion", "Left/right confusion", best="lowest")
            found[column] = of_runs(lambda run: percent(*scope.mean(run.sides)), scope.mean)
        for key, heading in comparison.measured.items():
            found[Column(key, heading.title, best=heading.best)] = measured(key, scope.mean)
        for group in scope.groups:
            column = Column(group, group.capitalize(), f"{comparison.metric.title} by group")
            found[column] = scored(scope.of_group(group))
        return found

    return _by_images(comparison, "all metrics", comparison.metric.name, columns)


def summary_table(comparison: Comparison, published: Sequence[Published]) -> Iterator[Table]:
    """Yield a table of each model's clean score and mIoU_c, with their intervals.

    It follows the paper's ablation and test-time tables. With a baseline, it adds gains and mCE.
    """
    titles = metrics_of(comparison.description.dataset)
    other = next(name for name in titles if name != comparison.metric.name)
    baseline = comparison.baseline
    mild_noise, notes = _mild_noise(comparison)
    # Retention and mCE compare a score with the clean one, which is always 100 in stability.
    has_clean = not comparison.metric.is_stability

    columns = clean_columns(comparison)
    if has_clean:
        clean = Column("clean", comparison.metric.title, "Clean")
        columns = with_interval(clean, scored(CLEAN_SCORE))
    for scope in comparison.scopes:
        column = Column(scope.mean_key, comparison.mean_heading(scope), "Corrupted")
        columns |= with_interval(column, scored(scope.mean))
    key = f"mean_{other}" if comparison.is_limited else f"{other}_c"
    heading = comparison.mean_heading(FULL, titles[other])
    columns[Column(key, heading, "Corrupted")] = scored_by(other, FULL.mean)
    if has_clean:
        columns |= mild_noise | {Column("retention", "Retention"): scored(FULL.retention)}
    if baseline:
        columns |= gain_columns("clean", "Clean", CLEAN_SCORE, baseline) if has_clean else {}
        for scope in comparison.scopes:
            columns |= gain_columns(
                scope.mean_key, comparison.mean_heading(scope), scope.mean, baseline
            )
        columns |= _mce_columns(FULL, "", baseline) if has_clean else {}
        notes += _baseline_notes(baseline, comparison.scopes if has_clean else ())
    for subset in comparison.scopes[1:]:
        columns[Column(subset.key(other), titles[other], "Subset")] = scored_by(other, subset.mean)
        if has_clean:
            retention = Column(subset.key("retention"), "Retention", "Subset")
            columns[retention] = scored(subset.retention)
            columns |= _mce_columns(subset, "Subset", baseline) if baseline else {}

    terms = [*metric_definitions(comparison), METRIC_DEFINITIONS[other], RETENTION_DEFINITION]
    if baseline:
        is_relative_shown = not all(_lacks_relative_mce(baseline, comparison.scopes))
        terms += [MCE_DEFINITION, *[RELATIVE_MCE_DEFINITION] * is_relative_shown]
    notes += [" ".join(terms)] if has_clean else []
    notes += scope_notes(comparison)
    sampled = {"baseline_sample": str(baseline.sample)} if baseline and baseline.sample else {}
    yield table_of(comparison, "summary", columns, notes, published, **sampled)


def _mce_columns(scope: Scope, group: str, baseline: Entry) -> Columns:
    """Return the columns for mCE and relative mCE against the baseline."""

    def error(of: Statistic) -> CellMaker:
        return lambda entry: Estimate.of_runs(
            [float(of(run.scores)) for run in entry.runs],
            is_sampled=any(side.is_sampled(scope.mean) for side in (entry, baseline)),
        )

    return {
        Column(scope.key(key), ERROR_HEADINGS[key], group, "lowest"): error(of)
        for key, of in scope.errors(baseline.scores).items()
    }


def _lacks_relative_mce(baseline: Entry, scopes: Sequence[Scope]) -> list[bool]:
    """Tell, for each set of conditions that the baseline has, whether relative mCE is undefined."""
    own = [baseline.scores.over(scope.conditions) for scope in scopes if baseline.has(scope)]
    return [bool(np.isnan(scores.relative_mce(scores))) for scores in own]


def _baseline_notes(baseline: Entry, scopes: Sequence[Scope]) -> list[str]:
    notes = [f"Baseline: {baseline.label}. Gains are paired, image by image."]
    if any(_lacks_relative_mce(baseline, scopes)):
        notes.append(
            "Relative mCE is left out. It divides by the points that the baseline loses to each "
            f"corruption, and one of those losses is under {MIN_BASELINE_DROP:g} point."
        )
    return notes


def attacks_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    """Yield a table of scores under each adversarial attack, if any result includes an attack."""
    entries = [entry for entry in comparison.entries if entry.attacks]
    if not entries:
        return
    found = {attack for entry in entries for attack in entry.attacks}
    attacks = sorted(found, key=attrgetter("kind", "epsilon", "step", "seed", "iterations"))
    columns = {CLEAN_COLUMN: scored(CLEAN_SCORE)}
    for attack in attacks:
        column = Column(attack.name, str(attack.iterations), attack.budget)
        columns[column] = scored(score_of(attack.name))
    subject = f"{comparison.metric.title} under attack, by iterations"
    yield table_of(replace(comparison, entries=entries), subject, columns)


def styled(made: Sequence[Table], comparisons: Sequence[Comparison], style: Style) -> list[Table]:
    """Return the tables with a number style applied, and with notes that explain their intervals.

    The reasons for missing intervals are given only once, under the first table that lacks some.
    """
    reasons = (t for c in comparisons for t in (*interval_warning(c), *condition_warning(c)))
    unsaid = list(dict.fromkeys(reasons))
    noted = []
    for table in (replace(table, style=style) for table in made):
        notes = [*table.notes, *(() if table.has_intervals else margin_notes(table))]
        if table.has_margins:
            notes.append(MARGIN_NOTE)
        if table.has_intervals:
            notes.append(INTERVAL_NOTE)
        if table.lacks_intervals:
            notes += unsaid
            unsaid = []
        noted.append(replace(table, notes=notes))
    return noted


def benchmarks_table(comparisons: Sequence[Comparison]) -> Table:
    """Return one table with several benchmarks side by side, and a row for each model name."""
    columns: list[Column] = []
    notes = []
    by_label: dict[str, list[Row]] = {}
    titles = [comparison.title for comparison in comparisons]
    for number, comparison in enumerate(comparisons, 1):
        group = comparison.title + (f" ({number})" if titles.count(comparison.title) > 1 else "")
        mild_noise, noise_notes = _mild_noise(comparison)
        own = clean_columns(comparison) | _means(comparison) | mild_noise
        own = {c._replace(key=f"{group} {c.key}", group=group): of for c, of in own.items()}
        columns += own
        for entry in comparison.entries:
            by_label.setdefault(entry.label, []).append(row_of(entry, own, comparison))
        texts = [
            *benchmark_notes(comparison),
            settings_note(comparison.entries),
            *noise_notes,
            *scope_notes(comparison),
            *sample_notes(comparison.entries),
            *doubt_notes(comparison.entries),
        ]
        notes.append(f"{group}: {' '.join(texts)}")
    rows = [
        Row(
            label,
            {key: value for row in parts for key, value in row.values.items()},
            list(dict.fromkeys(mark for row in parts for mark in row.marks)),
            "; ".join(dict.fromkeys(row.settings for row in parts)),
            ranked=True,
            doubts=[doubt for row in parts for doubt in row.doubts],
            sample=min((row.sample for row in parts if row.sample), default=None),
            unranked_in=[key for row in parts if not row.ranked for key in row.values],
        )
        for label, parts in by_label.items()
    ]
    entries = [entry for comparison in comparisons for entry in comparison.entries]
    notes += [*mark_notes((row.label, row.marks) for row in rows), *spread_notes(entries)]
    metrics = {c.metric.name: c.metric.title for c in comparisons}
    ids = " ".join(c.description.id for c in comparisons)
    title = f"{' and '.join(metrics.values())}, clean and corrupted"
    metadata = {"benchmark": ids, "metric": " ".join(metrics)}
    return Table(title, "Model", columns, rows, notes, metadata)


TABLES_BY_NAME: dict[str, Callable[[Comparison, Sequence[Published]], Iterator[Table]]] = {
    "summary": summary_table,
    "corruptions": corruptions_table,
    "severities": severities_table,
    "extras": extras_table,
    "classes": classes_table,
    "metrics": metrics_table,
    "confidence": confidence_tables,
    "boundaries": boundary_tables,
    "sizes": sizes_table,
    "attacks": attacks_table,
}
