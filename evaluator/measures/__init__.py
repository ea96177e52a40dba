"""The measures, which compute the pixel counts that metrics are derived from.

To add a measure, list it in `OPTIONAL_MEASURES`.
"""

from collections.abc import Iterable

from evaluator.measures.boundary import Boundary
from evaluator.measures.confidence import Confidence
from evaluator.measures.confusion import Confusion
from evaluator.measures.measure import Measure
from manifests.support.errors import check_choice

OPTIONAL_MEASURES: list[Measure] = [Confidence(), Boundary()]  # counted only when requested


def every_measure() -> list[Measure]:
    """Return all the measures: the confusion matrix, and then the optional ones."""
    return [Confusion(), *OPTIONAL_MEASURES]


def chosen_measures(names: str | Iterable[str] = ()) -> list[Measure]:
    """Return the confusion measure, which is always counted, and the named optional measures.

    `names` is a list of names, or one string of names separated by commas or spaces.
    """
    asked = names.replace(",", " ").split() if isinstance(names, str) else list(names)
    for name in asked:
        check_choice("measure", name, [measure.name for measure in OPTIONAL_MEASURES])
    return [Confusion(), *(measure for measure in OPTIONAL_MEASURES if measure.name in asked)]


def optional_among(measures: Iterable[Measure]) -> list[Measure]:
    """Return the measures other than the confusion matrix."""
    return [measure for measure in measures if not isinstance(measure, Confusion)]
