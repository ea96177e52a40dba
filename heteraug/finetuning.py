"""Fine-tuning of an existing parser, to make it more robust to image corruptions."""

import math
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from evaluator.inference.parser_model import name_of_file
from evaluator.sampling import FULL_SAMPLE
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
    """The return value of `finetune`: where the fine-tuned model is, and how it has changed.

    Attributes:
        folder: The output folder, which `evaluator.run` and `human_parsers.load` accept as a model.
        summary: Text that says how to load the model and, if a benchmark was given, compares its
            scores before and after.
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
    """Fine-tune a parser to make it more robust to corruptions, or resume a fine-tuning.

    Without a `dataset`, no labels are needed. A frozen teacher, by default a copy of the model,
    parses each clean photograph, and the model learns to predict the same on an augmented copy. The
    options match the flags of `heteraug finetune`.

    Args:
        model: Any torch model that `human_parsers.load` accepts. It keeps its classes and its
            preprocessing. A module is copied, so yours is not changed.
        source: A folder of photographs or, with `dataset`, the folder of the unpacked dataset.
        out: The output folder, for the model, checkpoints and logs.
        dataset: A built-in dataset's name or a dataset's TOML file, to train on its labels.
        benchmark: A benchmark on which to score the model before and after, into `before.h5` and
            `result.h5`. Photographs that are also in the benchmark are left out of the training.
        teacher: Another model whose predictions are the training targets. It may be an ONNX file.
        train_on: Corruptions to apply to the training images as well, each given by name or as
            `file.py:function`.
        name: The result's name in tables. The default is the model's name plus `-finetuned`.
        weights: A checkpoint to load into `model`, as for `human_parsers.load`.
        weights_key: The state-dict key or prefix of the weights in the checkpoint.
        preprocessing: A TOML file or a mapping that overrides the model's preprocessing, as for
            `human_parsers.load`.
        set: Overrides for the built-in recipe `finetune`, such as `{"steps": 200}`.
        augment: One or more custom augmentation functions, as for `train`.
        loss: One or more custom loss functions, as for `train`.
        exif: Whether to `apply` or `ignore` the EXIF rotation of images that have one.
        palette: How to read colour labels: a palette's name or file, `grey` or `indices`.
        allow_truncated: Whether to accept truncated JPEG files.
        skip_damaged: Whether to leave out photographs that cannot be read.
        device: The device to train on: `auto`, `cpu`, `cuda`, `cuda:1` or `mps`.
        jobs: The number of data-loading processes.
        resume: Confirms that a module or function that you pass as an object is unchanged since the
            earlier run in `out`. Such objects cannot be hashed, so resuming with them needs this.

    Returns:
        A named tuple of the output `folder` and a text `summary` of what has changed.

    Raises:
        InputError: If the model cannot be trained, if a setting or an input file is invalid, or if
            `out` holds a different training.

    Examples:
        >>> quick = {"steps": 2, "batch_size": 2}  # leave this out for a real run
        >>> tuned = heteraug.finetune("schp.pth", source="photos", out="runs/tuned", set=quick)
        >>> print(tuned.summary)
    """
    if not isinstance(model, str | Path | nn.Module):
        raise InputError(
            f"The model must be a name, a file or a torch module, not {type(model).__name__}."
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
            "It has not been evaluated. To see whether it is better, score it and the original "
            "with `evaluator run`, on images that it was not trained on, and compare them with "
            "`evaluator report`."
        )
    elif rank() == 0:
        lines = [*describe_change(folder.before, folder.result), *lines]
    return FineTuned(folder.path, "\n".join(lines))


def _usage(card: Card, model: object, folder: Path) -> str:
    """Return a sentence that tells the user how to load the fine-tuned model."""
    if isinstance(model, nn.Module):
        return f"Load it with human_parsers.load(module, weights={str(folder)!r})."
    flags = ["--model", str(model), "--weights"] if card.factory else ["--model"]
    again = ", and name its postprocess function again" if card.needs_postprocess else ""
    return f"To use it, pass {shlex.join([*flags, str(folder)])}{again}."


def _sample_for(benchmark: Benchmark) -> int:
    """Return the default sample size K, which limits how many corrupted images are scored.

    The target is `CORRUPTED_PREDICTIONS`. A benchmark with fewer corrupted images is scored in
    full.
    """
    corrupted = len(benchmark.ids) * max(len(benchmark.conditions) - 1, 1)
    return min(FULL_SAMPLE, math.ceil(FULL_SAMPLE * CORRUPTED_PREDICTIONS / corrupted))
