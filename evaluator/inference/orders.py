"""The orders in which a run can process its (image, condition) pairs.

An order also defines the blocks, which are the groups of pairs that are saved for resuming.
"""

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
    """Divides a run's (image, condition) pairs into batches and into blocks.

    A batch is what the model predicts at once. A block is a group of pairs whose counts are saved
    together when all are finished, so that an interrupted run can resume.
    """

    revisits_images = False  # whether other images come between two conditions of one image

    @abstractmethod
    def share(self, plan: Plan, rank: int, ranks: int) -> Plan:
        """Return the part of the plan that one process of a distributed run must compute."""

    @abstractmethod
    def image_groups(self, plan: Plan) -> Iterable[Plan]:
        """Split the plan into the groups of images whose saved counts are restored together."""

    @abstractmethod
    def blocks(self, plan: Plan) -> Mapping[Hashable, Plan]:
        """Split the plan into the blocks that are saved for resuming, keyed by `block_key`."""

    @abstractmethod
    def block_key(self, item: WorkItem) -> Hashable:
        """Return the key of the block that a work item belongs to."""

    @abstractmethod
    def batches(self, plan: Plan, attacks: Mapping[str, Attack]) -> Iterator[list[WorkItem]]:
        """Yield the plan's batches in the order in which the model must process them."""


class ImageByImage(Order):
    """The default order, which runs all conditions of one image before the next image.

    This way, an image's label and clean pixels are decoded only once. A block, the unit that is
    saved for resuming, is a few consecutive images.
    """

    def __init__(
        self, benchmark: Benchmark, capacity: Callable[[Size, Attack | None], int]
    ) -> None:
        self._benchmark = benchmark
        self._capacity = capacity
        self._block_size = min(LARGEST_BLOCK, math.ceil(len(benchmark.ids) / FEWEST_BLOCKS))

    def share(self, plan: Plan, rank: int, ranks: int) -> Plan:
        """Return one rank's part of the plan. Blocks of images go to the ranks round-robin."""
        return plan.share(rank, ranks, self._block_size)

    def image_groups(self, plan: Plan) -> Iterable[Plan]:
        """Split the plan into groups of a few consecutive images, one group for each block."""
        return plan.blocks(self._block_size)

    def blocks(self, plan: Plan) -> Mapping[Hashable, Plan]:
        """Split the plan into blocks of a few consecutive images, keyed by block number."""
        return {block.rows[0] // self._block_size: block for block in self.image_groups(plan)}

    def block_key(self, item: WorkItem) -> Hashable:
        """Return the number of the block that contains the work item's image."""
        return item.row // self._block_size

    def batches(self, plan: Plan, attacks: Mapping[str, Attack]) -> Iterator[list[WorkItem]]:
        """Yield batches in image order, each filled up to the model's batch capacity."""
        return plan_batches(self._benchmark, plan, attacks, self._capacity)


class ConditionByCondition(Order):
    """The order for online adaptation, which runs all images of one condition before the next.

    The images come in a fixed, shuffled order. The adapted state cannot be resumed partway through
    a condition, so a block, the unit that is saved for resuming, is an entire condition.
    """

    revisits_images = True

    def __init__(self, benchmark: Benchmark, batch_size: int) -> None:
        self._shuffled = hash_order(benchmark.ids)
        self._batch_size = batch_size

    def share(self, plan: Plan, rank: int, ranks: int) -> Plan:
        """Return the entire plan, because online adaptation always runs in a single process."""
        assert ranks == 1, "an online run is refused under torchrun"
        return plan

    def image_groups(self, plan: Plan) -> Iterable[Plan]:
        """Return the entire plan as a single group of images, or no group if the plan is empty."""
        return [plan] if plan else []

    def blocks(self, plan: Plan) -> Mapping[Hashable, Plan]:
        """Split the plan into one block for each condition, keyed by the condition's name."""
        rows = zip(plan.conditions, plan.pairs, strict=True)
        return {name: Plan([name], plan.rows, pairs[None]) for name, pairs in rows if pairs.any()}

    def block_key(self, item: WorkItem) -> Hashable:
        """Return the name of the work item's condition, which is the key of its block."""
        return item.conditions[0]

    def batches(self, plan: Plan, attacks: Mapping[str, Attack]) -> Iterator[list[WorkItem]]:
        """Yield batches of different images in one condition, in the fixed shuffled order."""
        for name in plan.conditions:
            stream = self._shuffled[np.isin(self._shuffled, plan.rows_of(name))].tolist()
            for rows in in_blocks(stream, self._batch_size):
                yield [WorkItem(row, [name]) for row in rows]
