"""The CI gate, which fails a result that is more than `--max-drop` points below its baseline."""

from collections.abc import Iterator, Sequence

import numpy as np

from evaluator.reports.comparison import Comparison, mismatched_conditions
from evaluator.reports.entry import Entry
from evaluator.reports.numbers import marked_text
from evaluator.reports.scope import CLEAN_SCORE, FULL, Scope, Statistic, mean_of, score_of
from manifests.conditions import CLEAN, GROUP_OF, SEVERITIES, conditions_among, extras_among
from manifests.support.errors import InputError, check_choice, first_few

# With no labels, a model that finds little is very stable. So a model's clean masks must keep at
# least these fractions of the baseline's foreground, background and larger classes, by area.
LEAST_FOREGROUND_FRACTION = 0.75
LEAST_CLASS_FRACTION = 0.25
LARGE_CLASS_PERCENT = 1


class DropError(InputError):
    """The error that `report` raises when a result fails the `max_drop` check against its baseline.

    The report's files are still written before the error is raised.

    Attributes:
        report: The text that `report` would have returned.

    Examples:
        >>> try:
        ...     evaluator.report("results/mine.h5", baseline="results/schp.h5", max_drop=1)
        ... except evaluator.DropError as error:
        ...     print(error.report)
    """

    report = ""


def gate_failures(
    comparisons: Sequence[Comparison], most: float, judge: Sequence[str] = ()
) -> list[str]:
    """Check each result against the baseline, and return a message for each failure.

    A result that cannot be compared with the baseline never passes: it either fails or raises
    `InputError`.

    Args:
        comparisons: The report's comparisons, each with its baseline.
        most: The most points by which a score may be below the baseline's.
        judge: The conditions to check. By default, all that the baseline has.
    """
    lines = []
    for comparison in comparisons:
        baseline = comparison.baseline
        others = [entry for entry in comparison.entries if entry is not baseline]
        if baseline is None:
            raise InputError(
                f"max_drop cannot check {first_few([entry.label for entry in others])}, because "
                "the baseline was not scored on the same benchmark and images."
            )
        alike = [entry.label for entry in others if entry.dataset == baseline.dataset]
        if alike and comparison.metric_is_fallback:
            raise InputError(
                f"{first_few(alike)} has the classes of {baseline.label}, and another result has "
                "different classes, so no single metric suits both. Check each result against the "
                "baseline in a separate report."
            )
        names = _judged_names(baseline, judge)
        lines += [line for entry in others for line in _failures(entry, baseline, names, most)]
    if all(len(comparison.entries) == 1 for comparison in comparisons):
        raise InputError("max_drop needs at least one result besides the baseline.")
    return lines


def _judged_names(baseline: Entry, judge: Sequence[str]) -> list[str]:
    """Return the names of the baseline's conditions and attacks that `judge` selects.

    A word in `judge` names a condition, corruption, group, attack or kind of attack. A number keeps
    only that severity. The clean condition is always included.
    """
    words_of = {
        c.name: {c.name, c.corruption, GROUP_OF.get(c.corruption, c.name)}
        for c in baseline.conditions
    }
    words_of |= {attack.name: {attack.name, attack.kind} for attack in baseline.attacks}
    severities = [int(word) for word in judge if word in map(str, SEVERITIES)]
    words = {word for word in judge if word not in map(str, severities)}
    for word in words:
        check_choice("condition of the baseline", word, sorted(set().union(*words_of.values())))
    for severity in severities:
        check_choice("severity of the baseline", severity, baseline.severities)
    left_out = {c.name for c in baseline.conditions if severities and c.severity not in severities}
    chosen = [n for n, own in words_of.items() if n not in left_out and (own & words or not words)]
    if judge and not chosen:
        raise InputError(f"The baseline has no condition that matches {', '.join(judge)}.")
    return [name for name in words_of if name in chosen or name == CLEAN.name]


