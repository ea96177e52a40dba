"""A torch dataset over a benchmark, for users who write their own evaluation loop."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from evaluator.inference.batches import BatchReader, WorkItem
from evaluator.plan import chosen_conditions
from manifests.benchmark import Benchmark, open_benchmark
from manifests.conditions import Condition
from manifests.support.errors import InputError, check_choice


class BenchmarkDataset(torch.utils.data.Dataset):
    """A torch dataset that yields each image of a benchmark in each chosen condition.

    All conditions of one image come before the next image. The benchmark may use any container.

    An item is a dictionary with the keys `image`, an RGB uint8 tensor (3, height, width); `label`,
    a uint8 tensor (height, width) with 255 at ignored pixels; `id`, the image's id; and
    `condition`, the condition's name. Unlabelled photographs have no `label`.

    Images differ in size. To batch them, resize them in a `transform`, use a `collate_fn`, or set
    `batch_size=len(dataset.conditions)` so that each batch holds versions of one image.

    Args:
        benchmark: An open benchmark, or the path of its folder.
        conditions: The exact conditions to include, as objects or names. It cannot be combined
            with `corruptions` or `severities`.
        corruptions: Include only these corruptions or groups of corruptions, and the clean images.
            The default is all that the benchmark has.
        severities: Include the corruptions only at these severities.
        transform: A function that is called on each item. The dataset yields what it returns.

    Attributes:
        benchmark: The open benchmark.
        conditions: The names of the included conditions, in the order in which they are yielded.

    Raises:
        InputError: If the benchmark lacks a requested condition, or if `conditions` is combined
            with `corruptions` or `severities`.

    Examples:
        >>> dataset = evaluator.BenchmarkDataset("LIP-C", conditions=["fog_3"])
        >>> for item in torch.utils.data.DataLoader(dataset):
        ...     logits = network(item["image"] / 255)
    """

    def __init__(
        self,
        benchmark: str | Path | Benchmark,
        *,
        conditions: Iterable[Condition | str] | None = None,
        corruptions: str | Iterable[str] | None = None,
        severities: int | Iterable[int] | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
    ) -> None:
        self.benchmark = open_benchmark(benchmark)
        self.conditions = chosen_conditions(self.benchmark, corruptions, severities)
        if conditions is not None:
            if corruptions is not None or severities is not None:
                raise InputError("Give either conditions, or corruptions and severities.")
            is_one = isinstance(conditions, str | Condition)
            names = [str(conditions)] if is_one else list(map(str, conditions))
            for name in names:
                check_choice("condition", name, self.conditions)
            self.conditions = names
        self._transform = transform
        self._read = BatchReader(self.benchmark)

    def __len__(self) -> int:
        return len(self.benchmark.ids) * len(self.conditions)

    def __getitem__(self, index: int) -> Any:
        row, place = divmod(range(len(self))[index], len(self.conditions))
        (found,) = self._read([WorkItem(row, [self.conditions[place]])])
        item = {
            "image": torch.from_numpy(found.pixels[0]).permute(2, 0, 1),
            **({} if found.label is None else {"label": torch.tensor(found.label)}),
            "id": self.benchmark.ids[row],
            "condition": self.conditions[place],
        }
        return self._transform(item) if self._transform else item
