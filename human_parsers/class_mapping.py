"""How a model's classes become a dataset's: by a table, by name, or merged as its labels are."""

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

NEVER = -1e9  # the score of a class that none of the model's maps to


class ClassMapping(NamedTuple):
    """The model's classes go to the dataset's, in which views are averaged, and are then merged.

    By default they stay as they are.
    """

    classes: int | None = None  # the dataset's count, before any merging
    class_map: Sequence[int] | None = None  # from the model's classes to those
    mirrored_classes: Sequence[int] | None = None  # each one's id in a mirror
    merged_classes: Sequence[int] | None = None  # from those to a merged label set's

    @property
    def model_classes(self) -> int | None:
        """How many the model is expected to have."""
        return len(self.class_map) if self.class_map else self.classes

    def check(self, predicted: int) -> None:
        """Refuse a model with this many classes, if they do not fit."""
        mapping = self.class_map
        classes = self.classes
        if mapping and len(mapping) != predicted:
            raise InputError(
                f"class_map has {len(mapping)} entries, and the model {predicted} classes."
            )
        if mapping and max(mapping) >= (classes or IGNORE):
            last = (classes or IGNORE) - 1
            raise InputError(f"class_map names class {max(mapping)}; the last one is {last}.")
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
        """One view's scores (image, class, height, width), for the dataset's classes."""
        if self.class_map:
            scores = _merged(scores, self.class_map, self.classes, add)
        if is_mirrored and self.mirrored_classes:
            scores = scores.index_select(1, _table(self.mirrored_classes, scores))
        return scores

    def merge_scores(self, scores: Tensor, *, add: bool = False) -> Tensor:
        return _merged(scores, self.merged_classes, None, add) if self.merged_classes else scores

    def map_ids(self, ids: Tensor) -> Tensor:
        """A model's own class ids, mapped and merged. Stray ones are kept in range."""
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
    """For a model of `count` classes with these `names`. `given` is the user's `class_map`."""
    classes = dataset.classes
    pairs = dataset.left_right
    merged = None
    stored = dataset.stored_classes
    is_unmerged = count == len(stored) != len(classes) and _are_all_among(names or (), stored)
    targets = [dataset.class_of_predicted.get(value, len(classes)) for value in range(len(stored))]
    if is_unmerged and not given and max(targets) < len(classes):
        note(f"The model's {count} classes are merged as the benchmark's labels are.")
        classes = stored
        pairs = dataset.stored_left_right
        merged = targets
    class_map = given if isinstance(given, tuple) else None
    if class_map is None and (given or (names and len(names) == len(classes))):
        if not names and not count:
            raise InputError("This model names no classes: give class_map as a list of class ids.")
        numbers = [str(index) for index in range(count or 0)]
        class_map = _match_by_name(
            names or numbers, classes, given if isinstance(given, dict) else {}
        )
        if class_map == tuple(range(len(classes))):
            class_map = None
        elif not given:
            note("The model's classes have another order, and are matched by name.")
    if class_map:  # a model that fills one side of a pair knows no sides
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
    """Each class takes the best score of those that map to it, or their sum."""
    count, _, height, width = scores.shape
    shape = count, classes or max(class_map) + 1, height, width
    merged = scores.new_full(shape, 0 if add else NEVER)
    targets = _table(class_map, scores).view(1, -1, 1, 1).expand_as(scores)
    return merged.scatter_reduce(1, targets, scores, "sum" if add else "amax")


def _are_all_among(names: Sequence[str], classes: Sequence[str]) -> bool:
    return all(index_of(name, classes) is not None for name in names)


def _match_by_name(
    names: Sequence[str], classes: Sequence[str], table: Mapping[str, str]
) -> tuple[int, ...]:
    """The dataset's class for each of the model's `names`. `table` renames some of those."""
    new_names = renamed(names, table)
    for target in table.values():
        if index_of(target, classes) is None:
            raise InputError(
                f"class_map names {target!r}; the benchmark has: {', '.join(classes)}."
            )
    found = [index_of(name, classes) for name in new_names]
    if unknown := [name for name, index in zip(names, found, strict=True) if index is None]:
        raise InputError(
            f"The model's classes are not the benchmark's, which lacks {first_few(unknown)}. In "
            f'--preprocessing, say what each is, as class_map = {{ "{unknown[0]}" = "…" }}, '
            f"with the benchmark's names: {', '.join(classes)}."
        )
    return tuple(index for index in found if index is not None)
