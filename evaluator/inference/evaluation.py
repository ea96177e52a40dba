"""Give a run its key, continue what that key has finished, and make the result."""

import json
from pathlib import Path
from typing import Literal

from evaluator.finishing import finish
from evaluator.inference.execution import execute
from evaluator.inference.parts import Finished, Parts
from evaluator.inference.samples import Runner
from evaluator.inference.saved_predictions import SavedPredictions
from evaluator.inference.tasks import Task
from evaluator.provenance import Provenance, SubmissionInfo
from evaluator.results import Result, check_not_narrower, read_result
from human_parsers.runtime.ranks import barrier, rank, world_size
from manifests.benchmark import Benchmark
from manifests.conditions import CLEAN, CONDITIONS_BY_NAME
from manifests.support.errors import InputError
from manifests.support.hashes import sha256

EarlierWork = Literal["resume", "ask", "discard"]  # what to do with it, if the model has no hash


def evaluate(
    benchmark: Benchmark,
    runner: Runner,
    tasks: list[Task],
    stamp: SubmissionInfo,
    out: Path | None,
    save_predictions: Path | None,
    earlier: EarlierWork,
) -> Result:
    deciding = runner.facts.model_dump(exclude={"device"}) | stamp.model_dump(
        include={"benchmark", "flip", "scales"} | (set() if runner.is_identified else {"name"})
    )
    if stamp.flip:
        deciding["mirrored_classes"] = benchmark.dataset.mirrored_classes
    key = sha256(json.dumps(deciding, sort_keys=True).encode())
    resumes, parts = earlier == "resume" or runner.is_identified, Parts(out, key) if out else None
    if parts and not resumes and earlier == "ask" and parts.folder.exists():
        raise InputError(
            "This model has an unfinished run, and no hash shows that it is unchanged. Pass "
            f"--resume to continue it, or remove {parts.folder} to start again."
        )
    saved = SavedPredictions(save_predictions, key) if save_predictions else None
    if saved:
        saved.check()
    known, earlier_speed = _finished(benchmark, out, key if resumes else None, tasks)
    barrier()  # every rank has looked before the first one changes anything
    if rank() == 0:
        if saved:
            saved.begin(stamp, afresh=not resumes)
        if parts and not resumes:
            parts.clear()
    barrier()

    done = execute(benchmark, runner, tasks, known, parts, saved)
    timed = [f.seconds for task, f in done.items() if f.seconds and not task.attack]
    ranks = min(world_size(), len(timed))
    speed = ranks * len(timed) * len(benchmark.ids) / sum(timed) if timed else earlier_speed
    facts = runner.facts.model_copy(update={"key": key, "images_per_second": speed})
    result = Result(
        benchmark.manifest.description,
        benchmark.manifest.digests,
        Provenance(name=str(stamp.name), declared=stamp, run=facts),
        {name: done[Task(name)].counts for name in CONDITIONS_BY_NAME if Task(name) in done},
        {task.attack: finished.counts for task, finished in done.items() if task.attack},
    )
    if rank() == 0:
        finish(result, out)
        if parts:
            parts.clear([task.name for task in done])
    return result


def _finished(
    benchmark: Benchmark, out: Path | None, key: str | None, tasks: list[Task]
) -> tuple[dict[Task, Finished], float | None]:
    """What a result of this same run already holds, and the speed that it recorded.

    Another run's result is replaced, but never by a narrower one.
    """
    if out is None:
        return {}, None
    try:
        result = read_result(out)
    except InputError:
        return {}, None
    facts = result.provenance.run
    if facts is None or facts.key != key:
        check_not_narrower(out, [task.condition for task in tasks])
        return {}, None
    counts = {Task(name): found for name, found in result.counts.items()}
    counts |= {Task(CLEAN.name, attack): found for attack, found in result.attacks.items()}
    digests = benchmark.manifest.digests
    same = [
        task for task in counts if digests.get(task.condition) == result.digests[task.condition]
    ]
    return {task: Finished(counts[task], 0.0) for task in same}, facts.images_per_second
