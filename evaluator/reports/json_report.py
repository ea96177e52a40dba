"""Every number of a report as JSON: in per cent, unrounded, and null where it does not exist."""

import json
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from evaluator import diagnosis
from evaluator.choices import METRICS
from evaluator.metrics.counts import Counts
from evaluator.metrics.segmentation import class_iou, compute, left_right_confusion
from evaluator.reports.comparison import Comparison, Entry, Statistic
from evaluator.reports.published import Published
from evaluator.results import number
from manifests.conditions import CLEAN, CONDITIONS_BY_NAME, CORRUPTIONS, GROUPS

FORMAT_VERSION = 1


def as_json(comparisons: Sequence[Comparison], published: Sequence[Published] = ()) -> str:
    body = {
        "format_version": FORMAT_VERSION,
        "results": [_entry(entry, c) for c in comparisons for entry in c.entries],
        "published": [row.model_dump() for row in published],
    }
    return json.dumps(body, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _entry(entry: Entry, comparison: Comparison) -> dict[str, Any]:
    result, baseline = entry.result, comparison.baseline
    cells: dict[str, dict[str, Any]] = {}
    for name, counts in result.counts.items():
        if name != CLEAN.name:
            corruption, severity = CONDITIONS_BY_NAME[name]
            cells.setdefault(corruption, {})[str(severity)] = _cell(entry, counts)
    by_metric = {metric: entry.scores_by(metric) for metric in METRICS}

    def means(names: Sequence[str], of: Statistic) -> dict[str, Any]:
        columns = {metric: of(scores) for metric, scores in by_metric.items()}
        return {n: {m: number(v[i]) for m, v in columns.items()} for i, n in enumerate(names)}

    body = {
        "name": result.name,
        "benchmark": result.benchmark,
        "dataset": result.description.dataset.name,
        "split": result.description.split,
        "images": len(result.description.ids),
        "complete": result.complete,
        "verified": result.provenance.verified,
        "test_settings": result.provenance.test_settings,
        **{f"{metric}_c": number(scores.corrupted) for metric, scores in by_metric.items()},
        "miou_c_noise3": number(by_metric["miou"].corrupted_noise3),
        "classes": result.classes,
        "absent_classes": diagnosis.absent_classes(result),
        "absent_class_rule": entry.absent_classes,
        "metric": entry.metric,
        "retention": number(entry.scores.retention),
        "estimates": _estimates(entry, None),
        "baseline": None,
        "clean": _cell(entry, result.counts[CLEAN.name]) if CLEAN.name in result.counts else None,
        "groups": means(list(GROUPS), attrgetter("by_group")),
        "corruptions": means(CORRUPTIONS, attrgetter("by_corruption")),
        "cells": cells,
        "attacks": [a.model_dump() | _cell(entry, counts) for a, counts in result.attacks.items()],
        "notes": list(comparison.benchmark_notes()),
        "warnings": [*diagnosis.suspicions(result), *diagnosis.rare_class_warning(result)],
        "provenance": result.provenance.model_dump(mode="json"),
    }
    if baseline:
        body["baseline"] = {
            "name": baseline.label,
            "mce": number(entry.scores.mce(baseline.scores)),
            "relative_mce": number(entry.scores.relative_mce(baseline.scores)),
            "gains": _estimates(entry, baseline),
        }
    return body


def _cell(entry: Entry, counts: Counts) -> dict[str, Any]:
    cell: dict[str, Any] = {
        m: number(compute(m, *counts.totals, entry.absent_classes)) for m in METRICS
    }
    ious = class_iou(*counts.totals)
    cell["class_iou"] = list(
        map(number, ious if entry.absent_classes == "skip" else np.nan_to_num(ious))
    )
    pairs = entry.result.description.dataset.pairs
    return cell | {"left_right_confusion": number(left_right_confusion(counts.confusion, pairs))}


def _estimates(entry: Entry, over: Entry | None) -> dict[str, Any]:
    statistics: dict[str, Statistic] = {
        k: attrgetter(k) for k in ("clean", "corrupted", "retention")
    }
    for index, group in enumerate(GROUPS):
        statistics[group] = lambda scores, index=index: scores.by_group[..., index]  # type: ignore[misc]
    estimates = {key: entry.estimate(statistic, over) for key, statistic in statistics.items()}
    return {
        key: {"value": number(value), "low": number(low), "high": number(high)}
        for key, (value, (low, high)) in estimates.items()
    }
