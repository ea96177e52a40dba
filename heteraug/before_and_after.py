"""A text summary that compares a model's benchmark results before and after fine-tuning."""

import math
import shlex
from collections.abc import Iterator
from pathlib import Path

from evaluator.metrics.segmentation import Metric
from evaluator.reports.clean_agreement import clean_agreement
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.gate import shrunken_regions
from evaluator.reports.grouping import compare
from evaluator.reports.notes import doubt_notes, interval_warning, training_notes
from evaluator.reports.numbers import interval_text, marked_text
from evaluator.reports.scope import CLEAN_SCORE, Statistic

NOTABLE_LOSS = 1.0  # a drop in the clean score of more points than this adds advice


def describe_change(before: Path, after: Path) -> Iterator[str]:
    """Yield lines of text that compare the result files from before and after a fine-tuning.

    They give each score's paired gain with its 95% interval, and warn if the model got worse.
    """
    (comparison,) = compare([before, after], Metric(), baseline=before)
    old = comparison.baseline
    assert old is not None
    new = next(entry for entry in comparison.entries if entry is not old)
    intervals = "" if any(interval_warning(comparison)) else ", with the 95% interval of each gain"
    yield f"Before and after, on {comparison.images:,} images{intervals}:"
    for title, statistic in _statistics(comparison).items():
        gain = new.gain(statistic, over=old)
        scores = " → ".join(marked_text(entry.estimate(statistic)) for entry in (old, new))
        change = f"{marked_text(gain, signed=True)} {interval_text(gain, signed=True)}".rstrip()
        yield f"  {title}: {scores}, {change}"
    yield from interval_warning(comparison)
    yield from training_notes([new])
    yield from doubt_notes([old, new])
    if comparison.metric.is_stability:
        yield from clean_agreement(new, old)
        yield from shrunken_regions(new, old)
    else:
        yield from _clean_loss(old, new)
    scope = comparison.scopes[-1]
    if new.has(scope) and not new.gain(scope.mean, over=old).low > 0:
        yield "These images do not show that the fine-tuned model is more robust than the original."
    command = ["evaluator", "report", str(after), "--baseline", str(before), "--out", "report.html"]
    yield f"For the full report: {shlex.join(command)}"


def _statistics(comparison: Comparison) -> dict[str, Statistic]:
    """Return the scores that the summary shows, keyed by their titles."""
    title, scope = comparison.metric.title, comparison.scopes[-1]
    found = {} if comparison.metric.is_stability else {f"Clean {title}": CLEAN_SCORE}
    if all(entry.has(scope) for entry in comparison.entries):
        heading = comparison.mean_heading(scope)
        found[heading if scope.is_full else f"{title} in {scope.count_text}"] = scope.mean
    return found | {f"{title} on {name}": own.mean for name, own in comparison.extra_scopes.items()}


def _clean_loss(old: Entry, new: Entry) -> Iterator[str]:
    """Yield a sentence about the drop in the score on clean images, if it dropped."""
    gain = new.gain(CLEAN_SCORE, over=old)
    if gain.value >= 0:
        return
    fall = f"The clean score fell by {-gain.value:.2f} points"
    if gain.high < 0:
        fall += ", so the fine-tuned model is worse on clean images."
    else:
        fall += "." if math.isnan(gain.high) else ", which may be chance."
    advice = " Keep the original, or try again with a lower --set optimizer.learning_rate."
    yield fall + (advice if gain.value < -NOTABLE_LOSS else "")
