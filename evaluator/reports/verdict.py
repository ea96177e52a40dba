"""The answer that opens a report or a board: which model is most robust, and what hurts it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evaluator.metrics.jackknife import Estimate
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.numbers import value_text
from evaluator.reports.scope import Scope
from evaluator.reports.titles import in_a_sentence, listed
from evaluator.reports.weakness import weakness_of

# Two trainings of one recipe can differ by this many points. Ours have deviations of up to 0.7.
SEED_NOISE = 2.0


class Verdict(NamedTuple):
    """A comparison's ranking in words.

    Attributes:
        winner: One sentence that names the best model and its score.
        details: Its lead, its weakest point, and the best model under each extra corruption.
        caveats: What the intervals do not cover, such as training seeds and extra data.
    """

    winner: str
    details: list[str]
    caveats: list[str]

    @property
    def answer(self) -> str:
        return " ".join([self.winner, *self.details])


def verdict_of(comparison: Comparison) -> Verdict | None:
    """Put the comparison's ranking into words. There is no verdict if nothing corrupted was run."""
    contenders, scope = comparison.ranking.contenders, comparison.ranking.scope
    sentences: list[str] = []
    if contenders:
        where = "under corruption" if scope.is_full else f"in {scope.count_text}"
        sentences += _answer(comparison, scope, contenders, where)
        if weakness := weakness_of(contenders[0], comparison):
            sentences.append(weakness.sentence)
    elif any(entry.has(entry.scope) for entry in comparison.entries):
        sentences.append("No model here can be ranked.")
    for name, own in comparison.extra_scopes.items():
        rivals = comparison.ranking.contenders_on(own)
        if len(rivals) > 1 or (rivals and not contenders):
            sentences += _answer(comparison, own, rivals, f"under {in_a_sentence(name)}", name)
    if not sentences:
        return None
    return Verdict(sentences[0], sentences[1:], list(_caveats(comparison)))


def _answer(
    comparison: Comparison, scope: Scope, contenders: Sequence[Entry], where: str, extra: str = ""
) -> Iterator[str]:
    best, *others = contenders
    metric, value = comparison.metric.in_a_sentence, best.estimate(scope.mean)
    score = f"{'about ' * value.is_sampled}{value_text(value, decimals=1)}"
    if not others:
        yield f"{best.label} has a mean {metric} of {score} {where}."
    elif extra:
        yield f"{where[0].upper()}{where[1:]}, {best.label} holds up best, with {score}."
    else:
        yield f"{best.label} holds up best: its mean {metric} {where} is {score} out of 100."
    if others:
        yield _lead({other.label: best.gain(scope.mean, over=other) for other in others})


def _lead(leads: dict[str, Estimate]) -> str:
    """Describe the lead over the second model. It is significant only if every lead is."""
    second = next(iter(leads))
    lead = f"It leads {second} by {value_text(leads[second], decimals=1)} points"
    if any(math.isnan(estimate.low) for estimate in leads.values()):
        return f"{lead}, but there are too few images to tell whether that is chance."
    unclear = next((label for label, estimate in leads.items() if estimate.low <= 0), None)
    _, low, high = leads[unclear or second]
    interval = f"(95% interval {low:+z.1f} to {high:+z.1f})"
    if unclear is None:
        return f"{lead}, which is significant {interval}."
    if unclear == second:
        return f"{lead}, which may be chance {interval}."
    return f"{lead}, but its lead over {unclear} may be chance {interval}."


def _caveats(comparison: Comparison) -> Iterator[str]:
    contenders, scope = comparison.ranking.contenders, comparison.ranking.scope
    pairs = [(contenders[0], other) for other in contenders[1:2]]
    if (baseline := comparison.baseline) in contenders and baseline:
        pairs += [(entry, baseline) for entry in contenders if entry is not baseline]
    if close := [pair for pair in pairs if _may_be_the_seed(*pair, scope)]:
        first, second = close[0]
        is_repeated = min(len(first.runs), len(second.runs)) > 1
        yield (
            f"The difference between {first.label} and {second.label} is within the variation "
            "between their training seeds."
            if is_repeated
            else f"A difference of under {SEED_NOISE:g} points, as between {first.label} and "
            f"{second.label}, may come from the training seed, which the intervals do not cover."
        )
    with_data = [entry.label for entry in contenders if entry.has_extra_data]
    if 0 < len(with_data) < len(contenders):
        yield f"The training data differ: only {listed(with_data)} used extra data."


def _may_be_the_seed(first: Entry, second: Entry, scope: Scope) -> bool:
    """Tell whether training again could undo the difference between two models."""
    from scipy.special import stdtrit

    checkpoints = [e.provenance.run and e.provenance.run.checkpoint_sha256 for e in (first, second)]
    if checkpoints[0] and checkpoints[0] == checkpoints[1]:  # one training, tested in two ways
        return False
    gap = abs(first.gain(scope.mean, over=second).value)
    runs = min(len(first.runs), len(second.runs))
    if runs == 1:
        return gap < SEED_NOISE
    variance = sum(e.estimate(scope.mean).deviation ** 2 / len(e.runs) for e in (first, second))
    return bool(gap < stdtrit(runs - 1, 0.975) * math.sqrt(variance))
