"""A batch is the variants of one image: a part of them if it is large, or several images'."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from evaluator.inference.tasks import Task
from manifests.benchmark import Benchmark, checked_clean, content_hash, decode_member, read_members
from manifests.imaging.images import check_same_size, opened
from manifests.manifest import LABELS
from manifests.support.hashes import pixels_hash

Size = tuple[int, int]


class Piece(NamedTuple):
    """Some of one image's tasks: conditions, or one attack."""

    row: int  # the image's place among the benchmark's ids
    tasks: Sequence[Task]


class Variants(NamedTuple):
    """A decoded piece. Its arrays are NumPy's, or tensors once a loader has them."""

    piece: Piece
    pixels: Any  # uint8 (task, height, width, 3)
    label: Any  # uint8 (height, width)
    hashes: list[str]  # of the label and then each image, as they enter the manifest's digests


def plan_batches(
    benchmark: Benchmark, work: Iterable[Piece], capacity: Callable[[Size, Task], int]
) -> Iterator[list[Piece]]:
    """Split and join the images' tasks, in order. `capacity` is the variants that fill a batch."""
    batch: list[Piece] = []
    filled = 0.0
    for row, tasks in work:
        size = _size_of(benchmark, benchmark.ids[row])
        conditions = [task for task in tasks if not task.attack]
        # Equal parts keep the network's batch size steady.
        parts = math.ceil(len(conditions) / capacity(size, conditions[0])) if conditions else 0
        shares = [
            conditions[len(conditions) * k // parts : len(conditions) * (k + 1) // parts]
            for k in range(parts)
        ]
        for share in [*shares, *([task] for task in tasks if task.attack)]:
            load = len(share) / capacity(size, share[0])
            if batch and (filled + load > 1 + 1e-9 or batch[0].tasks[0].attack != share[0].attack):
                yield batch
                batch, filled = [], 0.0
            batch.append(Piece(row, share))
            filled += load
    if batch:
        yield batch


def _size_of(benchmark: Benchmark, image_id: str) -> Size:
    with opened(benchmark.read(image_id, LABELS), f"{benchmark.path}: labels/{image_id}") as label:
        return label.height, label.width


class BatchReader:
    """Decodes batches, or makes them if the benchmark is on demand."""

    def __init__(self, benchmark: Benchmark) -> None:
        self.benchmark = benchmark
        self._last: _Image | None = None  # an image's pieces follow one another

    def __reduce__(self) -> tuple[type, tuple[Benchmark]]:
        return type(self), (self.benchmark,)

    def __call__(self, batch: Sequence[Piece]) -> list[Variants]:
        return [self._read(piece) for piece in batch]

    def _read(self, piece: Piece) -> Variants:
        benchmark, image_id = self.benchmark, self.benchmark.ids[piece.row]
        if self._last is None or self._last.id != image_id:
            self._last = _Image(benchmark, image_id)
        label, names = self._last.label, [task.condition for task in piece.tasks]
        pixels, hashes = np.empty((len(names), *label.shape, 3), np.uint8), [self._last.label_hash]
        files = read_members(benchmark, image_id, names, self._last.clean)
        for place, (name, data) in enumerate(zip(names, files, strict=True)):
            image = decode_member(benchmark, data, image_id, name)
            check_same_size(image.shape, label.shape, f"{name}/{image_id}")
            pixels[place] = image
            hashes.append(content_hash(data, name, image_id, image))
        return Variants(piece, pixels, label, hashes)


class _Image:
    def __init__(self, benchmark: Benchmark, image_id: str) -> None:
        self.id = image_id
        self.label = np.array(benchmark.label(image_id))
        self.label_hash = pixels_hash(self.label)
        self.clean = functools.cache(functools.partial(checked_clean, benchmark, image_id))
