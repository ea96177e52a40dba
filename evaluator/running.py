"""Run a model over a benchmark, and score it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evaluator.inference.evaluation import EarlierWork, evaluate
from evaluator.inference.samples import FunctionRunner, Runner
from evaluator.inference.tasks import attack_tasks, condition_tasks
from evaluator.provenance import SubmissionInfo
from evaluator.results import Result, check_destination
from human_parsers.runtime.ranks import alone, process_group, rank
from human_parsers.transforms.preprocessing import settings_table
from manifests.benchmark import Benchmark, open_benchmark
from manifests.support.console import note
from manifests.support.errors import InputError, check_choice
from manifests.support.records import parse_overrides, read_toml, validated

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
    distributed: bool = False,
) -> Result:
    """Predict and count every condition. The options are the command's flags.

    `model` is what `human_parsers.load` takes or gives, or a plain function from an RGB uint8
    array (height, width, 3) to integer class ids (height, width). Under torchrun the calling
    process does all the work, unless every rank calls with `distributed`, as the command does.
    """
    opened, target = open_benchmark(benchmark), None if out is None else Path(out)
    tasks = condition_tasks(opened, corruptions, severities)
    attacks = attack_tasks(attack, epsilon, step, iterations, seed)
    scales = _checked_scales(scales)
    check_choice("geometry", geometry, ["exact", "paper"])
    if batch_size is not None and batch_size < 1:
        raise InputError(f"batch_size must be 1 or more, not {batch_size}.")
    if target:
        check_destination(target)
    declared = read_toml(Path(submission)) if submission else {}

    runner: Runner
    if _is_plain_function(model):
        changed = (scales, geometry, precision) != ((1,), "exact", "fp32")
        if changed or flip or attacks or weights or preprocessing or set or compile:
            raise InputError(
                "A plain function does its own preprocessing and inference, and cannot be attacked."
            )
        runner = FunctionRunner(opened, model)
    else:
        from evaluator.inference.device_loop import ParserRunner
        from human_parsers.loading import load
        from human_parsers.parser import Parser, pipeline_of
        from human_parsers.pipeline import TestTimeAugmentation

        settings, classes = (
            settings_table(preprocessing) | parse_overrides(set),
            len(opened.classes),
        )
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
        testing = TestTimeAugmentation(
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
    stamp = validated(SubmissionInfo, declared, submission or "--name")
    saving = None if save_predictions is None else Path(save_predictions)
    # An object in memory is expected to have changed; a file is expected to be the same.
    is_file = isinstance(model, str | Path)
    earlier: EarlierWork = "resume" if resume else "ask" if is_file else "discard"
    with process_group() if distributed else alone():
        return evaluate(opened, runner, tasks + attacks, stamp, target, saving, earlier)


def _is_plain_function(model: Any) -> bool:
    kinds = {f"{kind.__module__}.{kind.__name__}" for kind in type(model).__mro__}
    return callable(model) and not kinds & {
        "torch.nn.modules.module.Module",
        "human_parsers.parser.Parser",
    }


def _checked_scales(scales: Sequence[float] | None) -> tuple[float, ...]:
    found = (1.0,) if scales is None else tuple(sorted({float(scale) for scale in scales}))
    if not found or not all(0 < scale <= LARGEST_SCALE for scale in found):
        raise InputError(f"Scales must be above 0 and at most {LARGEST_SCALE}, such as 0.5,1,1.5.")
    return found
