"""The accumulator: named arrays over a plan's pairs, for `run`, `score` and validation alike."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from evaluator.measures import chosen_measures, every_measure
from evaluator.measures.measure import Arrays, Measure
from evaluator.plan import Plan

# An array's first axes are (condition, image). A pooled one has no image, and these no condition.
BY_IMAGE = {"true", "label_hashes"}


class Accumulator:
    """Each pair is added once, in any order and in any parts, and the arrays come out the same."""

    def __init__(self, plan: Plan, measures: Sequence[Measure] = ()) -> None:
        self.plan = plan
        self.measures = list(measures) or chosen_measures()
        self.arrays: Arrays = {}
        self._is_done = np.zeros_like(plan.pairs)
        self._places = {name: place for place, name in enumerate(plan.conditions)}

    @property
    def done(self) -> Plan:
        return replace(self.plan, pairs=self._is_done)

    @property
    def left(self) -> Plan:
        return replace(self.plan, pairs=self.plan.pairs & ~self._is_done)

    def add_counts(self, part: Plan, counts: Iterable[ArrayLike], **others: np.ndarray) -> None:
        """Add a whole grid: for each measure, its counts of each pair, condition by condition.

        Adding many pairs at once is faster.
        """
        arrays = dict(others)
        for measure, found in zip(self.measures, map(np.asarray, counts), strict=True):
            arrays |= measure.arrays(found.reshape(*part.pairs.shape, *found.shape[1:]))
        self.add_arrays(part, arrays)

    def add_arrays(self, part: Plan, arrays: Arrays) -> None:
        """Add the pairs of `part`, from arrays that are laid out over its grid."""
        # The same conditions, images and pairs, as places in their arrays and in ours.
        their_conditions = np.flatnonzero(part.pairs.any(1))
        their_images = np.flatnonzero(part.pairs.any(0))
        their_pairs = np.nonzero(part.pairs)
        conditions = np.array([self._places.get(name, -1) for name in part.conditions], int)
        images = np.searchsorted(self.plan.rows, part.rows)
        pairs = conditions[their_pairs[0]], images[their_pairs[1]]
        is_planned = (
            (pairs[0] >= 0).all()
            and np.isin(part.rows[their_images], self.plan.rows).all()
            and self.plan.pairs[pairs].all()
        )
        if not is_planned or self._is_done[pairs].any():
            raise ValueError("a pair is outside the plan, or would be counted twice")
        self._is_done[pairs] = True
        for name, values in arrays.items():
            ours = self._array(name, values)
            if _is_pooled(name):
                ours[conditions[their_conditions]] += values[their_conditions]
            elif name in BY_IMAGE:
                ours[images[their_images]] = values[their_images]
            else:
                ours[pairs] = values[their_pairs]

    def merge(self, other: "Accumulator") -> None:
        self.add_arrays(other.done, other.arrays)

    def awaited(self, part: Plan) -> list[str]:
        """The conditions in which all of that part's pairs are still to be added."""
        images = np.searchsorted(self.plan.rows, part.rows)
        is_left = self.plan.pairs[:, images] & ~self._is_done[:, images]
        return [
            name
            for name, pairs in zip(part.conditions, part.pairs, strict=True)
            if name in self._places and is_left[self._places[name], pairs].all()
        ]

    def of(self, condition: str) -> Arrays:
        """One condition's arrays, over the images that it has been given."""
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
    """One condition's arrays over two sets of images, of which the mask tells each one's own."""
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
