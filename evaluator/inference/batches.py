"""Groups a run's images into batches, and reads and decodes those batches.

A batch normally holds one image in all of its conditions. A large image is split over several
batches, and images that are small or have few conditions share a batch.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from evaluator.attacks import Attack
from evaluator.plan import Plan
from manifests.benchmark import Benchmark, checked_clean, content_hash, decode_member, read_members
from manifests.conditions import CLEAN
from manifests.imaging.images import check_same_size, opened
from manifests.manifest import base_collection
from manifests.support.hashes import pixels_hash

Size = tuple[int, int]


class WorkItem(NamedTuple):
    """A unit of work: one image to predict in some of its conditions, or under one attack."""

    row: int  # the image's index in the benchmark's ids
    conditions: list[str]
    attack: Attack | None = None


class Variants(NamedTuple):
    """The decoded pixels of one image in several conditions, with its label and content hashes.

    The arrays are NumPy arrays, or tensors if they come from the torch data loader.
    """

    item: WorkItem
    pixels: Any  # uint8 (condition, height, width, 3)
    label: Any  # uint8 (height, width), or None for an unlabelled photograph
    hashes: list[str]  # the label's hash and then each image's, to verify against the manifest


def halves(batch: Sequence[Variants]) -> list[Sequence[Variants]]:
    """Split a batch into two halves, by image or, if it has only one image, by condition."""
    if len(batch) > 1:
        return [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    ((item, pixels, label, (label_hash, *hashes)),) = batch
    parts = slice(len(hashes) // 2), slice(len(hashes) // 2, None)
    items = (item._replace(conditions=item.conditions[part]) for part in parts)
    return [
        [Variants(half, pixels[part], label, [label_hash, *hashes[part]])]
        for half, part in zip(items, parts, strict=True)
    ]


def plan_batches(
    benchmark: Benchmark,
    plan: Plan,
    attacks: Mapping[str, Attack],
    capacity: Callable[[Size, Attack | None], int],
) -> Iterator[list[WorkItem]]:
    """Group the planned (image, condition) pairs into batches, and yield them.

    `capacity` gives the number of images of a given size that fill a batch. Each attack gets
    batches of its own. The plan's order is kept within each attack, and among the unattacked
    images.
    """
    batches: dict[Attack | None, list[WorkItem]] = {}
    filled: dict[Attack | None, float] = {}
    for row, names in plan.by_image():
        size = _size_of(benchmark, benchmark.ids[row])
        conditions = [name for name in names if name not in attacks]
        # Equal parts keep the network's batch size steady.
        count = len(conditions)
        parts = math.ceil(len(conditions) / capacity(size, None))
        items = [
            WorkItem(row, conditions[count * k // parts : count * (k + 1) // parts])
            for k in range(parts)
        ]
        items += [WorkItem(row, [name], attacks[name]) for name in names if name in attacks]
        for item in items:
            load = len(item.conditions) / capacity(size, item.attack)
            if item.attack in batches and filled[item.attack] + load > 1 + 1e-9:
                yield batches.pop(item.attack)
                del filled[item.attack]
            batches.setdefault(item.attack, []).append(item)
            filled[item.attack] = filled.get(item.attack, 0) + load
    yield from batches.values()


def _size_of(benchmark: Benchmark, image_id: str) -> Size:
    name = base_collection(benchmark.dataset)
    with opened(benchmark.read(image_id, name), f"{benchmark.path}: {name}/{image_id}") as image:
        return image.height, image.width


class BatchReader:
    """Reads and decodes batches of images, or generates them if the benchmark is on-demand."""

    def __init__(self, benchmark: Benchmark) -> None:
        self.benchmark = benchmark
        self._last: _Image | None = None  # cached, since one image's work items are consecutive

    def __reduce__(self) -> tuple[type, tuple[Benchmark]]:
        return type(self), (self.benchmark,)

    def __call__(self, batch: Sequence[WorkItem]) -> list[Variants]:
        """Read and decode the images of each item in the batch."""
        return [self._read(item) for item in batch]

    def _read(self, item: WorkItem) -> Variants:
        benchmark = self.benchmark
        image_id = self.benchmark.ids[item.row]
        if self._last is None or self._last.id != image_id:
            self._last = _Image(benchmark, image_id)
        size = self._last.size
        names = [CLEAN.name] if item.attack else item.conditions
        pixels = np.empty((len(names), *size, 3), np.uint8)
        hashes = [self._last.label_hash]
        files = read_members(benchmark, image_id, names, self._last.clean)
        for place, (name, data) in enumerate(zip(names, files, strict=True)):
            image = decode_member(benchmark, data, image_id, name)
            check_same_size(image.shape, size, f"{name}/{image_id}")
            pixels[place] = image
            hashes.append(content_hash(data, name, image_id, image))
        return Variants(item, pixels, self._last.label, hashes)


class _Image:
    """The data that all conditions of one image have in common: label, size and clean image."""

    def __init__(self, benchmark: Benchmark, image_id: str) -> None:
        self.id = image_id
        self.label = np.array(benchmark.label(image_id)) if benchmark.dataset.has_labels else None
        self.label_hash = "" if self.label is None else pixels_hash(self.label)
        self.size = _size_of(benchmark, image_id) if self.label is None else self.label.shape
        self.clean = functools.cache(functools.partial(checked_clean, benchmark, image_id))
