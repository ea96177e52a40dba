"""Run a model over a benchmark, and score it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evaluator.inference.execution import execute
from evaluator.inference.progress_files import Finished, Parts, SavedPredictions
from evaluator.inference.samples import FunctionRunner, Runner, Task
from evaluator.provenance import Attack, Provenance, Run, Stamp
from evaluator.results import Result, check_destination, read_result
from evaluator.scoring import finish
from human_parsers.ranks import gathered, process_group, rank, world_size
from manifests.benchmark import Benchmark, open_benchmark
from manifests.conditions import BY_NAME, CLEAN, select_conditions
from manifests.console import note
from manifests.errors import InputError, check_choice, first_few
from manifests.hashes import sha256
from manifests.records import parse_overrides, read_toml, validated

LARGEST_SCALE = 4


def run(
    benchmark: str | Path | Benchmark,
    model: Any,
    *,
    name: str | None = None,
    out: str | Path | None = None,
    weights: str | Path | None = None,
    preprocessing: str | Path | Mapping[str, Any] | None = None,
    set: Iterable[str] | Mapping[str, Any] = (),
    flip: bool = False,
    scales: Sequence[float] | None = None,
    geometry: str = "exact",
    device: str = "auto",
    precision: str = "fp32",
    compile: bool = False,
    batch_size: int | None = None,
    jobs: int | None = None,
    corruptions: Iterable[str] | None = None,
    severities: Iterable[int] | None = None,
    save_predictions: str | Path | None = None,
    submission: str | Path | None = None,
    resume: bool = False,
    attack: str | None = None,
    epsilon: float = 8 / 255,
    step: float = 2 / 255,
    iterations: Sequence[int] = (1, 5, 10),
    seed: int = 0,
) -> Result:
    """Predict and count every condition. The options are the command's flags.

    `model` is what `human_parsers.load` takes or gives, or a plain function from an RGB uint8
    array (height, width, 3) to integer class ids (height, width).
    """
    opened, target = open_benchmark(benchmark), None if out is None else Path(out)
    tasks = _conditions(opened, corruptions, severities)
    attacks = _attacks(attack, epsilon, step, iterations, seed)
    scales = _checked_scales(scales)
    check_choice("geometry", geometry, ["exact", "paper"])
    if batch_size is not None and batch_size < 1:
        raise InputError(f"batch_size must be 1 or more, not {batch_size}.")
    if target:
        check_destination(target)
    declared = read_toml(Path(submission)) if submission else {}

    runner: Runner
    if _is_plain_function(model):
        if flip or scales != (1,) or attacks or weights or preprocessing or set:
            raise InputError("A plain function does its own preprocessing, and cannot be attacked.")
        runner = FunctionRunner(opened, model)
    else:
        from evaluator.inference.device_loop import ParserRunner
        from human_parsers.loading import load
        from human_parsers.parser import Parser, pipeline_of
        from human_parsers.pipeline import Testing

        table = (
            read_toml(Path(preprocessing))
            if isinstance(preprocessing, str | Path)
            else preprocessing
        )
        settings, classes = {**(table or {}), **parse_overrides(set)}, len(opened.classes)
        options = {"weights": weights, "preprocessing": settings, "compile": compile}
        if isinstance(model, Parser):
            if any(options.values()) or (device, precision) != ("auto", "fp32"):
                raise InputError("This parser is loaded already: give such options to `load`.")
            pipeline = pipeline_of(model)
        else:
            loading: dict[str, Any] = options | {"device": device, "precision": precision}
            pipeline = pipeline_of(load(model, classes=classes, **loading))
        if attacks and not pipeline.network.has_gradients:
            raise InputError("An attack needs gradients, which an ONNX model does not give.")
        testing = Testing(
            classes, opened.dataset.mirrored_classes if flip else None, scales, geometry
        )
        runner = ParserRunner(opened, pipeline, testing, batch_size, jobs)
        declared |= {"flip": flip, "scales": scales}
        if rank() == 0:
            note(f"{pipeline}; {pipeline.precision} on {runner.facts.device}.")

    default_name = Path(model).stem if isinstance(model, str | Path) else runner.facts.architecture
    declared |= {
        "benchmark": opened.id,
        "name": declared.get("name", default_name) if name is None else name,
    }
    stamp = validated(Stamp, declared, submission or "--name")
    with process_group():
        saving = None if save_predictions is None else Path(save_predictions)
        return _evaluate(opened, runner, tasks + attacks, stamp, target, saving, resume)


def _is_plain_function(model: Any) -> bool:
    kinds = {f"{kind.__module__}.{kind.__name__}" for kind in type(model).__mro__}
    return callable(model) and not kinds & {
        "torch.nn.modules.module.Module",
        "human_parsers.parser.Parser",
    }


def _conditions(
    benchmark: Benchmark, corruptions: Iterable[str] | None, severities: Iterable[int] | None
) -> list[Task]:
    """All that the benchmark has of the choice. It must have something of each one named."""
    corruptions = None if corruptions is None else list(corruptions)
    severities = None if severities is None else list(severities)
    chosen = [c for c in select_conditions(corruptions, severities) if c in benchmark.conditions]
    lacking = [name for name in corruptions or () if all(c.corruption != name for c in chosen)]
    lacking += [f"severity {s}" for s in severities or () if all(c.severity != s for c in chosen)]
    if lacking or CLEAN not in chosen:
        raise InputError(
            f"{benchmark.path} has no images of {first_few(lacking) or 'any condition'}. "
            "Run its build again, without --labels-only, to add them."
        )
    return [Task(condition.name) for condition in chosen]


def _attacks(
    kind: str | None, epsilon: float, step: float, iterations: Sequence[int], seed: int
) -> list[Task]:
    if kind is None:
        return []
    check_choice("attack", kind, ["pgd"])
    if not 1 / 255 - 1e-9 <= epsilon < 1 or not 0 < step < 1:
        raise InputError(
            "--epsilon and --step are shares of the pixel range, and the budget is at least one "
            "level: write 8 levels as 8/255."
        )
    settings = {"epsilon": epsilon, "step": step, "seed": seed}
    made = (validated(Attack, settings | {"iterations": n}, "The attack") for n in iterations)
    return [Task(CLEAN.name, attack) for attack in dict.fromkeys(made)]


def _checked_scales(scales: Sequence[float] | None) -> tuple[float, ...]:
    found = (1.0,) if scales is None else tuple(sorted({float(scale) for scale in scales}))
    if not found or not all(0 < scale <= LARGEST_SCALE for scale in found):
        raise InputError(f"Scales must be above 0 and at most {LARGEST_SCALE}, such as 0.5,1,1.5.")
    return found


def _evaluate(
    benchmark: Benchmark,
    runner: Runner,
    tasks: list[Task],
    stamp: Stamp,
    out: Path | None,
    save_predictions: Path | None,
    resume: bool,
) -> Result:
    deciding = runner.facts.model_dump(exclude={"device"}) | stamp.model_dump(
        include={"benchmark", "flip", "scales"} | (set() if runner.is_identified else {"name"})
    )
    key = sha256(json.dumps(deciding, sort_keys=True).encode())
    resumes, parts = resume or runner.is_identified, Parts(out, key) if out else None
    saved = SavedPredictions(save_predictions, key) if save_predictions else None
    if saved:
        saved.check()
    known, earlier_speed = _earlier(benchmark, out, key) if out and resumes else ({}, None)
    gathered(None)  # every rank has looked before the first one changes anything
    if rank() == 0:
        if saved:
            saved.begin(stamp, afresh=not resumes)
        if parts and not resumes:
            parts.clear()
    gathered(None)

    done = execute(benchmark, runner, tasks, known, parts, saved)
    timed = [f.seconds for task, f in done.items() if f.seconds and not task.attack]
    ranks = min(world_size(), len(timed))
    speed = ranks * len(timed) * len(benchmark.ids) / sum(timed) if timed else earlier_speed
    facts = Run(**runner.facts.model_dump() | {"key": key, "images_per_second": speed})
    result = Result(
        benchmark.manifest.description,
        benchmark.manifest.digests,
        Provenance(name=str(stamp.name), declared=stamp, run=facts),
        {name: done[Task(name)].counts for name in BY_NAME if Task(name) in done},
        {task.attack: finished.counts for task, finished in done.items() if task.attack},
    )
    if rank() == 0:
        finish(result, out)
        if parts:
            parts.clear()
    return result


def _earlier(
    benchmark: Benchmark, out: Path, key: str
) -> tuple[dict[Task, Finished], float | None]:
    """What a finished result of this same run already holds, and the speed that it recorded."""
    try:
        result = read_result(out)
    except InputError:
        return {}, None
    facts = result.provenance.run
    if facts is None or facts.key != key:
        return {}, None
    counts = {Task(name): found for name, found in result.counts.items()}
    counts |= {Task(CLEAN.name, attack): found for attack, found in result.attacks.items()}
    digests = benchmark.manifest.digests
    same = [
        task for task in counts if digests.get(task.condition) == result.digests[task.condition]
    ]
    return {task: Finished(counts[task], 0.0) for task in same}, facts.images_per_second
