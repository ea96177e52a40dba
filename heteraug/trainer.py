"""Train a recipe, and evaluate it on a benchmark."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from heteraug.training.hooks import Functions
from heteraug.training.job import Training
from heteraug.training.run_folder import RunFolder
from manifests.benchmark import Benchmark
from manifests.imaging.images import ExifRule
from manifests.sources.survey import LoadOptions
from manifests.support.records import parse_overrides


def train(
    recipe: str | Path,
    *,
    source: str | Path,
    out: str | Path,
    benchmark: str | Path | Benchmark | None = None,
    name: str | None = None,
    set: Iterable[str] | Mapping[str, Any] = (),
    augment: Functions = None,
    loss: Functions = None,
    exif: ExifRule | None = None,
    palette: str | Path | None = None,
    allow_truncated: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    resume: bool = False,
) -> Path:
    """Train a recipe, or continue its training. The options are the command's flags.

    Args:
        recipe: A name from `heteraug recipes`, or the path of a TOML file.
        source: The unpacked download.
        out: The run's folder.
        benchmark: End by evaluating on this, into `result.h5` beside the model. If it was built
            with `max_side`, the training images are shrunk likewise.
        name: The result's name in tables. By default, the recipe's.
        set: Values that override the recipe's, such as `{"epochs": 1}` or `["epochs=1"]`.
        augment: One or more functions `(images, labels, generator) -> (images, labels)`, as the
            recipe's `augment.custom`.
        loss: One or more functions `(network, inputs, heads, labels) -> {name: scalar}`, as the
            recipe's `loss.custom`.
        exif: `apply` or `ignore`, for images with an EXIF rotation.
        palette: How to read colour labels: a palette's name or file, `grey` or `indices`.
        allow_truncated: Accept JPEGs that are cut short.
        device: `auto`, `cpu`, `cuda`, `cuda:1` or `mps`.
        jobs: Loading processes.
        resume: Continue a training with `augment` or `loss` functions, which no hash identifies.

    Returns:
        The path of the final model.

    Example:
        >>> heteraug.train("schp-lip-heteraug", source="LIP", benchmark="LIP-C", out="runs/schp")
    """
    load_options = LoadOptions(exif, palette, allow_truncated)
    training = Training(recipe, parse_overrides(set), benchmark=benchmark, device=device, jobs=jobs)
    folder = RunFolder(Path(out), resume=resume)
    training.run(Path(source), load_options, folder, name=name, augment=augment, loss=loss)
    return folder.model
