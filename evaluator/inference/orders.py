"""The order in which a run takes its pairs, and so the blocks by which it resumes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

import numpy as np

from evaluator.attacks import Attack
from evaluator.inference.batches import Size, WorkItem, plan_batches
from evaluator.plan import Plan
from evaluator.sampling import hash_order
from manifests.benchmark import Benchmark
from manifests.support.parallel import in_blocks

LARGEST_BLOCK = 8
FEWEST_BLOCKS = 16


class Order(ABC):
    """Divides a plan into batches for the model, and into blocks that are kept once finished."""

    revisits_images = False  # whether other images come between two conditions of one image

    @abstractmethod
    def share(self, plan: Plan, rank: int, ranks: int) -> Plan:
        """Return one process's part of the plan."""

    @abstractmethod
    def image_groups(self, plan: Plan) -> Iterable[Plan]:
        """Divide the plan into the groups of images under which finished blocks are filed."""

    @abstractmethod
    def blocks(self, plan: Plan) -> Mapping[Hashable, Plan]:
        """Return the plan's blocks, under the keys that `block_key` gives."""

    @abstractmethod
    def block_key(self, item: WorkItem) -> Hashable:
        """Return the key of the block that a work item belongs to."""

    @abstractmethod
    def batches(self, plan: Plan, attacks: Mapping[str, Attack]) -> Iterator[list[WorkItem]]:
        """Yield the batches in the order in which the model must get them."""


class ImageByImage(Order):
    """Each image goes through all of its conditions at once, so that it is decoded only once."""

    def __init__(
        self, benchmark: Benchmark, capacity: Callable[[Size, Attack | None], int]
    ) -> None:
        self._benchmark = benchmark
        self._capacity = capacity
        self._block_size = min(LARGEST_BLOCK, math.ceil(len(benchmark.ids) / FEWEST_BLOCKS))

    def share(self, plan: Plan, rank: int, ranks: int) -> Plan:
        return plan.share(rank, ranks, self._block_size)

    def image_groups(self, plan: Plan) -> Iterable[Plan]:
        return plan.blocks(self._block_size)

    def blocks(self, plan: Plan) -> Mapping[Hashable, Plan]:
        return {block.rows[0] // self._block_size: block for block in self.image_groups(plan)}

    def block_key(self, item: WorkItem) -> Hashable:
        return item.row // self._block_size

    def batches(self, plan: Plan, attacks: Mapping[str, Attack]) -> Iterator[list[WorkItem]]:
        return plan_batches(self._benchmark, plan, attacks, self._capacity)


class ConditionByCondition(Order):
    """Each condition is one stream of different images, in a shuffled order that never changes.

    Online adaptation needs this. A stream cannot be split, so a block is a whole condition.
    """

    revisits_images = True

    def __init__(self, benchmark: Benchmark, batch_size: int) -> None:
        self._shuffled = hash_order(benchmark.ids)
        self._batch_size = batch_size

    def share(self, plan: Plan, rank: int, ranks: int) -> Plan:
        assert ranks == 1, "an online run is refused under torchrun"
        return plan

    def image_groups(self, plan: Plan) -> Iterable[Plan]:
        return [plan] if plan else []

    def blocks(self, plan: Plan) -> Mapping[Hashable, Plan]:
        rows = zip(plan.conditions, plan.pairs, strict=True)
        return {name: Plan([name], plan.rows, pairs[None]) for name, pairs in rows if pairs.any()}

    def block_key(self, item: WorkItem) -> Hashable:
        return item.conditions[0]

    def batches(self, plan: Plan, attacks: Mapping[str, Attack]) -> Iterator[list[WorkItem]]:
        for name in plan.conditions:
            stream = self._shuffled[np.isin(self._shuffled, plan.rows_of(name))].tolist()
            for rows in in_blocks(stream, self._batch_size):
                yield [WorkItem(row, [name]) for row in rows]
