"""Train a recipe, and evaluate it on a benchmark."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

import evaluator
from heteraug.recipe import Recipe, differences, load_recipe
from heteraug.training.data import TrainingBatches
from heteraug.training.initial_network import card_of, initial_network
from heteraug.training.learner import Learner, training_precision
from heteraug.training.loop import run_steps
from heteraug.training.run_folder import RunFolder
from human_parsers.models.checkpoints import Card, write_checkpoint
from human_parsers.models.foreign import is_factory
from human_parsers.runtime.devices import choose_device, device_name, explaining_memory
from human_parsers.runtime.ranks import barrier, gathered, process_group, rank, world_size
from manifests.benchmark import Benchmark, open_benchmark
from manifests.imaging.images import ExifRule
from manifests.sources.datasets import Dataset, load_dataset
from manifests.sources.splits import Sample, find_samples, split_kind
from manifests.sources.survey import images_part, labels_part, survey
from manifests.support.console import note
from manifests.support.errors import InputError, Problems, first_few
from manifests.support.hashes import pairs_digest


def train(
    recipe: str | Path,
    *,
    source: str | Path,
    out: str | Path,
    benchmark: str | Path | Benchmark | None = None,
    set: Iterable[str] | Mapping[str, Any] = (),
    exif: ExifRule | None = None,
    device: str = "auto",
    jobs: int | None = None,
) -> Path:
    """Train, or continue, in the folder `out`. The options are the command's flags.

    Returns the path of the model. With `benchmark`, `result.h5` lies beside it.
    """
    plan, folder, chosen = load_recipe(recipe, set), RunFolder(Path(out)), choose_device(device)
    departures = _departures(recipe, plan)
    dataset = load_dataset(plan.dataset)
    card, samples = (
        card_of(plan, dataset),
        find_samples(dataset, Path(source), training=True, limit=plan.limit),
    )
    opened = None if benchmark is None else open_benchmark(benchmark)
    if opened:
        _check_benchmark(opened, dataset, samples)
    _check_batches(plan, len(samples), chosen)

    with process_group(cuda=chosen.type == "cuda"):
        if rank() == 0:
            digest = _data_digest(samples, dataset, exif)
            folder.claim(plan, digest, departures)
            _announce(plan, departures, dataset, samples, chosen)
        if not gathered(folder.model.exists())[0]:
            _fit(plan, card, TrainingBatches(samples, dataset, plan, exif), folder, chosen, jobs)
        elif rank() == 0:
            note(f"{folder.model} is trained already.")
        barrier()  # the model is written
        if opened:
            _evaluate(plan, opened, folder, device)
    return folder.model


def _departures(recipe: str | Path, plan: Recipe) -> list[str]:
    try:
        return differences(load_recipe(recipe), plan)
    except InputError:
        return []  # the file is not a whole recipe without its --set values


def _check_benchmark(benchmark: Benchmark, dataset: Dataset, samples: Sequence[Sample]) -> None:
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


def _check_batches(plan: Recipe, images: int, device: torch.device) -> None:
    parts = plan.accumulate * world_size()
    if plan.batch_size % parts:
        raise InputError(
            f"batch_size {plan.batch_size} must be a multiple of {parts}: {world_size()} "
            f"processes × accumulate {plan.accumulate}."
        )
    sharing_norms = world_size() if device.type == "cuda" else 1
    if plan.batch_size // parts * sharing_norms < 2:
        raise InputError(
            "A batch of 1 on a device cannot be trained: batch norm on a pooled value needs 2. "
            "Raise batch_size, or lower accumulate."
        )
    if images < plan.batch_size:
        raise InputError(f"{images} training images do not fill a batch_size of {plan.batch_size}.")


def _data_digest(samples: Sequence[Sample], dataset: Dataset, exif: ExifRule | None) -> str:
    """This reads every file, so that a bad one is refused now and not hours later."""
    classes = len(dataset.classes)
    surveyed = survey(samples, classes, exif, None, Problems())
    return pairs_digest(
        [
            ("images", images_part(surveyed)),
            ("labels", labels_part(surveyed, classes)),
            ("mirrored_classes", dataset.mirrored_classes),
        ]
    )


def _announce(
    plan: Recipe,
    departures: list[str],
    dataset: Dataset,
    samples: Sequence[Sample],
    device: torch.device,
) -> None:
    assert dataset.train is not None
    split = split_kind(dataset.train, [sample.id for sample in samples])
    note(
        f"{plan.name}: {len(samples):,} images of {dataset.name} ({split} split), "
        f"{training_precision(plan, device)} on {world_size()} × {device_name(device)}."
    )
    if departures:
        note(f"It departs from its recipe in: {'; '.join(departures)}.")


def _fit(
    plan: Recipe,
    card: Card,
    data: TrainingBatches,
    folder: RunFolder,
    device: torch.device,
    jobs: int | None,
) -> None:
    saved = folder.load()
    with (
        explaining_memory("Raise accumulate with --set, or use more GPUs."),
        torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False),
    ):
        network = initial_network(plan, card, pretrained=saved is None)
        learner = Learner(plan, network, card.shape.classes, device)
        run_steps(learner, data, folder, saved, jobs)
    if rank() == 0:
        write_checkpoint(learner.final_network, card, folder.model)


def _evaluate(plan: Recipe, benchmark: Benchmark, folder: RunFolder, device: str) -> None:
    is_own = is_factory(plan.network.architecture)
    result = evaluator.run(
        benchmark,
        plan.network.architecture if is_own else folder.model,
        weights=folder.model if is_own else None,
        name=plan.name,
        out=folder.result,
        device=device,
        resume=True,
        distributed=True,
        flip=plan.evaluation.flip,
        geometry=plan.evaluation.geometry,
    )
    if rank() == 0:
        note(f"{result.headline}. For the tables: evaluator report {folder.result}")
