"""The measures, which count what the metrics need. A new one goes in `OPTIONAL_MEASURES`."""

from collections.abc import Iterable

from evaluator.measures.boundary import Boundary
from evaluator.measures.confidence import Confidence
from evaluator.measures.confusion import Confusion
from evaluator.measures.measure import Measure
from manifests.support.errors import check_choice

OPTIONAL_MEASURES: list[Measure] = [Confidence(), Boundary()]  # each is counted on request


def every_measure() -> list[Measure]:
    return [Confusion(), *OPTIONAL_MEASURES]


def chosen_measures(names: str | Iterable[str] = ()) -> list[Measure]:
    """The confusion matrix, which every result has, and then those named."""
    asked = names.replace(",", " ").split() if isinstance(names, str) else list(names)
    for name in asked:
        check_choice("measure", name, [measure.name for measure in OPTIONAL_MEASURES])
    return [Confusion(), *(measure for measure in OPTIONAL_MEASURES if measure.name in asked)]


def optional_among(measures: Iterable[Measure]) -> list[Measure]:
    """Return the measures other than the confusion matrix."""
    return [measure for measure in measures if not isinstance(measure, Confusion)]
