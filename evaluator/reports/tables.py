"""The report's tables, for one comparison."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

import numpy as np

from evaluator import diagnosis
from evaluator.choices import METRICS
from evaluator.metrics import bootstrap
from evaluator.metrics.segmentation import class_iou, compute, left_right_confusion
from evaluator.reports.comparison import Comparison, Entry
from evaluator.reports.published import Published
from evaluator.reports.table import Column, Row, Table, Value
from manifests.conditions import CLEAN, CORRUPTED, CORRUPTIONS, GROUP_OF, GROUPS, SEVERITIES

NOISE3_DATASET = "voc2012"


def short_title(corruption: str) -> str:
    """`Defocus`, under the heading `Blur`."""
    word = corruption.split("_")[0]
    return word.upper() if word == "jpeg" else word.capitalize()


def long_title(corruption: str) -> str:
    return " ".join([short_title(corruption), *corruption.split("_")[1:]])


def _row(entry: Entry, values: dict[str, Value]) -> Row:
    return Row(
        entry.label, values, entry.marks, entry.result.provenance.test_settings, entry.ranked
    )


def _table(
    comparison: Comparison,
    subject: str,
    columns: list[Column],
    rows: list[Row],
    notes: Sequence[str] = (),
    *,
    first_heading: str = "Model",
    entries: Sequence[Entry] = (),
    metric: str = "",
) -> Table:
    description = comparison.description
    settings = comparison.settings_note(entries or comparison.entries)
    facts = {
        "benchmark": description.id,
        "dataset": description.dataset.name,
        "split": description.split,
        "metric": metric or comparison.metric,
        "absent_classes": comparison.entries[0].absent_classes,
    }
    all_notes = [*comparison.benchmark_notes(), settings, *notes]
    return Table(f"{comparison.title}: {subject}", first_heading, columns, rows, all_notes, facts)


def _published_rows(published: Sequence[Published]) -> tuple[list[Row], list[str]]:
    rows = [Row(p.name, dict(p.scores), ["published", p.basis], p.source) for p in published]
    sources = "; ".join(dict.fromkeys(p.source for p in published if p.source))
    note = "Published rows were measured on other images, and are not ranked."
    return rows, [note + (f" From: {sources}." if sources else "")] if rows else []


def _noise3(comparison: Comparison) -> tuple[list[Column], list[str]]:
    if comparison.description.dataset.name != NOISE3_DATASET:
        return [], []
    column = Column("corrupted_noise3", "Noise 1–3")
    return [column], ["Noise 1–3: the mean with each noise at severities 1 to 3, the rule for VOC."]


def corruptions_table(comparison: Comparison, published: Sequence[Published]) -> Iterator[Table]:
    """The paper's main form."""
    noise3, notes = _noise3(comparison)
    columns = [
        Column("clean", "Clean"),
        *(Column(c, short_title(c), GROUP_OF[c].capitalize()) for c in CORRUPTIONS),
        Column("corrupted", f"{comparison.metric_title}_c"),
        *noise3,
    ]
    rows = []
    for entry in comparison.entries:
        values: dict[str, Value] = dict(zip(CORRUPTIONS, entry.scores.by_corruption, strict=True))
        for key in ("clean", "corrupted", "corrupted_noise3"):
            values[key] = float(getattr(entry.scores, key))
        rows.append(_row(entry, values))
    typed, sources = _published_rows(published)
    subject = f"{comparison.metric_title} by corruption, mean of five severities"
    yield _table(comparison, subject, columns, rows + typed, notes + sources)


def severities_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    keys = [f"severity_{severity}" for severity in SEVERITIES]
    columns = [Column(key, key[-1], "Severity") for key in keys] + [Column("mean", "Mean")]
    for entry in comparison.entries:
        cells, settings = entry.scores.cells, entry.result.provenance.test_settings
        lines = [*zip(map(long_title, CORRUPTIONS), cells, strict=True), ("Mean", cells.mean(0))]
        rows = [
            Row(title, dict(zip([*keys, "mean"], [*line, line.mean()], strict=True)), (), settings)
            for title, line in lines
        ]
        table = _table(
            comparison,
            f"{comparison.metric_title} of {_row(entry, {}).marked_label} by severity",
            columns,
            rows,
            [f"Clean: {columns[0].text(float(entry.scores.clean))}."],
            first_heading="Corruption",
            entries=[entry],
        )
        table.facts["model"] = _row(entry, {}).marked_label
        yield table


def class_scores(entry: Entry) -> tuple[np.ndarray, np.ndarray]:
    """Each class's IoU when clean, and its mean over the 80 conditions."""
    counts, classes = entry.result.counts, len(entry.result.classes)

    def iou(name: str) -> np.ndarray:
        return np.nan_to_num(class_iou(*counts[name].totals)) if name in counts else missing

    missing = np.full(classes, np.nan)
    clean, corrupted = iou(CLEAN.name), np.mean([iou(c.name) for c in CORRUPTED], axis=0)
    if entry.absent_classes == "skip":
        absent = np.isin(entry.result.classes, diagnosis.absent_classes(entry.result))
        return np.where(absent, np.nan, clean), np.where(absent, np.nan, corrupted)
    return clean, corrupted


