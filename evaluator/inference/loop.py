"""The inference loop, which every kind of model goes through.

The work is divided into blocks of (image, condition) pairs. A block is the unit that is saved for
resuming, and that is assigned to a rank in a distributed run.
"""

import time
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from evaluator.accumulator import Accumulator
from evaluator.inference.orders import Order
from evaluator.inference.predictor import Outcome, Predictor
from evaluator.inference.run_record import Speed
from evaluator.inference.saved_predictions import SavedPredictions
from evaluator.inference.store import ResultStore
from evaluator.inference.truth import Truth
from evaluator.inference.work import Work
from evaluator.plan import Plan
from human_parsers.runtime.ranks import gathered, rank, world_size
from manifests.support.console import note, progress
from manifests.support.errors import InputError

# Timing the network alone adds about this fraction to a run's duration, and at most these seconds.
TIMING_FRACTION, MOST_TIMING_SECONDS = 0.02, 2.0


def run_plan(predictor: Predictor, work: Work, store: ResultStore) -> tuple[Accumulator, Speed]:
    """Run the model on the images that the result lacks, and return the counts and the speed.

    With several processes, the counts and the images per second are summed over all of them.
    """
    plan = work.plan
    order = predictor.order()
    own = Accumulator(order.share(plan, rank(), world_size()), work.measures)
    for images in order.image_groups(own.plan):
        store.restore(images, own)
    left = own.left
    if own.done:
        note(f"Continuing: {len(own.done):,} of {len(own.plan):,} predictions are done.")

    started = time.perf_counter()
    last = len(order.blocks(left)) - 1
    for number, finished in enumerate(_count_blocks(predictor, work, left, order, store.masks)):
        if number in (0, last):
            _check_unchanged(predictor, store)
        own.merge(finished)
        store.keep(finished)
    is_timed = work.attacks.keys().isdisjoint(plan.conditions)
    seconds = time.perf_counter() - started
    speed = len(left) / seconds if left and is_timed else 0.0
    # By now the loading processes have ended, and do not compete with the network.
    for_timing = min(TIMING_FRACTION * seconds, MOST_TIMING_SECONDS)
    network_time = predictor.network_time(for_timing) if left else None

    total = own
    if world_size() > 1:
        total = Accumulator(plan, work.measures)
        for share in gathered(own):
            total.merge(share)
    return total, Speed(sum(gathered(speed)) or None, network_time)


def _check_unchanged(predictor: Predictor, store: ResultStore) -> None:
    """Raise `InputError` if the model's predictions have changed during the run.

    The run's saved counts are discarded first, so that a later run cannot resume from them.
    """
    try:
        predictor.check_unchanged()
    except InputError:
        store.discard_blocks()
        raise


def _count_blocks(
    predictor: Predictor, work: Work, plan: Plan, order: Order, saved: SavedPredictions | None
) -> Iterator[Accumulator]:
    """Yield each block's counts as soon as all of its (image, condition) pairs are predicted.

    A batch may span several blocks. Counts stay on the device until their block is complete.
    """
    batches = list(order.batches(plan, work.attacks))
    truth = Truth(predictor.benchmark, saved, remembers_all=order.revisits_images and not saved)
    blocks = order.blocks(plan)
    pending_conditions = {block: len(block) for block in blocks.values()}
    pending: dict[Plan, list[Outcome]] = defaultdict(list)
    with progress("Running" if world_size() == 1 else f"Rank {rank()}", len(plan)) as advance:
        for outcome in predictor.outcomes(batches, work.measures, truth):
            row, conditions, attack = outcome.item
            if saved and not attack:
                saved.write(row, conditions, *predictor.fetch_checked([outcome.masks]))
            block = blocks[order.block_key(outcome.item)]
            pending[block].append(outcome._replace(masks=None))
            pending_conditions[block] -= len(conditions)
            advance(len(conditions))
            if not pending_conditions[block]:
                yield _accumulated(predictor, Accumulator(block, work.measures), pending.pop(block))


def _accumulated(
    predictor: Predictor, accumulator: Accumulator, outcomes: list[Outcome]
) -> Accumulator:
    """Add a block's counts to the accumulator, with one copy to the CPU for each measure."""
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
