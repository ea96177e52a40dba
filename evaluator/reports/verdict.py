"""The answer that opens an HTML report, in plain sentences."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.notes import (
    interval_warning,
    training_notes,
    unlike_classes_note,
)
from evaluator.reports.numbers import value_text
from evaluator.reports.scope import Scope, Statistic, mean_of
from evaluator.reports.tables import long_title
from manifests.conditions import CLEAN

KEPT_SHARE = 0.9  # of the clean score, once a tenth is lost


class Verdict(NamedTuple):
    answer: str
    caveats: list[str]
    by_model: dict[str, str]


def verdict_of(comparison: Comparison) -> Verdict | None:
    """Put the comparison's ranking into words. There is no verdict if nothing corrupted was run."""
    entries = [entry for entry in comparison.entries if entry.has(entry.scope)]
    on_extras = [_on_extra(comparison, *pair) for pair in comparison.extra_scopes.items()]
    if not entries:
        answer = " ".join(filter(None, on_extras))
        return (
            Verdict(answer, list(_caveats(comparison, comparison.entries)), {}) if answer else None
        )
    contenders, scope = comparison.ranking.contenders, comparison.ranking.scope
    caveats = [*_caveats(comparison, contenders), *scope.notes(comparison.metric.title)]
    by_model = {
        entry.label: _account(entry, is_contender=entry in contenders)
        for entry in dict.fromkeys([*contenders, *entries])
    }
    where = "under corruption" if scope.is_full else f"in {scope.count_text}"
    answers = [_answer(comparison, scope, contenders, where), *on_extras]
    return Verdict(" ".join(filter(None, answers)), caveats, by_model)


def _on_extra(comparison: Comparison, name: str, scope: Scope) -> str:
    """Say which model holds up best under one extra corruption."""
    contenders = comparison.ranking.contenders_on(scope)
    where = f"under {_in_a_sentence(name)}"
    if not contenders:
        return ""
    if len(contenders) > 1:
        return _answer(comparison, scope, contenders, where, is_extra=True)
    return f"{contenders[0].label} scores {_text(contenders[0], scope.mean)} {where}."


def _text(entry: Entry, of: Statistic) -> str:
    return value_text(entry.estimate(of), decimals=1)


def _answer(
    comparison: Comparison,
    scope: Scope,
    contenders: list[Entry],
    where: str,
    *,
    is_extra: bool = False,
) -> str:
    if not contenders:
        return "No model here can be ranked."
    best, *others = contenders
    title = comparison.metric.title
    metric = title.lower() if comparison.metric.is_stability else title
    score = (
        f"its mean {metric} {'there' if is_extra else where} is {_text(best, scope.mean)} of 100"
    )
    if not others:
        return f"There is one model to rank, {best.label}: {score}."
    lead = f"{best.label} holds up best: {score}, and {others[0].label}'s is "
    lead += f"{_text(others[0], scope.mean)}."
    lead = f"{where[0].upper()}{where[1:]}, {lead}" if is_extra else lead
    leads = {other.label: best.gain(scope.mean, over=other) for other in others}
    if any(math.isnan(estimate.low) for estimate in leads.values()):
        return f"{lead} There are too few images to tell whether that is chance."
    nearest = min(leads, key=lambda label: leads[label].low)
    _, low, high = leads[nearest]
    interval = f"the 95% interval of its lead over {nearest} is {low:+z.1f} to {high:+z.1f} points"
    return f"{lead} That is {'sure' if low > 0 else 'not sure'}: {interval}."


def _caveats(comparison: Comparison, contenders: list[Entry]) -> Iterator[str]:
    yield from unlike_classes_note(comparison)
    if comparison.metric.is_stability:
        yield (
            "With no labels, this is stability: how well a model keeps its own masks of the clean "
            "photographs. Whether those are right, only your eyes can tell."
        )
    if len({entry.provenance.test_settings for entry in contenders}) > 1:
        yield "Their test settings differ, which can move a score by a point or more."
    yield from training_notes(comparison.entries)
    yield from interval_warning(comparison)


def _account(entry: Entry, *, is_contender: bool) -> str:
    if entry.is_barred:
        return " ".join(entry.doubts)
    sentences = [f"It {mark}, and is left out of the ranking." for mark in entry.why_apart]
    if not (is_contender or sentences):
        lack = "no clean score" if entry.scope.is_full else f"only {entry.scope.count_text}"
        sentences.append(f"It has {lack}, and is left out of the ranking.")
    sentences += [_worst(entry), _tenth_lost(entry), *entry.doubts]
    if entry.foreground_share is not None:
        sentences.append(f"It calls {entry.foreground_share:.0f}% of the clean pixels foreground.")
    return " ".join(filter(None, sentences))


def _worst(entry: Entry) -> str:
    """Say which two corruptions hurt an entry most, and whether their order is certain."""
    means = entry.worst_first
    if len(means) < 2:
        return ""
    worst, *others = means

    def named(name: str) -> str:
        return f"{_in_a_sentence(name)} ({_text(entry, means[name])})"

    gap = entry.estimate(means[others[0]] - means[worst])
    if any(math.isnan(entry.estimate(means[name]).low) for name in (worst, others[0])):
        return (
            f"Its lowest scores are on {named(worst)} and {named(others[0])}, but there are too "
            "few images to tell what hurts it most."
        )
    then = "then" if gap.low > 0 else "or perhaps"
    return f"It is hurt most by {named(worst)}, {then} by {named(others[0])}."


def _in_a_sentence(corruption: str) -> str:
    title = long_title(corruption)
    return title if title.startswith(("JPEG", "Gaussian")) else title.lower()


def _tenth_lost(entry: Entry) -> str:
    """Say at which severity the mean over the corruptions has lost a tenth of the clean score."""
    scope = entry.scope
    severities = scope.common_severities
    if CLEAN not in entry.conditions or not severities:
        return ""
    clean = float(entry.scores.clean)
    title = entry.metric.title.lower()
    own = f"clean score, {clean:.1f}," if entry.foreground_share is None else title
    tenth = f"a tenth of its {own}"
    for severity in severities:
        of = mean_of([c for c in scope.conditions if c.severity == severity])
        if of(entry.scores) <= KEPT_SHARE * clean:
            at = "at" if severity - 1 in (0, *severities) else "by"
            where = f"{at} severity {severity} ({_text(entry, of)})"
            return f"On average it has lost at least {tenth} {where}."
    return f"Even at severity {severity} it has not lost {tenth} on average ({_text(entry, of)})."
