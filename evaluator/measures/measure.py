"""A measure turns a label and a mask into counts, and the images' summed counts into scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Arrays = dict[str, np.ndarray]


class Pair(NamedTuple):
    """One image in one condition, once it is predicted."""

    label: np.ndarray  # uint8 (height, width): class ids, or 255 to ignore
    mask: np.ndarray  # integer class ids; where the label is 255, they may be anything
    classes: int
    name: object  # for messages


class Pairs(NamedTuple):
    """One image in several conditions, on the model's device."""

    label: "Tensor"
    masks: "Tensor"  # uint8 (condition, height, width)
    classes: int
    confidences: "Tensor | None" = None  # like the masks: the probability of each pixel's class


class Heading(NamedTuple):
    """How one of a measure's scores is shown."""

    title: str
    best: Literal["highest", "lowest"] = "highest"
    needs_background: bool = False
    meaning: str = ""  # a few words that explain an abbreviated title


class Measure(ABC):
    name: ClassVar[str]  # of its array in a result, and in `--measures`
    headings: ClassVar[dict[str, Heading]] = {}  # by the keys of its scores
    note: ClassVar[str] = ""  # what those mean, for under a table
    sample_note: ClassVar[str] = "In a sample, they are the scores of the images that were seen."
    fewest_sampled_images: ClassVar[int] = 1  # a sampled condition with fewer gets no scores
    version: ClassVar[int] = 1  # of its definition
    is_pooled: ClassVar[bool] = False  # whether its array is summed over the images
    needs_confidences: ClassVar[bool] = False
    absent_classes: ClassVar[str] = ""  # its rule for them, if its scores are means over classes

    def count_shape(self, classes: int) -> tuple[int, ...] | None:
        """Of what `count` gives. A stored array that does not fit it is refused."""
        return None

    @abstractmethod
    def count(self, pair: Pair) -> np.ndarray:
        """Whole numbers, of the same shape for every pair."""

    def count_on_device(self, pairs: Pairs) -> "Tensor | None":
        """`count` for each of one image's masks, in torch. None brings the masks to the host."""
        return None

    def arrays(self, counts: np.ndarray) -> Arrays:
        """What is kept of the counts (condition, image, …)."""
        counts = counts.astype(np.int64, casting="safe")
        return {self.name: counts.sum(1) if self.is_pooled else counts}

    def totals(self, arrays: Arrays, sampled: Mapping[str, np.ndarray]) -> Arrays:
        """By condition, its array's sum. `sampled` has the rows of those that lack some images."""
        return {name: a if self.is_pooled else a.sum(0) for name, a in arrays.items()}

    def scores(self, total: np.ndarray) -> dict[str, float]:
        """One condition's scores, by the keys of `headings`."""
        return {}


def histograms(places: "Tensor", bins: int) -> "Tensor":
    """How often each of the bins is named along the last axis. `bincount` would wait for a GPU."""
    import torch

    counts = places.new_zeros(*places.shape[:-1], bins, dtype=torch.int32)
    return counts.scatter_add_(-1, places, counts.new_ones(1).expand_as(places))


def count_pair(measures: Iterable[Measure], pair: Pair) -> list[np.ndarray]:
    return [measure.count(pair) for measure in measures]