def classes_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    names = comparison.description.dataset.classes
    scores = {entry: class_scores(entry) for entry in comparison.entries}
    for index, state in enumerate(("clean", "corrupted")):
        rows = [_row(e, dict(zip(names, both[index], strict=True))) for e, both in scores.items()]
        columns = [Column(name, name) for name in names]
        table = _table(comparison, f"IoU by class, {state}", columns, rows, metric="iou")
        table.facts["images"] = state
        yield table


def summary_table(comparison: Comparison, published: Sequence[Published]) -> Iterator[Table]:
    """The form of the ablation and test-time tables."""
    title, baseline = comparison.metric_title, comparison.baseline
    columns = []
    for key, group, heading in (
        ("clean", "Clean", title),
        ("corrupted", "Corrupted", f"{title}_c"),
    ):
        columns += [Column(key, heading, group), _interval_column(key, group)]
    other = "f1" if comparison.metric == "miou" else "miou"
    columns.append(Column(f"{other}_c", f"{METRICS[other]}_c", "Corrupted"))
    noise3, notes = _noise3(comparison)
    columns += [*noise3, Column("retention", "Retention")]
    if baseline:
        for key, heading in (("clean", "Clean"), ("corrupted", f"{title}_c")):
            gain = Column(f"{key}_gain", heading, "Gain over the baseline", signed=True)
            columns += [gain, _interval_column(gain.key, gain.group, signed=True)]
        columns += [
            Column("mce", "mCE", best="lowest"),
            Column("relative_mce", "Rel. mCE", best="lowest"),
        ]
        notes.append(f"Baseline: {baseline.label}. Gains are paired, on the same resamples.")

    rows = []
    for entry in comparison.entries:
        values: dict[str, Value] = {
            f"{other}_c": float(entry.scores_by(other).corrupted),
            "corrupted_noise3": float(entry.scores.corrupted_noise3),
            "retention": float(entry.scores.retention),
        }
        for key in ("clean", "corrupted"):
            values[key], values[f"{key}_interval"] = entry.estimate(attrgetter(key))
            if baseline and entry is not baseline:
                gained = entry.estimate(attrgetter(key), over=baseline)
                values[f"{key}_gain"], values[f"{key}_gain_interval"] = gained
        if baseline:
            values["mce"] = float(entry.scores.mce(baseline.scores))
            values["relative_mce"] = float(entry.scores.relative_mce(baseline.scores))
        rows.append(_row(entry, values))
    notes.append(
        f"Intervals come from {bootstrap.RESAMPLES:,} resamples of the images, and do not cover "
        "the chance of training."
    )
    notes += diagnosis.rare_class_warning(comparison.entries[0].result)
    typed, sources = _published_rows(published)
    yield _table(comparison, "summary", columns, rows + typed, notes + sources)


def _interval_column(key: str, group: str, *, signed: bool = False) -> Column:
    return Column(f"{key}_interval", "95% interval", group, None, signed, is_interval=True)


def left_right_shares(entry: Entry) -> tuple[float, float]:
    """The left/right confusion when clean, and pooled over the 80 conditions."""
    counts, pairs = entry.result.counts, entry.result.description.dataset.pairs

    def share(names: list[str]) -> float:
        if not all(name in counts for name in names):
            return np.nan
        return left_right_confusion(np.sum([counts[n].confusion for n in names], axis=0), pairs)

    return share([CLEAN.name]), share([condition.name for condition in CORRUPTED])


def metrics_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    """Every metric, and the report's metric by group of corruptions."""
    for index, state in enumerate(("clean", "corrupted")):
        columns = [Column(key, title) for key, title in METRICS.items()]
        if comparison.description.dataset.pairs:
            columns.append(Column("left_right_confusion", "Left/right confusion", best="lowest"))
        if state == "corrupted":
            heading = f"{comparison.metric_title} by group"
            columns += [Column(group, group.capitalize(), heading) for group in GROUPS]
        rows = []
        for entry in comparison.entries:
            values: dict[str, Value] = {
                m: float(getattr(entry.scores_by(m), state)) for m in METRICS
            }
            values |= zip(GROUPS, entry.scores.by_group, strict=True)
            rows.append(
                _row(entry, values | {"left_right_confusion": left_right_shares(entry)[index]})
            )
        table = _table(comparison, f"all metrics, {state}", columns, rows)
        table.facts["images"] = state
        yield table


def attacks_table(comparison: Comparison, _: Sequence[Published]) -> Iterator[Table]:
    entries = [entry for entry in comparison.entries if entry.result.attacks]
    if not entries:
        return
    found = {attack for entry in entries for attack in entry.result.attacks}
    attacks = sorted(found, key=attrgetter("epsilon", "step", "seed", "iterations"))
    columns = [
        Column("clean", "Clean"),
        *(Column(a.name, str(a.iterations), a.budget) for a in attacks),
    ]
    rows = []
    for entry in entries:
        values: dict[str, Value] = {"clean": float(entry.scores.clean)}
        for attack, counts in entry.result.attacks.items():
            values[attack.name] = float(compute(entry.metric, *counts.totals, entry.absent_classes))
        rows.append(_row(entry, values))
    subject = f"{comparison.metric_title} under attack, by iterations"
    yield _table(comparison, subject, columns, rows, entries=entries)


TABLES_BY_NAME: dict[str, Callable[[Comparison, Sequence[Published]], Iterator[Table]]] = {
    "summary": summary_table,
    "corruptions": corruptions_table,
    "severities": severities_table,
    "classes": classes_table,
    "metrics": metrics_table,
    "attacks": attacks_table,
}
