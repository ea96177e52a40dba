"""A benchmark as a torch dataset, for users' own loops."""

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
    """Each image of a benchmark in each chosen condition, image by image, in any container.

    An item is a dictionary: `image`, RGB uint8 (3, height, width); `label`, uint8 (height, width),
    with 255 to ignore; `id`; and `condition`, by name. Images differ in size, so batch them with a
    `transform` or a `collate_fn`, or with `batch_size=len(dataset.conditions)`.

    Args:
        benchmark: A benchmark, or its folder.
        conditions: Exactly these, or their names.
        corruptions: Or else clean, and these corruptions or groups. By default, all.
        severities: And only at these severities.
        transform: Is given each item, and returns what the dataset yields.

    Example:
        >>> dataset = evaluator.BenchmarkDataset("LIP-C", conditions=["fog_3"])
        >>> for item in torch.utils.data.DataLoader(dataset, num_workers=4):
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
