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
    absent_classes = "skip"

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
    """Class ids in the true boundaries, the predicted ones and both, and 255 elsewhere.

    `xp` is NumPy or torch. Ignored pixels leave a mask's boundary only after its erosion. Else the
    outlines of VOC's labels would give any mask the true edges.
    """
    reach = max(1, round(SHARE_OF_DIAGONAL * math.hypot(*label.shape)))
    true = _hollowed(xp, label, reach)
    predicted = _ignoring(xp, _hollowed(xp, masks, reach), label == IGNORE)
    return true, predicted, _ignoring(xp, predicted, true != predicted)


def _hollowed(xp: ModuleType, maps: Any, reach: int) -> Any:
    """With 255 wherever the square of side 2 × reach + 1 is inside the image, and of one class.

    It is of one class if each of its rows is, and so is its middle column.
    """
    if min(maps.shape[-2:]) <= 2 * reach:
        return maps
    is_plain = _all_of_next(maps[..., 1:] == maps[..., :-1], 2 * reach)
    middle = maps[..., reach:-reach]
    is_like_next = middle[..., 1:, :] == middle[..., :-1, :]
    is_joined = is_plain[..., 1:, :] & is_plain[..., :-1, :] & is_like_next
    is_inside = xp.zeros_like(maps, dtype=bool)
    inner = _all_of_next(is_joined.swapaxes(-1, -2), 2 * reach).swapaxes(-1, -2)
    is_inside[..., reach:-reach, reach:-reach] = inner
    return _ignoring(xp, maps, is_inside)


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
