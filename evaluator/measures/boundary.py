"""Boundary IoU (Cheng et al. 2021): the IoU of only those pixels that lie near a class's edge."""

import math
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from evaluator.measures.measure import Arrays, Heading, Measure, Pair, Pairs, histograms
from evaluator.metrics.counts import ImageCounts
from evaluator.metrics.estimation import Sampled, estimated_totals
from evaluator.metrics.segmentation import Metric
from manifests.conditions import CLEAN
from manifests.imaging.images import IGNORE

if TYPE_CHECKING:
    from torch import Tensor

SHARE_OF_DIAGONAL = 0.02


class Boundary(Measure):
    """Each class's boundary pixels, as (3, class): the true, the predicted, and those of both."""

    name = "boundary"
    headings: ClassVar = {"boundary_miou": Heading("Boundary mIoU")}
    note = (
        "Boundary mIoU is the mIoU of the pixels that lie within 2% of the image's diagonal of "
        "their class's edge."
    )
    sample_note = "In a sample it is estimated as mIoU is, but has no interval."
    absent_classes = "exclude"
    version = 2

    def count_shape(self, classes: int) -> tuple[int, ...]:
        return 3, classes

    def count(self, pair: Pair) -> np.ndarray:
        from evaluator.metrics.confusion import confusion_matrix  # reports need no numba

        parts = _boundaries(np, pair.label, pair.mask.astype(np.uint8, copy=False))
        return np.array([confusion_matrix(p, p, pair.classes, pair.name).diagonal() for p in parts])

    def count_on_device(self, pairs: Pairs) -> "Tensor":
        import torch

        parts = torch.broadcast_tensors(*_boundaries(torch, pairs.label, pairs.masks))
        ids = torch.stack(parts, 1).flatten(2).long()
        return histograms(ids, IGNORE + 1)[..., : pairs.classes]

    def arrays(self, counts: np.ndarray) -> Arrays:
        return {self.name: counts.astype(np.uint32)}

    def totals(self, arrays: Arrays, sampled: Mapping[str, np.ndarray]) -> Arrays:
        totals = super().totals(arrays, sampled)
        if CLEAN.name not in arrays:
            return totals
        seen = {n: Sampled(rows, _counts(arrays[n])) for n, rows in sampled.items() if n in arrays}
        return totals | estimated_totals(_counts(arrays[CLEAN.name]), seen)

    def scores(self, total: np.ndarray) -> dict[str, float]:
        return {"boundary_miou": float(Metric("miou", self.absent_classes)(*total))}


def _counts(array: np.ndarray) -> ImageCounts:
    return ImageCounts(*array.swapaxes(0, 1))


def _boundaries(xp: ModuleType, label: Any, masks: Any) -> tuple[Any, Any, Any]:
    """Return the class ids in the true boundaries, the predicted ones and both, and 255 elsewhere.

    `xp` is NumPy or torch. Ignored pixels have no width: each row and column is read as if they had
    been cut out of it. So an ignored outline between two classes is an edge in the label and in a
    correct mask alike, and it is no edge in a mask that has one class on both sides.
    """
    reach = max(1, round(SHARE_OF_DIAGONAL * math.hypot(*label.shape)))
    is_ignored = label == IGNORE
    # Looking for ignored pixels would wait for a GPU, so only NumPy takes the short cut.
    has_gaps = xp is not np or is_ignored.any()
    gaps = [_Gaps(xp, flags) if has_gaps else None for flags in (is_ignored, is_ignored.T)]

    def boundary_of(ids: Any) -> Any:
        inside = ids
        for along in gaps:  # the rows, and then the columns
            eroded = _eroded_rows(xp, along.closed(inside) if along else inside, reach)
            inside = (along.reopened(eroded) if along else eroded).swapaxes(-1, -2)
        return _ignoring(xp, ids, inside != IGNORE)

    true = boundary_of(label)
    predicted = boundary_of(_ignoring(xp, masks, is_ignored))
    return true, predicted, _ignoring(xp, predicted, true != predicted)


class _Gaps:
    """Moves the ignored pixels of each row to its end, and back again."""

    def __init__(self, xp: ModuleType, is_ignored: Any) -> None:
        self._xp = xp
        kept, ignored = (~is_ignored).cumsum(-1), is_ignored.cumsum(-1)
        self._places = xp.where(is_ignored, kept[:, -1:] + ignored, kept) - 1

    def closed(self, ids: Any) -> Any:
        moved = self._xp.empty_like(ids)
        if self._xp is np:
            np.put_along_axis(moved, self._places, ids, -1)
            return moved
        return moved.scatter_(-1, self._places.expand_as(ids), ids)

    def reopened(self, ids: Any) -> Any:
        if self._xp is np:
            return np.take_along_axis(ids, self._places, -1)
        return ids.gather(-1, self._places.expand_as(ids))


def _eroded_rows(xp: ModuleType, ids: Any, reach: int) -> Any:
    """Keep each id whose `reach` neighbours on both sides exist and equal it. The rest are 255."""
    is_edge = xp.ones_like(ids, dtype=bool)
    if ids.shape[-1] > 2 * reach:
        is_edge[..., reach:-reach] = ~_all_of_next(ids[..., 1:] == ids[..., :-1], 2 * reach)
    return _ignoring(xp, ids, is_edge)


def _all_of_next(flags: Any, count: int) -> Any:
    """Whether each run of `count` along the last axis is true. The runs double in each step."""
    length = 1
    while length < count:
        step = min(length, count - length)
        flags = flags[..., step:] & flags[..., :-step]
        length += step
    return flags


def _ignoring(xp: ModuleType, ids: Any, is_ignored: Any) -> Any:
    """255 has every bit set, so this needs no branch for each pixel."""
    return ids | is_ignored.view(xp.uint8) * IGNORE
