"""The accumulator, which collects pixel counts for `run`, `score` and validation in training."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from evaluator.measures import chosen_measures, every_measure
from evaluator.measures.measure import Arrays, Measure
from evaluator.plan import Plan

# Most arrays start with the axes (condition, image). A pooled array is summed over the images, so
# it has no image axis. The arrays named here have no condition axis.
BY_IMAGE = {"true", "label_hashes"}


class Accumulator:
    """Collects the pixel counts of planned (image, condition) pairs into named arrays.

    Each pair may be added only once. The final arrays do not depend on the order in which the pairs
    are added, or on how they are grouped.
    """

    def __init__(self, plan: Plan, measures: Sequence[Measure] = ()) -> None:
        self.plan = plan
        self.measures = list(measures) or chosen_measures()
        self.arrays: Arrays = {}
        self._is_done = np.zeros_like(plan.pairs)
        self._places = {name: place for place, name in enumerate(plan.conditions)}

    @property
    def done(self) -> Plan:
        """The plan of the (image, condition) pairs that have been added so far."""
        return replace(self.plan, pairs=self._is_done)

    @property
    def left(self) -> Plan:
        """The plan of the (image, condition) pairs that have not been added yet."""
        return replace(self.plan, pairs=self.plan.pairs & ~self._is_done)

    def add_counts(self, part: Plan, counts: Iterable[ArrayLike], **others: np.ndarray) -> None:
        """Add the counts of every image in `part` under every condition in `part`.

        `counts` has one array for each measure. Its first axis runs over the (image, condition)
        pairs: all images of the first condition, then all of the second, and so on. `others` are
        extra arrays to store, such as image hashes. Adding many pairs in one call is faster.
        """
        arrays = dict(others)
        for measure, found in zip(self.measures, map(np.asarray, counts), strict=True):
            arrays |= measure.arrays(found.reshape(*part.pairs.shape, *found.shape[1:]))
        self.add_arrays(part, arrays)

    def add_arrays(self, part: Plan, arrays: Arrays) -> None:
        """Add the (image, condition) pairs of `part`, taking their counts from `arrays`.

        The arrays are indexed by the conditions and images of `part`. Raises `ValueError` if a pair
        is not in this accumulator's plan, or has been added already.
        """
        # Index the same conditions, images and pairs in the given arrays and in `self.arrays`.
        part_conditions = np.flatnonzero(part.pairs.any(1))
        part_images = np.flatnonzero(part.pairs.any(0))
        part_pairs = np.nonzero(part.pairs)
        conditions = np.array([self._places.get(name, -1) for name in part.conditions], int)
        images = np.searchsorted(self.plan.rows, part.rows)
        pairs = conditions[part_pairs[0]], images[part_pairs[1]]
        is_planned = (
            (pairs[0] >= 0).all()
            and np.isin(part.rows[part_images], self.plan.rows).all()
            and self.plan.pairs[pairs].all()
        )
        if not is_planned or self._is_done[pairs].any():
            raise ValueError("a pair is outside the plan, or would be counted twice")
        self._is_done[pairs] = True
        for name, values in arrays.items():
            target = self._array(name, values)
            if _is_pooled(name):
                target[conditions[part_conditions]] += values[part_conditions]
            elif name in BY_IMAGE:
                target[images[part_images]] = values[part_images]
            else:
                target[pairs] = values[part_pairs]

    def merge(self, other: "Accumulator") -> None:
        """Add all the counts that another accumulator has collected."""
        self.add_arrays(other.done, other.arrays)

    def pending_conditions(self, part: Plan) -> list[str]:
        """Return the conditions of `part` whose images are all planned and not yet added."""
        images = np.searchsorted(self.plan.rows, part.rows)
        is_left = self.plan.pairs[:, images] & ~self._is_done[:, images]
        return [
            name
            for name, pairs in zip(part.conditions, part.pairs, strict=True)
            if name in self._places and is_left[self._places[name], pairs].all()
        ]

    def of(self, condition: str) -> Arrays:
        """Return one condition's arrays, restricted to the images that have been added for it."""
        place = self._places[condition]
        images = slice(None) if self._is_done[place].all() else self._is_done[place]
        own = {name: a if name in BY_IMAGE else a[place] for name, a in self.arrays.items()}
        return {name: a if _is_pooled(name) else a[images] for name, a in own.items()}

    def _array(self, name: str, like: np.ndarray) -> np.ndarray:
        if name not in self.arrays:
            conditions, images = grid = self.plan.pairs.shape
            axes = (conditions,) if _is_pooled(name) else (images,) if name in BY_IMAGE else grid
            self.arrays[name] = np.zeros((*axes, *like.shape[len(axes) :]), like.dtype)
        return self.arrays[name]


def _is_pooled(name: str) -> bool:
    return any(measure.name == name and measure.is_pooled for measure in every_measure())


def joined(first: Arrays, second: Arrays, is_of_first: np.ndarray) -> Arrays:
    """Merge one condition's arrays from two disjoint sets of images.

    `is_of_first` has a flag for each merged image, which is true if the image comes from `first`.
    Arrays that are already summed over the images are added together. An array that only one of the
    two sets has is dropped.
    """
    arrays = {}
    for name in (name for name in first if name in second):
        if _is_pooled(name):
            arrays[name] = first[name] + second[name]
        else:
            arrays[name] = np.empty_like(
                first[name], shape=(len(is_of_first), *first[name].shape[1:])
            )
            arrays[name][is_of_first] = first[name]
            arrays[name][~is_of_first] = second[name]
    return arrays
