"""A measure turns a label and a mask into counts, and the images' summed counts into scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from evaluator.metrics.robustness import Scores

if TYPE_CHECKING:
    from torch import Tensor

Arrays = dict[str, np.ndarray]


class Pair(NamedTuple):
    """One image in one condition, once it is predicted."""

    label: np.ndarray  # uint8 (height, width): class ids, or 255 to ignore
    mask: np.ndarray  # integer class ids; where the label is 255, they may be anything
    classes: int
    name: object  # for messages


class Measure(ABC):
    name: ClassVar[str]  # of its array in a result
    titles: ClassVar[dict[str, str]] = {}  # the keys of its scores, with their headings in tables

    @abstractmethod
    def count(self, pair: Pair) -> np.ndarray:
        """Whole numbers, of the same shape for every pair."""

    def scores(self, total: np.ndarray) -> dict[str, float]:
        """One condition's scores by the keys of `titles`, from the sum of its images' counts."""
        return {}

    def count_on_device(self, label: "Tensor", masks: "Tensor", classes: int) -> "Tensor | None":
        """`count` for each of one image's masks, in torch. None brings the masks to the host."""
        return None

    def arrays(self, counts: np.ndarray) -> Arrays:
        """What is kept of the counts (condition, image, …). By default, all."""
        return {self.name: counts.astype(np.int64, casting="safe")}


def count_pair(measures: Iterable[Measure], pair: Pair) -> list[np.ndarray]:
    return [measure.count(pair) for measure in measures]


def scores_of(measures: Iterable[Measure], arrays: Mapping[str, Arrays]) -> dict[str, Scores]:
    """By their keys, the scores of those measures that a result has in any condition."""
    scores: dict[str, dict[str, np.ndarray]] = {}
    for measure in measures:
        for condition, found in arrays.items():
            if measure.name in found:
                for key, score in measure.scores(found[measure.name].sum(0)).items():
                    scores.setdefault(key, {})[condition] = np.asarray(score, float)
    return {key: Scores(by_name) for key, by_name in scores.items()}
