"""The JSON report. Its scores are in per cent and unrounded, and a missing score is null."""

import json
from collections.abc import Sequence
from typing import Any

from evaluator.choices import METRICS, STABILITIES
from evaluator.metrics.jackknife import Estimate
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import metrics_of, number, percent
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.notes import (
    benchmark_notes,
    condition_warning,
    extras_notes,
    interval_warning,
    training_notes,
)
from evaluator.reports.published import Published
from evaluator.reports.scope import FULL, Scope, Statistic, mean_of, score_of
from evaluator.reports.summary import Summary
from evaluator.results.sizes import SizeGroup
from manifests.conditions import CLEAN, CORRUPTIONS

FORMAT_VERSION = 1


def as_json(comparisons: Sequence[Comparison], published: Sequence[Published] = ()) -> str:
    """Return the JSON report: every result's scores, the means over seeds, and published rows."""
    entries = [(entry, comparison) for comparison in comparisons for entry in comparison.entries]
    body = {
        "format_version": FORMAT_VERSION,
        "results": [_run(run, entry, c) for entry, c in entries for run in entry.runs],
        "seeds": [_seeds(entry, c) for entry, c in entries if len(entry.runs) > 1],
        "published": [row.model_dump() for row in published],
    }
    return json.dumps(body, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _run(run: Summary, entry: Entry, comparison: Comparison) -> dict[str, Any]:
    alone = Entry(entry.label, [run], entry.test_settings)
    description = run.description
    by_metric = {name: run.scores_by(name) for name in metrics_of(description.dataset)}
    by_metric |= run.measured

    exact = {metric: scores.without(run.inexact) for metric, scores in by_metric.items()}

    def cell(name: str) -> dict[str, Any]:
        return {
            **_scores(by_metric, score_of(name), alone),
            "class_iou": list(map(number, run.metric.class_iou(*run.totals[name]))),
            "left_right_confusion": number(percent(*run.sides[name])),
        }

    cells: dict[str, dict[str, Any]] = {}
    for condition in entry.conditions:
        if condition != CLEAN:
            cells.setdefault(condition.corruption, {})[str(condition.severity)] = cell(
                condition.name
            )
    subset = comparison.scopes[-1]
    doubts = [doubt.text for doubt in run.doubts]
    return {
        "name": run.provenance.name,
        "label": entry.label,
        "benchmark": description.id,
        "reference": comparison.reference,
        "dataset": description.dataset.name,
        "split": description.split,
        "images": run.images,
        "complete": run.complete,
        "sample": run.sample,
        "verified": run.provenance.verified,
        "test_settings": entry.test_settings,
        "input": run.provenance.input,
        **{f"{metric}_c": None for metric in METRICS | STABILITIES},
        **{f"{metric}_c": number(scores.corrupted) for metric, scores in exact.items()},
        "miou_c_noise3": number(exact["miou"].corrupted_noise3) if "miou" in exact else None,
        "mpc": None if run.metric.is_stability else number(exact[run.metric.name].mpc),
        "foreground_share": run.foreground_share,
        "classes": description.dataset.classes,
        "absent_classes": comparison.absent_classes,
        "absent_class_rule": run.metric.absent_classes,
        "metric": run.metric.name,
        "retention": number(exact[run.metric.name].retention),
        "estimates": {k: _fields(alone.estimate(of)) for k, of in _statistics(comparison).items()},
        "baseline": _against_baseline(alone, comparison),
        "clean": cell(CLEAN.name) if CLEAN in entry.conditions else None,
        **_breakdown(by_metric, FULL, alone),
        "subset": None if subset.is_full else _subset(by_metric, subset, alone),
        "cells": {name: found for name, found in cells.items() if name in CORRUPTIONS},
        "extras": {name: found for name, found in cells.items() if name not in CORRUPTIONS},
        "sizes": {size: _size_group(group, subset, alone) for size, group in run.thirds.items()},
        "attacks": [attack.model_dump() | cell(attack.name) for attack in run.attacks],
        "notes": [
            *benchmark_notes(comparison),
            *extras_notes(comparison),
            *training_notes([entry]),
        ],
        "doubts": doubts,
        "warnings": [
            *doubts,
            *interval_warning(comparison),
            *condition_warning(comparison.alone(alone)),
        ],
        "provenance": run.provenance.model_dump(mode="json"),
    }


def _scores(by_metric: dict[str, Scores], of: Statistic, entry: Entry) -> dict[str, Any]:
    """Return a statistic's value in each metric.

    A sampled statistic also gets the key `estimate`, with its value and interval in the report's
    metric.
    """
    scores = {metric: number(of(found)) for metric, found in by_metric.items()}
    return scores | {"estimate": _fields(entry.estimate(of))} if entry.is_sampled(of) else scores


def _breakdown(by_metric: dict[str, Scores], scope: Scope, entry: Entry) -> dict[str, Any]:
    return {
        "groups": {name: _scores(by_metric, scope.of_group(name), entry) for name in scope.groups},
        "corruptions": {
            name: _scores(by_metric, mean_of(scope.of_corruption(name)), entry)
            for name in scope.corruptions
        },
    }


def _subset(by_metric: dict[str, Scores], scope: Scope, entry: Entry) -> dict[str, Any]:
    return {
        "conditions": [condition.name for condition in scope.conditions],
        "mean": _scores(by_metric, scope.mean, entry),
        **_breakdown(by_metric, scope, entry),
    }


def _size_group(group: SizeGroup, scope: Scope, entry: Entry) -> dict[str, Any]:
    """Return the JSON for one subject size (small, medium or large), in the report's metric."""
    return {
        "images": group.images,
        "foreground_range": list(map(float, group.shares)),
        "absent_classes": group.absent_classes,
        "estimated": entry.is_sampled(scope.mean),
        "clean": number(group.scores.clean),
        **{found.mean_key: number(found.mean(group.scores)) for found in (FULL, scope)},
    }


def _seeds(entry: Entry, comparison: Comparison) -> dict[str, Any]:
    estimates = {key: entry.estimate(of) for key, of in _statistics(comparison).items()}
    return {
        "label": entry.label,
        "benchmark": comparison.description.id,
        "runs": len(entry.runs),
        "sample": entry.sample,
        "estimates": {k: _fields(e) | {"std": number(e.deviation)} for k, e in estimates.items()},
        "baseline": _against_baseline(entry, comparison),
        "doubts": entry.doubts,
    }


def _against_baseline(entry: Entry, comparison: Comparison) -> dict[str, Any] | None:
    baseline = comparison.baseline
    if baseline is None:
        return None
    errors = {
        scope.key(key): number(of(entry.scores))
        for scope in comparison.scopes
        for key, of in scope.errors(baseline.scores).items()
    }
    return {
        "name": baseline.label,
        "sample": baseline.sample,
        **errors,
        "gains": {
            k: _fields(entry.gain(of, baseline)) for k, of in _statistics(comparison).items()
        },
    }


def _statistics(comparison: Comparison) -> dict[str, Statistic]:
    extras = {f"extra_{name}": scope.mean for name, scope in comparison.extra_scopes.items()}
    return {key: of for scope in comparison.scopes for key, of in scope.statistics.items()} | extras


def _fields(estimate: Estimate) -> dict[str, float | None]:
    return dict(zip(("value", "low", "high"), map(number, estimate), strict=True))
