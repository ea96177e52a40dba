"""The one inference loop. Blocks of images are its unit of resuming, and of sharing among ranks."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from evaluator.accumulator import Accumulator
from evaluator.inference.batches import plan_batches
from evaluator.inference.journal import Journal
from evaluator.inference.predictor import Outcome, Predictor
from evaluator.inference.saved_predictions import SavedPredictions
from evaluator.plan import Plan
from human_parsers.runtime.ranks import gathered, rank, world_size
from manifests.support.console import note, progress
from manifests.support.errors import InputError

LARGEST_BLOCK = 8
FEWEST_BLOCKS = 16


def run_plan(
    predictor: Predictor, plan: Plan, journal: Journal | None, saved: SavedPredictions | None
) -> tuple[Accumulator, float | None]:
    """All ranks' counts of the plan's pairs, and the images a second of those made now."""
    block_size = min(LARGEST_BLOCK, math.ceil(len(predictor.benchmark.ids) / FEWEST_BLOCKS))
    own = Accumulator(plan.share(rank(), world_size(), block_size), predictor.measures)
    if journal:
        for block in own.plan.blocks(block_size):
            _resume(predictor, block, own, journal, saved)
    left = own.left
    if own.done:
        note(f"Continuing: {len(own.done):,} of {len(own.plan):,} predictions are done.")

    started = time.perf_counter()
    last = sum(1 for _ in left.blocks(block_size)) - 1
    for number, finished in enumerate(_count_blocks(predictor, left, block_size, saved)):
        if number in (0, last):
            _check_unchanged(predictor, journal)
        own.merge(finished)
        if journal:
            journal.write(finished)
    is_timed = predictor.attacks.keys().isdisjoint(plan.conditions)
    speed = len(left) / (time.perf_counter() - started) if left and is_timed else 0.0

    total = own
    if world_size() > 1:
        total = Accumulator(plan, predictor.measures)
        for share in gathered(own):
            total.merge(share)
    return total, sum(gathered(speed)) or None


def _check_unchanged(predictor: Predictor, journal: Journal | None) -> None:
    """Refuse a model whose state has changed, and discard its counts so that none is resumed."""
    try:
        predictor.check_unchanged()
    except InputError:
        if journal:
            journal.clear()
        raise


def _resume(
    predictor: Predictor,
    block: Plan,
    total: Accumulator,
    journal: Journal,
    saved: SavedPredictions | None,
) -> None:
    """Add what an earlier run has finished of this block to `total`."""
    for part, arrays in journal.read(block):
        usable = total.awaited(part)
        if saved:
            usable = [n for n in usable if n in predictor.attacks or saved.has(n, part.rows_of(n))]
        total.add_arrays(part.only(usable), arrays)


def _count_blocks(
    predictor: Predictor, plan: Plan, block_size: int, saved: SavedPredictions | None
) -> Iterator[Accumulator]:
    """Yield each block's counts as soon as all of its pairs are predicted.

    Batches run on across blocks, and counts stay on the device until their block is whole.
    """
    batches = list(plan_batches(predictor.benchmark, plan, predictor.attacks, predictor.capacity))
    blocks = list(plan.blocks(block_size))
    block_of_row = {row: block for block in blocks for row in block.rows.tolist()}
    awaited = {block: len(block) for block in blocks}
    pending: dict[Plan, list[Outcome]] = defaultdict(list)
    with progress("Running" if world_size() == 1 else f"Rank {rank()}", len(plan)) as advance:
        for outcome in predictor.outcomes(batches):
            row, conditions, attack = outcome.item
            if saved and not attack:
                saved.write(row, conditions, *predictor.fetch_checked([outcome.masks]))
            block = block_of_row[row]
            pending[block].append(outcome._replace(masks=None))
            awaited[block] -= len(conditions)
            advance(len(conditions))
            if not awaited[block]:
                yield _accumulated(predictor, block, pending.pop(block))


def _accumulated(predictor: Predictor, block: Plan, outcomes: list[Outcome]) -> Accumulator:
    """The block's outcomes, brought to the host in one transfer for each measure."""
    accumulator = Accumulator(block, predictor.measures)
    on_device = zip(*(outcome.counts for outcome in outcomes), strict=True)
    on_host = [predictor.fetch_checked(counts) for counts in on_device]
    for (item, hashes, _, _), *counts in zip(outcomes, *on_host, strict=True):
        accumulator.add_counts(
            Plan.whole(item.conditions, [item.row]),
            counts,
            label_hashes=np.array(hashes[:1], "S64"),
            image_hashes=np.array(hashes[1:], "S64")[:, None],
        )
    return accumulator
