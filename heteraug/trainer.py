"""The `train` function, which trains a model from a recipe and can score it on a benchmark."""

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
    """Train a model from a recipe, or resume the training that is in `out`.

    The options match the flags of `heteraug train`.

    Args:
        recipe: A name that `heteraug recipes` lists, or the path of a TOML file.
        source: The folder of the unpacked dataset.
        out: The output folder, for the model, checkpoints and logs.
        benchmark: A benchmark on which to score the trained model, into `result.h5` in `out`. If it
            was built with `max_side`, the training images are shrunk in the same way.
        name: The result's name in tables. The default is the recipe's name.
        set: Overrides for the recipe's values, such as `{"epochs": 1}` or `["epochs=1"]`.
        augment: One or more augmentation functions `(images, labels, generator) -> (images,
            labels)`. They run after any that the recipe names in `augment.custom`.
        loss: One or more loss functions `(network, inputs, heads, labels) -> {name: scalar}`. Their
            terms are added to the loss, like those of the recipe's `loss.custom`.
        exif: Whether to `apply` or `ignore` the EXIF rotation of images that have one.
        palette: How to read colour labels: a palette's name or file, `grey` or `indices`.
        allow_truncated: Whether to accept truncated JPEG files.
        device: The device to train on: `auto`, `cpu`, `cuda`, `cuda:1` or `mps`.
        jobs: The number of data-loading processes.
        resume: Confirms that the `augment` and `loss` functions are unchanged since the earlier run
            in `out`. Function objects cannot be hashed, so resuming with them needs this.

    Returns:
        The path of the trained model's file.

    Raises:
        InputError: If the recipe or an input file is invalid, if training images are also in the
            benchmark, or if `out` holds a different training.

    Examples:
        >>> model = heteraug.train("mine.toml", source="People", out="runs/mine", set={"epochs": 1})
    """
    load_options = LoadOptions(exif, palette, allow_truncated)
    training = Training(recipe, parse_overrides(set), benchmark=benchmark, device=device, jobs=jobs)
    folder = RunFolder(Path(out), resume=resume)
    training.run(Path(source), load_options, folder, name=name, augment=augment, loss=loss)
    return folder.model
