"""Fine-tune any parser, so that it holds up better under corruptions."""

import math
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from evaluator.inference.parser_model import name_of_file
from evaluator.sampling import WHOLE
from heteraug.before_and_after import describe_change
from heteraug.recipe import PHOTOGRAPHS
from heteraug.recipes import FINETUNE
from heteraug.training.hooks import IN_MEMORY, Functions
from heteraug.training.job import Training
from heteraug.training.run_folder import RunFolder
from human_parsers.models.cards import Card
from human_parsers.runtime.ranks import rank
from human_parsers.transforms.preprocessing import settings_table
from manifests.benchmark import Benchmark, open_benchmark
from manifests.conditions import listed_names
from manifests.imaging.images import ExifRule
from manifests.sources.survey import LoadOptions
from manifests.support.errors import InputError
from manifests.support.records import merged, parse_overrides

CORRUPTED_PREDICTIONS = 2000  # about how many corrupted images are scored by default


class FineTuned(NamedTuple):
    """What `finetune` leaves behind.

    Attributes:
        folder: The run's folder, which `evaluator.run` and `human_parsers.load` take as a model.
        summary: What the fine-tuning changed, in sentences.
    """

    folder: Path
    summary: str


def finetune(
    model: str | Path | nn.Module,
    *,
    source: str | Path,
    out: str | Path,
    dataset: str | Path | None = None,
    benchmark: str | Path | Benchmark | None = None,
    teacher: str | Path | None = None,
    train_on: str | Iterable[str] | None = None,
    name: str | None = None,
    weights: str | Path | None = None,
    weights_key: str | None = None,
    preprocessing: str | Path | Mapping[str, Any] | None = None,
    set: Iterable[str] | Mapping[str, Any] = (),
    augment: Functions = None,
    loss: Functions = None,
    exif: ExifRule | None = None,
    palette: str | Path | None = None,
    allow_truncated: bool = False,
    skip_damaged: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    resume: bool = False,
) -> FineTuned:
    """Fine-tune a parser, or resume a fine-tuning. The options are the command's flags.

    With no `dataset`, a frozen teacher sees each photograph clean, and the model learns to give the
    same answer on an augmented copy.

    Args:
        model: Any torch model that `human_parsers.load` takes. It keeps its classes and its
            preprocessing. A module is copied, and not changed.
        source: A folder of photographs or, with `dataset`, the unpacked download.
        out: The run's folder.
        dataset: Learn from this dataset's labels. It is a built-in name or a TOML file.
        benchmark: Score the model on this before and after, into `before.h5` and `result.h5`.
            Photographs that it has too are not trained on.
        teacher: Learn this model's answers, and not the model's own. It may be an ONNX file.
        train_on: Also train on these corruptions, by name or as `file.py:function`.
        name: The result's name in tables. By default, the model's with `-finetuned`.
        weights: As for `human_parsers.load`.
        weights_key: As for `human_parsers.load`.
        preprocessing: As for `human_parsers.load`.
        set: Values that override those of the recipe `finetune`, such as `{"steps": 200}`.
        augment: As for `train`.
        loss: As for `train`.
        exif: As for `train`.
        palette: As for `train`.
        allow_truncated: Accept JPEGs that are cut short.
        skip_damaged: Leave out photographs that cannot be read.
        device: `auto`, `cpu`, `cuda`, `cuda:1` or `mps`.
        jobs: Loading processes.
        resume: Continue with a module or a function in memory, which no hash identifies.

    Returns:
        The run's folder, and a summary of what has changed.

    Example:
        >>> tuned = heteraug.finetune("schp.pth", source="photos", benchmark="LIP-C", out="tuned")
        >>> print(tuned.summary)
    """
    if not isinstance(model, str | Path | nn.Module):
        raise InputError(
            f"finetune takes a model's name, its file or a module, not {type(model).__name__}."
        )
    module = model if isinstance(model, nn.Module) else None
    own_name = type(model).__name__ if isinstance(model, nn.Module) else name_of_file(model)
    opened = None if benchmark is None else open_benchmark(benchmark)
    flags = {
        "name": f"{own_name}-finetuned",
        "dataset": str(dataset or PHOTOGRAPHS),
        "network.init": str(model) if module is None else IN_MEMORY,
        "network.weights": weights and str(weights),
        "network.weights_key": weights_key,
        "preprocessing": settings_table(preprocessing),
        "teacher.model": teacher and str(teacher),
        "augment.train_on": listed_names(train_on or ()),
        "evaluation.sample": opened and _sample_for(opened),
    }
    stated = parse_overrides({key: value for key, value in flags.items() if value})
    overrides = merged(stated, parse_overrides(set))
    training = Training(
        FINETUNE, overrides, benchmark=opened, device=device, jobs=jobs, module=module
    )
    folder = RunFolder(Path(out), resume=resume)
    options = LoadOptions(exif, palette, allow_truncated, skip_damaged=skip_damaged)
    training.run(Path(source), options, folder, name=name, augment=augment, loss=loss)
    lines = [
        f"The fine-tuned model is in {folder.path}. {_usage(training.card, model, folder.path)}"
    ]
    if opened is None:
        lines.append(
            "Nothing shows yet that it is better. Score it and the original with `evaluator run`, "
            "on images that it was not trained on, and compare them with `evaluator report`."
        )
    elif rank() == 0:
        lines = [*describe_change(folder.before, folder.result), *lines]
    return FineTuned(folder.path, "\n".join(lines))


def _usage(card: Card, model: object, folder: Path) -> str:
    """Say how the fine-tuned model is loaded."""
    if isinstance(model, nn.Module):
        return f"Load it with human_parsers.load(module, weights={str(folder)!r})."
    flags = ["--model", str(model), "--weights"] if card.factory else ["--model"]
    again = ", with its postprocess" if card.needs_postprocess else ""
    return f"Name it as {shlex.join([*flags, str(folder)])}{again}."


def _sample_for(benchmark: Benchmark) -> int:
    """Return the K that is scored by default. A benchmark with few corruptions is run in full."""
    corrupted = len(benchmark.ids) * max(len(benchmark.conditions) - 1, 1)
    return min(WHOLE, math.ceil(WHOLE * CORRUPTED_PREDICTIONS / corrupted))
