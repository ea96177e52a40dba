"""The mapping from a model's classes to a dataset's classes.

Classes are mapped by a table that the user gives or by matching names. They may then be merged in
the same way as the dataset's labels.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from human_parsers.class_names import index_of, renamed
from human_parsers.transforms.stretching import uploaded
from manifests.imaging.images import IGNORE
from manifests.sources.datasets import Dataset, mirrored
from manifests.support.console import note
from manifests.support.errors import InputError, first_few

UNMAPPED_SCORE = -1e9  # the score of a dataset class that no model class maps to


class ClassMapping(NamedTuple):
    """The tables that convert a model's classes to the classes that a benchmark scores.

    The model's classes are first mapped to the dataset's classes. Flipped and scaled predictions
    are then averaged, and classes are merged last. The default mapping changes nothing.
    """

    classes: int | None = None  # the number of dataset classes, before any merging
    class_map: Sequence[int] | None = None  # the dataset class of each model class
    mirrored_classes: Sequence[int] | None = None  # each dataset class's id in a flipped image
    merged_classes: Sequence[int] | None = None  # the merged class of each dataset class

    @property
    def model_classes(self) -> int | None:
        """Return the number of classes that the model is expected to have, or None if unknown."""
        return len(self.class_map) if self.class_map else self.classes

    def check(self, predicted: int) -> None:
        """Raise `InputError` if a model with `predicted` classes does not fit this mapping."""
        mapping = self.class_map
        classes = self.classes
        if mapping and len(mapping) != predicted:
            raise InputError(
                f"class_map has {len(mapping)} entries, but the model has {predicted} classes. "
                "Give one entry for each of the model's classes."
            )
        if mapping and max(mapping) >= (classes or IGNORE):
            last = (classes or IGNORE) - 1
            raise InputError(
                f"class_map names class {max(mapping)}, but the highest valid class id is {last}."
            )
        if not mapping and classes not in (None, predicted):
            raise InputError(
                f"The model has {predicted} classes, and the benchmark {classes}. Use a checkpoint "
                "for this dataset, or give a class_map in its preprocessing."
            )
        if not mapping and predicted > IGNORE:
            raise InputError(
                f"The model has {predicted} classes, and a mask holds at most {IGNORE}. Merge them "
                "with a class_map."
            )

    def map_scores(self, scores: Tensor, *, is_mirrored: bool, add: bool = False) -> Tensor:
        """Map scores (image, class, height, width) from the model's classes to the dataset's.

        Where several classes map to one, it gets their maximum score, or their sum with `add`. Left
        and right classes are swapped if the scores come from a mirrored image.
        """
        if self.class_map:
            scores = _merged(scores, self.class_map, self.classes, add)
        if is_mirrored and self.mirrored_classes:
            scores = scores.index_select(1, _table(self.mirrored_classes, scores))
        return scores

    def merge_scores(self, scores: Tensor, *, add: bool = False) -> Tensor:
        """Merge class scores into the merged label set's classes, if the mapping has such a set.

        A merged class gets the maximum score of its members, or their sum with `add`.
        """
        return _merged(scores, self.merged_classes, None, add) if self.merged_classes else scores

    def map_ids(self, ids: Tensor) -> Tensor:
        """Map and merge the class ids that a model predicted, and return them as uint8.

        An id that is out of range is first clamped to the valid range.
        """
        table = np.array(self.class_map or range(self.classes or IGNORE))
        table = np.array(self.merged_classes)[table] if self.merged_classes else table
        return _table(table.tolist(), ids)[ids.clamp(0, len(table) - 1)].to(torch.uint8)


def class_mapping(
    dataset: Dataset,
    count: int | None,
    names: Sequence[str] | None,
    given: Sequence[int] | Mapping[str, str] | None,
    *,
    flip: bool,
) -> ClassMapping:
    """Return the mapping from a model's classes to the classes of `dataset`.

    The model has `count` classes, called `names`; either may be unknown. `given` is the user's
    `class_map`. With `flip`, the mapping also swaps left and right classes for mirrored images.
    """
    classes = dataset.classes
    pairs = dataset.left_right
    merged = None
    stored = dataset.stored_classes
    is_unmerged = count == len(stored) != len(classes) and _are_all_among(names or (), stored)
    targets = [dataset.class_of_predicted.get(value, len(classes)) for value in range(len(stored))]
    if is_unmerged and not given and max(targets) < len(classes):
        note(f"The model's {count} classes are merged in the same way as the benchmark's labels.")
        classes = stored
        pairs = dataset.stored_left_right
        merged = targets
    class_map = given if isinstance(given, tuple) else None
    if class_map is None and (given or (names and len(names) == len(classes))):
        if not names and not count:
            raise InputError(
                "This model's classes have no names, so class_map cannot refer to them by name. "
                "Give class_map as a list of class ids."
            )
        numbers = [str(index) for index in range(count or 0)]
        class_map = _match_by_name(
            names or numbers, classes, given if isinstance(given, dict) else {}
        )
        if class_map == tuple(range(len(classes))):
            class_map = None
        elif not given:
            note(
                "The model's classes are in a different order from the benchmark's, so they are "
                "matched by name."
            )
    if class_map:  # a model that predicts only one class of a pair cannot tell left from right
        pairs = tuple(p for p in pairs if {classes.index(name) for name in p} <= {*class_map})
    mapping = ClassMapping(
        len(classes), class_map, mirrored(classes, pairs) if flip else None, merged
    )
    if count:
        mapping.check(count)
    return mapping


def _table(values: Sequence[int], like: Tensor) -> Tensor:
    return uploaded(torch.from_numpy(np.array(values, np.int64)), like.device)


def _merged(scores: Tensor, class_map: Sequence[int], classes: int | None, add: bool) -> Tensor:
    """Give each target class the maximum score of the classes that map to it, or their sum."""
    count, _, height, width = scores.shape
    shape = count, classes or max(class_map) + 1, height, width
    merged = scores.new_full(shape, 0 if add else UNMAPPED_SCORE)
    targets = _table(class_map, scores).view(1, -1, 1, 1).expand_as(scores)
    return merged.scatter_reduce(1, targets, scores, "sum" if add else "amax")


def _are_all_among(names: Sequence[str], classes: Sequence[str]) -> bool:
    return all(index_of(name, classes) is not None for name in names)


def _match_by_name(
    names: Sequence[str], classes: Sequence[str], table: Mapping[str, str]
) -> tuple[int, ...]:
    """Return the dataset class id for each model class in `names`, after renaming by `table`."""
    new_names = renamed(names, table)
    for target in table.values():
        if index_of(target, classes) is None:
            raise InputError(
                f"class_map names {target!r}, which is not a class of the benchmark. The benchmark "
                f"has: {', '.join(classes)}."
            )
    found = [index_of(name, classes) for name in new_names]
    if unknown := [name for name, index in zip(names, found, strict=True) if index is None]:
        raise InputError(
            f"The model's classes do not match the benchmark, which lacks {first_few(unknown)}. "
            "In --preprocessing, map each of these to a class of the benchmark, as in "
            f'class_map = {{ "{unknown[0]}" = "…" }}. '
            f"The benchmark's classes are: {', '.join(classes)}."
        )
    return tuple(index for index in found if index is not None)
