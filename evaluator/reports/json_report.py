"""Every number of a report as JSON: in per cent, unrounded, and null where it does not exist."""

import json
from collections.abc import Sequence
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from evaluator.choices import METRICS
from evaluator.metrics.segmentation import number, percent
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry, Run, Statistic
from evaluator.reports.published import Published
from manifests.conditions import CLEAN, CORRUPTIONS, GROUPS, conditions_among

FORMAT_VERSION = 1
STATISTICS: dict[str, Statistic] = {
    **{key: attrgetter(key) for key in ("clean", "corrupted", "retention")},
    **{group: methodcaller("of_group", group) for group in GROUPS},
}


def as_json(comparisons: Sequence[Comparison], published: Sequence[Published] = ()) -> str:
    entries = [(entry, comparison) for comparison in comparisons for entry in comparison.entries]
    body = {
        "format_version": FORMAT_VERSION,
        "results": [_run(run, entry, c) for entry, c in entries for run in entry.runs],
        "seeds": [_seeds(entry, c) for entry, c in entries if len(entry.runs) > 1],
        "published": [row.model_dump() for row in published],
    }
    return json.dumps(body, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _run(run: Run, entry: Entry, comparison: Comparison) -> dict[str, Any]:
    alone, description = Entry(entry.label, [run], entry.test_settings), run.description
    cells: dict[str, dict[str, Any]] = {}
    for condition in conditions_among(run.conditions):
        if condition != CLEAN:
            cells.setdefault(condition.corruption, {})[str(condition.severity)] = _cell(
                run, condition.name
            )
    by_metric = {metric: run.scores_by(metric) for metric in METRICS}
    doubts = [doubt.text for doubt in run.doubts]

    def means(names: Sequence[str], of: Statistic) -> dict[str, Any]:
        columns = {metric: of(scores) for metric, scores in by_metric.items()}
        return {n: {m: number(v[i]) for m, v in columns.items()} for i, n in enumerate(names)}

    return {
        "name": run.provenance.name,
        "label": entry.label,
        "benchmark": description.id,
        "reference": comparison.reference,
        "dataset": description.dataset.name,
        "split": description.split,
        "images": run.images,
        "complete": run.complete,
        "verified": run.provenance.verified,
        "test_settings": entry.test_settings,
        "input": run.provenance.input,
        **{f"{metric}_c": number(scores.corrupted) for metric, scores in by_metric.items()},
        "miou_c_noise3": number(by_metric["miou"].corrupted_noise3),
        "mpc": number(run.mpc),
        "classes": description.dataset.classes,
        "absent_classes": comparison.absent_classes,
        "absent_class_rule": run.metric.absent_classes,
        "metric": run.metric.name,
        "retention": number(run.scores.retention),
        "estimates": _estimates(alone, None),
        "baseline": _against(alone, comparison.baseline),
        "clean": _cell(run, CLEAN.name) if CLEAN.name in run.conditions else None,
        "groups": means(list(GROUPS), attrgetter("by_group")),
        "corruptions": means(CORRUPTIONS, attrgetter("by_corruption")),
        "cells": {name: found for name, found in cells.items() if name in CORRUPTIONS},
        "extras": {name: found for name, found in cells.items() if name not in CORRUPTIONS},
        "attacks": [attack.model_dump() | _cell(run, attack.name) for attack in run.attacks],
        "notes": [*comparison.benchmark_notes(), *comparison.extras_notes()],
        "doubts": doubts,
        "warnings": [*doubts, *comparison.rare_class_warning()],
        "provenance": run.provenance.model_dump(mode="json"),
    }


def _seeds(entry: Entry, comparison: Comparison) -> dict[str, Any]:
    estimates = _estimates(entry, None)
    for key, of in STATISTICS.items():
        estimates[key]["std"] = number(np.std([of(run.scores) for run in entry.runs], ddof=1))
    return {
        "label": entry.label,
        "benchmark": comparison.description.id,
        "runs": len(entry.runs),
        "estimates": estimates,
        "baseline": _against(entry, comparison.baseline),
        "doubts": entry.doubts,
    }


def _against(entry: Entry, baseline: Entry | None) -> dict[str, Any] | None:
    if baseline is None:
        return None
    return {
        "name": baseline.label,
        "mce": number(entry.scores.mce(baseline.scores)),
        "relative_mce": number(entry.scores.relative_mce(baseline.scores)),
        "gains": _estimates(entry, baseline),
    }


def _cell(run: Run, name: str) -> dict[str, Any]:
    return {
        **{metric: number(run.score(name, metric)) for metric in METRICS},
        "class_iou": list(map(number, run.metric.class_iou(*run.totals[name]))),
        "left_right_confusion": number(percent(*run.sides[name])),
    }


def _estimates(entry: Entry, over: Entry | None) -> dict[str, Any]:
    estimates = {key: entry.estimate(statistic, over) for key, statistic in STATISTICS.items()}
    return {
        key: {"value": number(value), "low": number(low), "high": number(high)}
        for key, (value, (low, high)) in estimates.items()
    }
