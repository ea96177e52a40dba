"""The one inference loop. Blocks of images are its unit of resuming, and of sharing among ranks."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evaluator.inference.batches import Piece, plan_batches
from evaluator.inference.journal import Journal
from evaluator.inference.predictor import Counted, Predictor
from evaluator.inference.saved_predictions import SavedPredictions
from evaluator.inference.tally import Tally
from evaluator.inference.tasks import Task
from human_parsers.runtime.ranks import gathered, rank, world_size
from manifests.support.console import note, progress

LARGEST_BLOCK, FEWEST_BLOCKS = 8, 16


class Block(NamedTuple):
    rows: range
    tasks: list[Task]  # those that are still to do


def count_all(
    predictor: Predictor,
    tasks: Sequence[Task],
    images: int,
    journal: Journal | None,
    saved: SavedPredictions | None,
) -> tuple[Tally, float | None]:
    """All ranks' counts of the first `images`, and the images a second of those made now."""
    benchmark = predictor.benchmark
    size = min(LARGEST_BLOCK, math.ceil(len(benchmark.ids) / FEWEST_BLOCKS))
    spans = [range(start, min(start + size, images)) for start in range(0, images, size)]
    mine = spans[rank() :: world_size()]
    total = Tally.zeros((task.name for task in tasks), images, len(benchmark.classes))
    blocks = [_resume(rows, tasks, total, journal, saved, benchmark.ids) for rows in mine]
    whole = sum(len(rows) * len(tasks) for rows in mine)
    left = sum(len(block.rows) * len(block.tasks) for block in blocks)
    if left < whole:
        note(f"Continuing: {whole - left:,} of {whole:,} predictions are done.")

    started = time.perf_counter()
    for rows, tally in _count_blocks(predictor, [b for b in blocks if b.tasks], saved):
        total.add(tally, rows)
        if journal:
            journal.write(rows, tally)
    is_timed = left and not any(task.attack for task in tasks)
    speed = left / (time.perf_counter() - started) if is_timed else 0.0

    if world_size() > 1:
        own = [row for rows in mine for row in rows]
        for other, (rows_of_rank, part) in enumerate(gathered((own, total.of_rows(own)))):
            if other != rank():
                total.add(part, rows_of_rank)
    return total, sum(gathered(speed)) or None


def _resume(
    rows: range,
    tasks: Sequence[Task],
    total: Tally,
    journal: Journal | None,
    saved: SavedPredictions | None,
    ids: Sequence[str],
) -> Block:
    """Add what an earlier run has finished of these rows to `total`."""
    left = {task.name: task for task in tasks}
    for part in journal.read(rows) if journal else ():
        found = [left[name] for name in part.tasks if name in left]
        own_ids = ids[rows.start : rows.stop]
        kept = [t.name for t in found if not saved or t.attack or saved.has(t.condition, own_ids)]
        total.add(part, rows, kept)
        left = {name: task for name, task in left.items() if name not in kept}
    return Block(rows, list(left.values()))


def _count_blocks(
    predictor: Predictor, blocks: list[Block], saved: SavedPredictions | None
) -> Iterator[tuple[range, Tally]]:
    """Batches run on across blocks. Counts stay on the device until their block is whole."""
    benchmark = predictor.benchmark
    work = (Piece(row, block.tasks) for block in blocks for row in block.rows)
    batches = list(plan_batches(benchmark, work, predictor.capacity))
    answers = (counted for batch in predictor.answers(batches) for counted in batch)
    description = "Running" if world_size() == 1 else f"Rank {rank()}"
    with progress(description, sum(len(b.rows) * len(b.tasks) for b in blocks)) as advance:
        for rows, tasks in blocks:
            pending: list[Counted] = []
            awaited = len(rows) * len(tasks)
            while awaited:
                piece, _, _, masks = counted = next(answers)
                if saved and not piece.tasks[0].attack:
                    conditions = [task.condition for task in piece.tasks]
                    saved.write(benchmark.ids[piece.row], conditions, predictor.fetch([masks])[0])
                pending.append(counted._replace(masks=None))
                awaited -= len(piece.tasks)
                advance(len(piece.tasks))
            tally = Tally.zeros((task.name for task in tasks), len(rows), len(benchmark.classes))
            fetched = predictor.fetch([counted.matrices for counted in pending])
            for (piece, hashes, _, _), matrices in zip(pending, fetched, strict=True):
                tally.enter(piece.row - rows.start, [t.name for t in piece.tasks], matrices, hashes)
            yield rows, tally
