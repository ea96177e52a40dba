"""Train a recipe, and evaluate it on a benchmark."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

import evaluator
from heteraug.recipe import Recipe
from heteraug.recipes import differences, load_recipe, typed_keys
from heteraug.training.data import TrainingBatches
from heteraug.training.hooks import Functions, Hooks
from heteraug.training.idle_keys import idle_key_warnings
from heteraug.training.initial_network import card_of, initial_network
from heteraug.training.learner import Learner
from heteraug.training.loop import run_steps
from heteraug.training.method import method_hash
from heteraug.training.optimizers import training_precision
from heteraug.training.overlap import copies_in_benchmark
from heteraug.training.run_folder import RunFolder
from heteraug.training.schedule import LRSchedule
from heteraug.training.validation import Validation
from heteraug.training.views import Views
from human_parsers.models.cards import Card, write_checkpoint
from human_parsers.runtime.devices import (
    as_current,
    choose_device,
    computing_on,
    device_name,
    explaining_device_faults,
)
from human_parsers.runtime.ranks import (
    barrier,
    from_first,
    held_by_first,
    process_group,
    rank,
    world_size,
)
from human_parsers.weights.checkpoints import checkpoint_in
from manifests.benchmark import Benchmark, open_benchmark, require_labels
from manifests.imaging.images import ExifRule
from manifests.manifest import labels_identity
from manifests.sources.datasets import Dataset, load_dataset
from manifests.sources.splits import Sample, find_samples, split_kind
from manifests.sources.survey import LoadOptions, Survey, survey
from manifests.support.console import note
from manifests.support.errors import InputError, Problems, first_few, warn
from manifests.support.hashes import file_sha256, pairs_digest
from manifests.support.records import checked_name, parse_overrides
from manifests.support.user_code import code_hash, names_function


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
    overrides = parse_overrides(set)
    resolved = load_recipe(recipe, overrides)
    name = resolved.name if name is None else checked_name(name, "--name")
    dataset = load_dataset(resolved.dataset)
    hooks = Hooks.of(resolved, len(dataset.classes), augment, loss)
    card = card_of(resolved, dataset)
    chosen = choose_device(device)
    samples = find_samples(
        dataset, Path(source), training=True, limit=resolved.limit, exclude=resolved.exclude
    )
    opened = None if benchmark is None else open_benchmark(benchmark)
    if opened:
        _check_benchmark(opened, dataset, samples)
    max_side = _max_side(resolved, opened)
    _check_batches(resolved, len(samples), chosen)

    folder = RunFolder(Path(out), resume=resume)
    load_options = LoadOptions(exif, palette, allow_truncated, max_side)
    workers = 1 if jobs == 0 else jobs
    with as_current(chosen), process_group(cuda=chosen.type == "cuda"), held_by_first(folder.path):
        # Every file is read now, so that a bad one is not refused hours later.
        files = from_first(partial(survey, samples, dataset, load_options, workers, Problems()))
        if opened:
            from_first(partial(_check_contents, files, dataset, opened, workers))
        if any(file.is_shrunk for file in files.files):
            resolved = resolved.model_copy(update={"max_side": max_side})
        data = TrainingBatches(files, dataset, resolved)
        data_digest = _data_digest(files, dataset)
        code = _code_hashes(resolved, hooks)
        card = card.model_copy(update={"recipe_sha256": method_hash(resolved, data_digest, code)})
        validation = None
        if rank() == 0:
            departures = _departures(recipe, resolved)
            folder.claim(resolved, data_digest, code, departures)
            _announce(resolved, departures, dataset, samples, chosen)
            _warn(resolved, typed_keys(recipe, overrides), data.steps_per_epoch)
            if resolved.validation.every:
                validation = Validation(
                    resolved, dataset, opened or Path(source), load_options, workers
                )
        if not from_first(folder.model.exists):
            _fit(resolved, card, hooks, data, validation, folder, chosen, jobs)
        elif rank() == 0:
            note(f"{folder.model} is trained already.")
            if hooks.augmentations or hooks.losses or resolved.network.is_factory:
                warn("No hash covers what your files import. If that has changed, train anew.")
        barrier()  # the model is written
        if opened:
            _evaluate(resolved, name, opened, folder, device, jobs)
    return folder.model


def _departures(recipe: str | Path, resolved: Recipe) -> list[str]:
    try:
        return differences(load_recipe(recipe), resolved)
    except InputError:
        return []  # the file is not a whole recipe without its --set values


def _check_benchmark(benchmark: Benchmark, dataset: Dataset, samples: Sequence[Sample]) -> None:
    require_labels(benchmark, "A training's evaluation")
    if benchmark.classes != dataset.classes:
        raise InputError(
            f"The recipe trains on {dataset.name}, and {benchmark.path} has the classes of "
            f"{benchmark.dataset.name}. Choose another recipe, or --set dataset=…"
        )
    if not benchmark.conditions:
        raise InputError(f"{benchmark.path} has labels only. Build it again without --labels-only.")
    if shared := sorted({sample.id for sample in samples}.intersection(benchmark.ids)):
        raise InputError(
            f"{len(shared):,} training ids are also in the benchmark, which would inflate its "
            f"scores: {first_few(shared)}. Take them out of the training split or, if they are "
            "other pictures with the same names, rename them."
        )


def _max_side(recipe: Recipe, benchmark: Benchmark | None) -> int | None:
    """Return the side that training images are shrunk to: the benchmark's, if that is known.

    Shrinking smooths an image, and the training's warp does not. A network that was trained on
    other images than it is tested on would lose several points for that alone.
    """
    settings = benchmark.manifest.description.settings if benchmark else None
    if benchmark is None or settings is None:  # an adopted set has no settings
        return recipe.max_side
    max_side = settings.max_side
    if recipe.max_side not in (None, max_side):
        built = f"with --max-side {max_side}" if max_side else "without --max-side"
        raise InputError(
            f"The recipe has max_side = {recipe.max_side}, but {benchmark.path} was built {built}. "
            "A training must shrink its images as its benchmark does. Remove max_side from the "
            "recipe, or build the benchmark with the same value."
        )
    return max_side


def _check_contents(
    files: Survey, dataset: Dataset, benchmark: Benchmark, jobs: int | None
) -> None:
    """Refuse training images that the benchmark has under other names.

    Two published splits are kept as they are, since others' scores rest on them too.
    """
    copies = copies_in_benchmark(files.files, benchmark, jobs)
    if not copies:
        return
    listed = first_few([f"{ours} = {theirs}" for ours, theirs in copies.items()])
    cause = (
        f"{len(copies):,} training images are also in the benchmark, under other names: {listed}."
    )
    assert dataset.train is not None
    own_split = split_kind(dataset.train, [file.sample.id for file in files.files])
    if own_split == benchmark.manifest.description.split == "standard":
        warn(f"{cause} Both splits are the published ones, so they are used as they are.")
    else:
        raise InputError(
            f"{cause} They would inflate its scores. Take them out of the training split, or list "
            "their ids under the recipe's `exclude`."
        )


def _check_batches(recipe: Recipe, images: int, device: torch.device) -> None:
    parts = recipe.accumulate * world_size()
    if recipe.batch_size % parts:
        raise InputError(
            f"batch_size {recipe.batch_size} must be a multiple of {parts}: {world_size()} "
            f"processes × accumulate {recipe.accumulate}."
        )
    if recipe.views and world_size() > 1:
        raise InputError("A recipe with views trains only its head: run it in one process.")
    sharing_norms = world_size() if device.type == "cuda" else 1
    if recipe.batch_size // parts * sharing_norms < 2:
        raise InputError(
            "A batch of 1 on a device cannot be trained: batch norm on a pooled value needs 2. "
            "Raise batch_size, or lower accumulate."
        )
    if images < recipe.batch_size:
        raise InputError(
            f"{images} training images do not fill a batch_size of {recipe.batch_size}."
        )


def _data_digest(files: Survey, dataset: Dataset) -> str:
    parts = {
        "images": files.images_digest,
        "labels": labels_identity(len(dataset.classes), files.labels_digest),
        "mirrored_classes": dataset.mirrored_classes,
    }
    return pairs_digest(parts.items())


def _code_hashes(recipe: Recipe, hooks: Hooks) -> dict[str, str]:
    """Of the user's own files that decide a training, beside its recipe and its data."""
    hashes = {hook.name: hook.code_hash for hook in (*hooks.augmentations, *hooks.losses)}
    if recipe.network.is_factory:
        hashes[recipe.network.architecture] = code_hash(recipe.network.architecture)
    if init := recipe.network.init:
        hashes[init] = file_sha256(checkpoint_in(Path(init)))
    return hashes


