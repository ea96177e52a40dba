"""`--max-drop`: fail where a result has fallen too far below the baseline."""

from collections.abc import Iterator, Sequence

from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.scope import CLEAN_SCORE, Scope
from evaluator.reports.table import ESTIMATED
from manifests.conditions import CLEAN
from manifests.support.errors import InputError, first_few


class DropError(InputError):
    """A result fails `report`'s `max_drop`. The report's files are written all the same.

    Attributes:
        report: The text that `report` would have returned.

    Example:
        >>> try:
        ...     evaluator.report("new.h5", baseline="old.h5", max_drop=1)
        ... except evaluator.DropError as error:
        ...     print(error.report)
    """

    report = ""


def drops(comparisons: Sequence[Comparison], most: float) -> list[str]:
    """A line for each failure. What cannot be compared is refused, so that it never passes."""
    lines = []
    for comparison in comparisons:
        baseline = comparison.baseline
        others = [entry for entry in comparison.entries if entry is not baseline]
        if baseline is None:
            raise InputError(
                f"max_drop cannot judge {first_few([entry.label for entry in others])}: the "
                "baseline is not of the same benchmark and images."
            )
        lines += [line for entry in others for line in _drops_of(entry, baseline, most)]
    if all(len(comparison.entries) == 1 for comparison in comparisons):
        raise InputError("max_drop needs another result than the baseline.")
    return lines


def _drops_of(entry: Entry, baseline: Entry, most: float) -> Iterator[str]:
    dataset = entry.first.description.dataset
    metric = entry.first.metric
    if metric.name == "stability" and dataset != baseline.first.description.dataset:
        raise InputError(
            f"{entry.label} has other classes than {baseline.label}, so max_drop needs "
            "--metric foreground_stability."
        )
    if barred := next((side for side in (entry, baseline) if side.is_barred), None):
        yield f"{barred.label} cannot be judged: {barred.doubts[0]}"
        return
    statistics = {}
    if dataset.has_labels and all(CLEAN in side.conditions for side in (entry, baseline)):
        statistics[f"clean {metric.title}"] = CLEAN_SCORE
    scope = Scope.shared_by([entry.first.totals, baseline.first.totals])
    if entry.has(scope) and baseline.has(scope):
        name = f"{metric.title}_c" if scope.is_full else f"mean over {scope.count_text}"
        statistics[name] = scope.mean
    elif not statistics or entry.corruptions or baseline.corruptions:
        raise InputError(f"{entry.label} and {baseline.label} share no corrupted condition.")
    for name, of in statistics.items():
        drop = float(of(baseline.scores) - of(entry.scores))
        mark = ESTIMATED * (entry.is_estimate(of) or baseline.is_estimate(of))
        if not drop <= most:  # nor does NaN pass
            yield f"{entry.label}: its {name} is {mark}{drop:.2f} below {baseline.label}'s."
