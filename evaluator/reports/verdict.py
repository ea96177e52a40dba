"""The conclusion that opens a report: which model is most robust, and what hurts it most."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evaluator.metrics.jackknife import Estimate
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.numbers import value_text
from evaluator.reports.scope import Scope, severities_text
from evaluator.reports.titles import in_a_sentence
from evaluator.reports.weakness import weakness_of

# Two trainings of one recipe with different seeds can differ by this many points. This project's
# own trainings have standard deviations of up to 0.7.
SEED_NOISE = 2.0


class Verdict(NamedTuple):
    """The ranking of the models on one benchmark, put into sentences.

    Attributes:
        winner: One sentence that names the best model and its score.
        details: Sentences on that model's lead, the corruption that hurts it most, and the best
            model under each extra corruption.
        caveats: A warning, if a small difference may be due to the training seed.
    """

    winner: str
    details: list[str]
    caveats: list[str]

    @property
    def answer(self) -> str:
        """The conclusion as one paragraph: the sentence on the winner, and then the details."""
        return " ".join([self.winner, *self.details])


def verdict_of(comparison: Comparison) -> Verdict | None:
    """Put the models' ranking into sentences, or return None if no corrupted condition was run."""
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
            levels = "" if own.has_every_severity else f" at {severities_text(own.severities)}"
            where = f"under {in_a_sentence(name)}{levels}"
            sentences += _answer(comparison, own, rivals, where, is_extra=True)
    if not sentences:
        return None
    return Verdict(sentences[0], sentences[1:], list(_caveats(comparison)))


def _answer(
    comparison: Comparison,
    scope: Scope,
    contenders: Sequence[Entry],
    where: str,
    *,
    is_extra: bool = False,
) -> Iterator[str]:
    """Yield the sentences that give the best model's score and its lead over the runner-up."""
    best, *others = contenders
    metric, value = comparison.metric.in_a_sentence, best.estimate(scope.mean)
    score = f"{'about ' * value.is_sampled}{value_text(value, decimals=1)}"
    if not others:
        yield f"The {metric} of {best.label} {where} is {score} out of 100."
        return
    leads = {other.label: best.gain(scope.mean, over=other) for other in others}
    wins = "holds up best" if all(lead.low > 0 for lead in leads.values()) else "scores highest"
    if is_extra:
        yield f"{where[0].upper()}{where[1:]}, {best.label} {wins}, with {score}."
    else:
        yield f"{best.label} {wins}: its {metric} {where} is {score} out of 100."
    yield _lead(leads, may_be_the_seed=_may_be_the_seed(best, others[0], scope))


def _lead(leads: dict[str, Estimate], *, may_be_the_seed: bool) -> str:
    """Describe the winner's lead over the runner-up.

    The lead is called significant only if the leads over all other models are significant.
    """
    second = next(iter(leads))
    lead = f"It leads {second} by {value_text(leads[second], decimals=1)} points"
    if any(math.isnan(estimate.low) for estimate in leads.values()):
        return f"{lead}, but there are too few images to tell whether that is chance."
    unclear = next((label for label, estimate in leads.items() if estimate.low <= 0), None)
    _, low, high = leads[unclear or second]
    decimals = 1 if abs(low) >= 0.1 else 2  # so that the lower end does not round to 0.0
    interval = f"(95% interval {low:+.{decimals}f} to {high:+.{decimals}f})"
    if unclear == second:
        return f"{lead}, which may be chance {interval}."
    if unclear:
        return f"{lead}, but its lead over {unclear} may be chance {interval}."
    if may_be_the_seed:
        return f"{lead} {interval}, but a lead this small may come from the training seed."
    return f"{lead}, which is significant {interval}."


def _caveats(comparison: Comparison) -> Iterator[str]:
    """Yield a warning if training seeds may explain the gap between two models.

    The pairs that are checked are each model with the baseline, and neighbours in the ranking.
    """
    contenders, scope = comparison.ranking.contenders, comparison.ranking.scope
    pairs = list(itertools.pairwise(contenders))
    if (baseline := comparison.baseline) in contenders and baseline:
        pairs = [(entry, baseline) for entry in contenders if entry is not baseline] + pairs
    if close := next((pair for pair in pairs if _may_be_the_seed(*pair, scope)), None):
        between = f"between {close[0].label} and {close[1].label}"
        if min(len(entry.runs) for entry in close) > 1:
            yield f"The difference {between} is within the variation between their training seeds."
        else:
            yield (
                f"A difference of under {SEED_NOISE:g} points, as {between}, may come from the "
                "training seed, which the intervals do not cover."
            )


def _may_be_the_seed(first: Entry, second: Entry, scope: Scope) -> bool:
    """Tell whether the gap between two models is small enough to be due to the training seed."""
    from scipy.special import stdtrit

    checkpoints = [e.provenance.run and e.provenance.run.checkpoint_sha256 for e in (first, second)]
    if checkpoints[0] and checkpoints[0] == checkpoints[1]:  # same checkpoint, so same seed
        return False
    gap = abs(first.gain(scope.mean, over=second).value)
    if min(len(first.runs), len(second.runs)) == 1:
        return gap < SEED_NOISE
    # Welch's t-test of the runs' scores, at the 5% level.
    parts = [
        (e.estimate(scope.mean).deviation ** 2 / len(e.runs), len(e.runs)) for e in (first, second)
    ]
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / (runs - 1) for part, runs in parts) if variance else 1
    return bool(gap <= stdtrit(freedom, 0.975) * math.sqrt(variance))
