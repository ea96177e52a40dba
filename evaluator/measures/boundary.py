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

FRACTION_OF_DIAGONAL = 0.02


class Boundary(Measure):
    """The measure that counts each class's boundary pixels, for Boundary IoU.

    The counts have the shape (3, class). The rows count the pixels in the true boundary, in the
    predicted boundary, and in both.
    """

    name = "boundary"
    headings: ClassVar = {"boundary_miou": Heading("Boundary mIoU")}
    note = (
        "Boundary mIoU is the mIoU of the pixels that lie within 2% of the image's diagonal of "
        "their class's edge."
    )
    sample_note = (
        "For a sample, Boundary mIoU is estimated in the same way as mIoU, but has no interval."
    )
    absent_classes = "exclude"
    version = 2

    def count_shape(self, classes: int) -> tuple[int, ...]:
        """Return the shape of one image's boundary counts, which is (3, classes)."""
        return 3, classes

    def count(self, pair: Pair) -> np.ndarray:
        """Count each class's true, predicted and overlapping boundary pixels in one image."""
        from evaluator.metrics.confusion import confusion_matrix  # reports must not load numba

        parts = _boundaries(np, pair.label, pair.mask.astype(np.uint8, copy=False))
        return np.array([confusion_matrix(p, p, pair.classes, pair.name).diagonal() for p in parts])

    def count_on_device(self, pairs: Pairs) -> "Tensor":
        """Count the boundary pixels of all of one image's masks in torch, as (mask, 3, class)."""
        import torch

        parts = torch.broadcast_tensors(*_boundaries(torch, pairs.label, pairs.masks))
        ids = torch.stack(parts, 1).flatten(2).long()
        return histograms(ids, IGNORE + 1)[..., : pairs.classes]

    def arrays(self, counts: np.ndarray) -> Arrays:
        """Return the boundary counts of every image as uint32, for storing in a result."""
        return {self.name: counts.astype(np.uint32)}

    def totals(self, arrays: Arrays, sampled: Mapping[str, np.ndarray]) -> Arrays:
        """Return each condition's boundary counts, summed over the images.

        For a sampled condition, the total over all images is estimated with the help of the clean
        counts, if there are any.
        """
        totals = super().totals(arrays, sampled)
        if CLEAN.name not in arrays:
            return totals
        seen = {n: Sampled(rows, _counts(arrays[n])) for n, rows in sampled.items() if n in arrays}
        return totals | estimated_totals(_counts(arrays[CLEAN.name]), seen)

    def scores(self, total: np.ndarray) -> dict[str, float]:
        """Return the Boundary mIoU of one condition, from its summed boundary counts."""
        return {"boundary_miou": float(Metric("miou", self.absent_classes)(*total))}


def _counts(array: np.ndarray) -> ImageCounts:
    return ImageCounts(*array.swapaxes(0, 1))


def _boundaries(xp: ModuleType, label: Any, masks: Any) -> tuple[Any, Any, Any]:
    """Return maps of the true boundary, the predicted boundary and their overlap.

    Each map has the class id at boundary pixels, and 255 elsewhere. `xp` is the NumPy or torch
    module.

    Each row and column is processed as if its ignored pixels had been cut out. So an ignored
    outline between two classes counts as an edge in the label and in a correct mask, but not in a
    mask that has the same class on both sides.
    """
    reach = max(1, round(FRACTION_OF_DIAGONAL * math.hypot(*label.shape)))
    is_ignored = label == IGNORE
    # Testing for ignored pixels would synchronise with the GPU, so only NumPy takes the short cut.
    has_gaps = xp is not np or is_ignored.any()
    gaps = [_Gaps(xp, flags) if has_gaps else None for flags in (is_ignored, is_ignored.T)]

    def boundary_of(ids: Any) -> Any:
        inside = ids
        for along in gaps:  # erode along the rows, and then along the columns
            eroded = _eroded_rows(xp, along.closed(inside) if along else inside, reach)
            inside = (along.reopened(eroded) if along else eroded).swapaxes(-1, -2)
        return _ignoring(xp, ids, inside != IGNORE)

    true = boundary_of(label)
    predicted = boundary_of(_ignoring(xp, masks, is_ignored))
    return true, predicted, _ignoring(xp, predicted, true != predicted)


class _Gaps:
    """Moves each row's ignored pixels to the end of the row, and can move them back."""

    def __init__(self, xp: ModuleType, is_ignored: Any) -> None:
        self._xp = xp
        kept, ignored = (~is_ignored).cumsum(-1), is_ignored.cumsum(-1)
        self._places = xp.where(is_ignored, kept[:, -1:] + ignored, kept) - 1

    def closed(self, ids: Any) -> Any:
        """Return the class ids with each row's ignored pixels moved to the end of the row."""
        moved = self._xp.empty_like(ids)
        if self._xp is np:
            np.put_along_axis(moved, self._places, ids, -1)
            return moved
        return moved.scatter_(-1, self._places.expand_as(ids), ids)

    def reopened(self, ids: Any) -> Any:
        """Move every pixel back to its original position, which undoes `closed`."""
        if self._xp is np:
            return np.take_along_axis(ids, self._places, -1)
        return ids.gather(-1, self._places.expand_as(ids))


def _eroded_rows(xp: ModuleType, ids: Any, reach: int) -> Any:
    """Erode a map of class ids along its rows, and set the removed pixels to 255.

    A pixel is kept if it has `reach` neighbours on each side, and all of them have its class.
    """
    is_edge = xp.ones_like(ids, dtype=bool)
    if ids.shape[-1] > 2 * reach:
        is_edge[..., reach:-reach] = ~_all_of_next(ids[..., 1:] == ids[..., :-1], 2 * reach)
    return _ignoring(xp, ids, is_edge)


def _all_of_next(flags: Any, count: int) -> Any:
    """Return whether each sliding window of `count` flags on the last axis is entirely true.

    The window's length doubles in each step, so this takes about log2(count) steps.
    """
    length = 1
    while length < count:
        step = min(length, count - length)
        flags = flags[..., step:] & flags[..., :-step]
        length += step
    return flags


def _ignoring(xp: ModuleType, ids: Any, is_ignored: Any) -> Any:
    """Return the uint8 class ids with 255 wherever `is_ignored` is true.

    255 has every bit set, so a bitwise OR does this without a branch for each pixel.
    """
    return ids | is_ignored.view(xp.uint8) * IGNORE