def _warn(recipe: Recipe, typed: set[str], steps_per_epoch: int) -> None:
    too_short = LRSchedule(recipe, steps_per_epoch).warning()
    for message in filter(None, [*idle_key_warnings(recipe, typed), too_short]):
        warn(message)


def _announce(
    recipe: Recipe,
    departures: list[str],
    dataset: Dataset,
    samples: Sequence[Sample],
    device: torch.device,
) -> None:
    assert dataset.train is not None
    split = split_kind(dataset.train, [sample.id for sample in samples])
    note(
        f"{recipe.name}: {len(samples):,} images of {dataset.name} ({split} split), "
        f"{training_precision(recipe, device)} on {world_size()} × {device_name(device)}."
    )
    if departures:
        note(f"It departs from its recipe in: {'; '.join(departures)}.")


def _fit(
    recipe: Recipe,
    card: Card,
    hooks: Hooks,
    data: TrainingBatches,
    validation: Validation | None,
    folder: RunFolder,
    device: torch.device,
    jobs: int | None,
) -> None:
    saved = folder.load()
    validate = partial(validation.miou, device=str(device)) if validation else None
    hint = f"Split each step into more parts with --set accumulate={2 * recipe.accumulate}."
    with explaining_device_faults(hint), computing_on(device, fixed_shapes=True):
        network = initial_network(recipe, card, pretrained=saved is None)
        learner = Learner(recipe, network, len(card.class_names), device, hooks)
        batches = Views(data, folder.views_of(card.recipe_sha256, recipe)) if recipe.views else data
        run_steps(learner, batches, folder, card, saved, validate, jobs)
    if rank() == 0:
        write_checkpoint(learner.final_network, card, folder.model)
        folder.latest.unlink(missing_ok=True)
        shutil.rmtree(folder.views, ignore_errors=True)


def _evaluate(
    recipe: Recipe,
    name: str,
    benchmark: Benchmark,
    folder: RunFolder,
    device: str,
    jobs: int | None,
) -> None:
    is_factory = names_function(recipe.network.architecture)
    result = evaluator.run(
        benchmark,
        recipe.network.architecture if is_factory else folder.model,
        weights=folder.model if is_factory else None,
        name=name,
        out=folder.result,
        device=device,
        jobs=jobs,
        resume=True,
        distributed=True,
        flip=recipe.evaluation.flip,
        geometry=recipe.evaluation.geometry,
        sample=recipe.evaluation.sample,
    )
    if rank() == 0:
        note(f"{result.headline}. For the tables: evaluator report {folder.result}")
