"""Decode a benchmark's images in worker processes, and bring them to the device in batches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evaluator.inference.samples import Labelled, read_labelled
from human_parsers.runtime.loaders import data_loader
from manifests.benchmark import Benchmark
from manifests.support.parallel import in_blocks


class Batch(NamedTuple):
    """Images of one condition. They differ in size, so their pixels lie end to end."""

    ids: Sequence[str]
    hashes: list[tuple[str, str]]  # of each image and its label
    sizes: list[tuple[int, int]]
    pixels: Tensor  # uint8 (pixel, 3)
    labels: Tensor  # uint8 (pixel,)

    def split(self, flat: Tensor) -> list[Tensor]:
        """A view for each image, (height, width, ...)."""
        parts = flat.split([height * width for height, width in self.sizes])
        return [part.unflatten(0, size) for part, size in zip(parts, self.sizes, strict=True)]


class _Batches:
    def __init__(self, benchmark: Benchmark, conditions: Sequence[str], batch_size: int) -> None:
        self.benchmark, self.conditions = benchmark, conditions
        self.blocks = in_blocks(benchmark.ids, batch_size)

    def __len__(self) -> int:
        return len(self.conditions) * len(self.blocks)

    def batch(self, index: int) -> Batch:
        condition, block = divmod(index, len(self.blocks))
        ids, name = self.blocks[block], self.conditions[condition]
        samples: list[Labelled] = [read_labelled(self.benchmark, i, name) for i in ids]
        return Batch(
            ids,
            [sample.hashes for sample in samples],
            [(sample.label.shape[0], sample.label.shape[1]) for sample in samples],
            torch.from_numpy(np.concatenate([sample.image.reshape(-1, 3) for sample in samples])),
            torch.from_numpy(np.concatenate([sample.label.ravel() for sample in samples])),
        )


def load_batches(
    benchmark: Benchmark,
    conditions: Sequence[str],
    batch_size: int,
    device: torch.device,
    jobs: int | None,
) -> Iterator[Batch]:
    """Each condition's batches in turn. None spans two conditions."""
    batches = _Batches(benchmark, conditions, batch_size)
    for batch in data_loader(batches.batch, range(len(batches)), device, jobs):
        pixels, labels = (
            flat.to(device, non_blocking=True) for flat in (batch.pixels, batch.labels)
        )
        yield batch._replace(pixels=pixels, labels=labels)
