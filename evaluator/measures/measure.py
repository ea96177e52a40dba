"""The interface of a measure, which turns labels and masks into counts, and counts into scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Arrays = dict[str, np.ndarray]


class Pair(NamedTuple):
    """The label and the predicted mask of one image in one condition, as NumPy arrays."""

    label: np.ndarray  # uint8 (height, width): class ids, or 255 to ignore
    mask: np.ndarray  # integer class ids; where the label is 255, they may be anything
    classes: int
    name: object  # identifies the mask in error messages


class Pairs(NamedTuple):
    """One image's label and its predicted masks in several conditions, as tensors on a device."""

    label: "Tensor"
    masks: "Tensor"  # uint8 (condition, height, width)
    classes: int
    confidences: "Tensor | None" = None  # shaped like `masks`: each predicted class's probability


class Heading(NamedTuple):
    """How reports display one score of a measure: its title, and whether high or low is best."""

    title: str
    best: Literal["highest", "lowest"] = "highest"
    needs_background: bool = False
    meaning: str = ""  # a few words that explain an abbreviated title


class Measure(ABC):
    """Base class of the measures, which count pixels in each mask and turn the sums into scores."""

    name: ClassVar[str]  # the name in `--measures`, and of the measure's array in a result
    headings: ClassVar[dict[str, Heading]] = {}  # how to display each key that `scores` returns
    note: ClassVar[str] = ""  # explains the scores, and is printed under their table
    sample_note: ClassVar[str] = "For a sample, these scores cover only the sampled images."
    fewest_sampled_images: ClassVar[int] = 1  # a sampled condition with fewer gets no scores
    version: ClassVar[int] = 1  # raise this when the measure's definition changes
    is_pooled: ClassVar[bool] = False  # whether its array is summed over the images
    needs_confidences: ClassVar[bool] = False
    absent_classes: ClassVar[str] = ""  # how a mean over classes treats a class that no label has

    def count_shape(self, classes: int) -> tuple[int, ...] | None:
        """Return the shape of the array that `count` returns, or None to leave it unchecked.

        A result whose stored array does not fit this shape is refused.
        """
        return None

    @abstractmethod
    def count(self, pair: Pair) -> np.ndarray:
        """Return the integer counts of one mask against its label. Their shape never varies."""

    def count_on_device(self, pairs: Pairs) -> "Tensor | None":
        """Compute `count` in torch for each of one image's masks, stacked along the first axis.

        The default returns None, which makes the caller copy the masks to the CPU and call `count`.
        """
        return None

    def arrays(self, counts: np.ndarray) -> Arrays:
        """Turn counts of shape (condition, image, …) into the named arrays that a result stores."""
        counts = counts.astype(np.int64, casting="safe")
        return {self.name: counts.sum(1) if self.is_pooled else counts}

    def totals(self, arrays: Arrays, sampled: Mapping[str, np.ndarray]) -> Arrays:
        """Return each condition's counts, summed over its images.

        `arrays` has this measure's array for each condition. `sampled` has the image indices of
        each condition that lacks some images, so that a subclass can estimate the full totals.
        """
        return {name: a if self.is_pooled else a.sum(0) for name, a in arrays.items()}

    def scores(self, total: np.ndarray) -> dict[str, float]:
        """Return one condition's scores from its summed counts, under the keys of `headings`."""
        return {}


def histograms(places: "Tensor", bins: int) -> "Tensor":
    """Count how often each bin index occurs along the last axis of `places`.

    Returns int32 (…, bins). This avoids `torch.bincount`, which would synchronise with the GPU.
    """
    import torch

    counts = places.new_zeros(*places.shape[:-1], bins, dtype=torch.int32)
    return counts.scatter_add_(-1, places, counts.new_ones(1).expand_as(places))


def count_pair(measures: Iterable[Measure], pair: Pair) -> list[np.ndarray]:
    """Return each measure's counts for one predicted mask and its label."""
    return [measure.count(pair) for measure in measures]
