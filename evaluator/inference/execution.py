"""Work through a run's tasks: skip what is finished, share the rest among ranks, keep each."""

import time
from collections.abc import Iterator, Sequence

from evaluator.inference.parts import Finished, Parts
from evaluator.inference.samples import Runner
from evaluator.inference.saved_predictions import SavedPredictions
from evaluator.inference.tasks import Task
from evaluator.metrics.counts import Counts
from human_parsers.runtime.ranks import gathered, rank, world_size
from manifests.benchmark import Benchmark, check_content
from manifests.manifest import LABELS
from manifests.support.console import note, progress


def execute(
    benchmark: Benchmark,
    runner: Runner,
    tasks: Sequence[Task],
    known: dict[Task, Finished],
    parts: Parts | None,
    saved: SavedPredictions | None,
) -> dict[Task, Finished]:
    """All ranks' finished tasks. `known` holds those of an earlier result of the same run."""
    digests, mine = benchmark.manifest.digests, tasks[rank() :: world_size()]
    done = {}
    for task in mine:
        found = known.get(task) or (parts and parts.read(task.name, digests[task.condition]))
        if found and (not saved or task.attack or saved.has(task.condition, benchmark.ids)):
            done[task] = found
    if done:
        note(f"Continuing: {len(done)} of {len(mine)} passes over the images are done.")
    for task, finished in _run(
        benchmark, runner, [task for task in mine if task not in done], saved
    ):
        done[task] = finished
        if parts:
            parts.write(task.name, digests[task.condition], finished)
    return known | {task: finished for part in gathered(done) for task, finished in part.items()}


def _run(
    benchmark: Benchmark, runner: Runner, tasks: Sequence[Task], saved: SavedPredictions | None
) -> Iterator[tuple[Task, Finished]]:
    outcomes, images = runner.outcomes(tasks), len(benchmark.ids)
    description = "Running" if world_size() == 1 else f"Rank {rank()}"
    with progress(description, len(tasks) * images) as advance:
        for task in tasks:
            started, counts = time.perf_counter(), []
            hashes: list[tuple[str, str]] = []
            while len(hashes) < images:
                outcome = next(outcomes)
                counts.append(Counts.of_matrices(outcome.matrices))
                hashes += outcome.hashes
                if saved and not task.attack:
                    saved.write(task.condition, outcome.ids, outcome.masks())
                advance(len(outcome.ids))
            check_content(benchmark, LABELS, [label for _, label in hashes])
            check_content(benchmark, task.condition, [image for image, _ in hashes])
            yield task, Finished(Counts.joined(counts), time.perf_counter() - started)