def _failures(entry: Entry, baseline: Entry, names: list[str], most: float) -> Iterator[str]:
    if entry.metric.name == "stability" and entry.dataset != baseline.dataset:
        raise InputError(
            f"{entry.label} has other classes than {baseline.label}, so max_drop needs "
            "--metric foreground_stability."
        )
    if barred := next((side for side in (entry, baseline) if side.is_disqualified), None):
        yield f"{barred.label} cannot be judged: {barred.disqualifications[0]}"
        return
    if entry.metric.is_stability:
        yield from shrunken_regions(entry, baseline)
    if lacking := [name for name in names if name not in entry.scores]:
        yield (
            f"{entry.label} lacks {first_few(lacking)}, which the baseline {baseline.label} has. "
            "Run the model on what is missing, or choose the conditions to check with --judge."
        )
    differing = mismatched_conditions(entry, baseline)
    if mismatched := [name for name in names if name in differing]:
        yield (
            f"{entry.label} and {baseline.label} were scored on different images of "
            f"{first_few(mismatched)}, so their scores there cannot be compared."
        )
    statistics = _statistics(entry, [n for n in names if n not in (*lacking, *mismatched)])
    if not (statistics or lacking or mismatched):
        raise InputError(
            f"The baseline {baseline.label} has no corrupted condition, so max_drop has nothing to "
            "check."
        )
    for name, of in statistics.items():
        drop = baseline.gain(of, over=entry)
        if not drop.value <= most:  # written this way so that NaN also fails
            yield f"{entry.label}: its {name} is {marked_text(drop)} below {baseline.label}'s."


def _statistics(entry: Entry, names: list[str]) -> dict[str, Statistic]:
    """Return the statistics that the gate checks, by the names that its messages use.

    They are the clean score, the mean over the paper's corruptions, and a separate score for each
    extra corruption and each attack.
    """
    title = entry.metric.title
    statistics = {}
    if CLEAN.name in names and not entry.metric.is_stability:
        statistics[f"clean {title}"] = CLEAN_SCORE
    if paper_conditions := tuple(c for c in FULL.conditions if c.name in names):
        scope = Scope(paper_conditions)
        name = scope.mean_title(title, is_limited=entry.is_limited)
        statistics[name if name.endswith("_c") else f"mean over {scope.count_text}"] = scope.mean
    for extra in extras_among(c.name for c in entry.conditions if c.name in names):
        own = [c for c in conditions_among(names) if c.corruption == extra]
        statistics[f"{title} on {extra}"] = mean_of(own)
    for attack in (attack for attack in entry.attacks if attack.name in names):
        heading = f"{title} under {attack.budget}, {attack.iterations} iterations"
        statistics[heading] = score_of(attack.name)
    return statistics


def shrunken_regions(entry: Entry, baseline: Entry) -> Iterator[str]:
    """Yield a message for each region that a model predicts far less of than the baseline does.

    The regions are the foreground, the background and the larger classes, on the clean photographs.
    With no labels, this catches a model that is stable only because it finds little.
    """
    ours, theirs = _clean_percentages(entry), _clean_percentages(baseline)
    areas = {
        "foreground": (100 - ours[0], 100 - theirs[0], LEAST_FOREGROUND_FRACTION),
        "background": (ours[0], theirs[0], LEAST_FOREGROUND_FRACTION),
    }
    classes = entry.dataset.classes
    if classes == baseline.dataset.classes:
        large = (place for place in range(1, len(classes)) if theirs[place] >= LARGE_CLASS_PERCENT)
        areas |= {classes[p]: (ours[p], theirs[p], LEAST_CLASS_FRACTION) for p in large}
    for name, (own, baseline_area, least) in areas.items():
        if own < least * baseline_area:
            yield (
                f"{entry.label} finds {name} in {own:.1f}% of the clean pixels, but "
                f"{baseline.label} finds it in {baseline_area:.1f}%. The areas differ too much for "
                "their stability scores to be compared."
            )


def _clean_percentages(entry: Entry) -> np.ndarray:
    pixels = np.sum([run.totals[CLEAN.name][0] for run in entry.runs], 0)
    return 100 * pixels / pixels.sum()
