"""The summary of scores that `evaluator run` and `evaluator score` print when they finish."""

from collections import defaultdict
from collections.abc import Iterator

from evaluator.measures import OPTIONAL_MEASURES
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import Metric, number
from evaluator.reports.numbers import ESTIMATED
from evaluator.reports.scope import severities_text
from evaluator.results.result import Result
from evaluator.results.totals import optional_measure_scores, optional_measure_totals
from manifests.conditions import CLEAN, CORRUPTIONS, Condition, conditions_among


def closing_text(result: Result) -> str:
    """Return a result's headline scores, and a line for each score that the headline leaves out.

    Those lines cover extra corruptions, attacks, optional measures and, in a partial run, each
    corruption.
    """
    scores = result.scores()
    lines = [
        *_corruption_lines(result, scores),
        *_attack_lines(result, scores),
        *_measure_lines(result),
    ]
    return "\n  ".join([f"{result.headline}.", *lines])


def _corruption_lines(result: Result, scores: Scores) -> Iterator[str]:
    """Yield a line with each extra corruption's score or, in a partial run, every corruption's."""
    metric = Metric().on(result.dataset)
    by_corruption: dict[str, list[Condition]] = defaultdict(list)
    for condition in conditions_among(result.counts):
        if condition != CLEAN and (result.missing or condition.corruption not in CORRUPTIONS):
            by_corruption[condition.corruption].append(condition)
    for name, own in by_corruption.items():
        mark = ESTIMATED * any(condition.name in result.samples for condition in own)
        levels = severities_text(condition.severity for condition in own)
        yield f"{name} at {levels}: {metric.in_a_sentence} {mark}{scores.mean(own):.2f}"


def _attack_lines(result: Result, scores: Scores) -> Iterator[str]:
    for attack in result.attack_settings:
        iterations = f"{attack.iterations} iteration{'s' * (attack.iterations > 1)}"
        yield f"{attack.budget}, {iterations}: mIoU {scores[attack.name]:.2f}"


def _measure_lines(result: Result) -> Iterator[str]:
    titles = {
        key: own.title for measure in OPTIONAL_MEASURES for key, own in measure.headings.items()
    }
    corrupted = [c for c in conditions_among(result.counts) if c.corruption in CORRUPTIONS]
    where = f"corrupted {ESTIMATED * bool(result.sample)}"
    for key, scores in optional_measure_scores(result, optional_measure_totals(result)).items():
        values = {"clean ": number(scores.clean), where: number(scores.mean(corrupted))}
        if known := [f"{name}{value:.2f}" for name, value in values.items() if value is not None]:
            yield f"{titles[key]}: {', '.join(known)}"
