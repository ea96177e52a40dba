"""The orchestration of a training run: checking its inputs, training, and scoring the model."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

import evaluator
from heteraug.recipe import Recipe
from heteraug.recipes import differences, load_recipe, recipe_table, trains_loaded_model, typed_keys
from heteraug.training.corruptions import TrainingCorruptions
from heteraug.training.data import TrainingBatches
from heteraug.training.distillation import Teacher
from heteraug.training.hooks import Functions, Hooks
from heteraug.training.learner import Learner
from heteraug.training.loaded_model import LoadedModel
from heteraug.training.loop import run_steps
from heteraug.training.method import method_hash
from heteraug.training.optimizers import training_precision
from heteraug.training.run_folder import RunFolder
from heteraug.training.schedule import LRSchedule
from heteraug.training.source import LabelledSource, Photographs
from heteraug.training.start import NewNetwork, Start
from heteraug.training.teacher import OtherTeacher, own_teacher
from heteraug.training.unused_keys import unused_key_warnings
from heteraug.training.validation import Validation
from heteraug.training.views import Views
from human_parsers.models.cards import Card
from human_parsers.models.history import History
from human_parsers.runtime.devices import (
    as_current,
    choose_device,
    computing_on,
    device_name,
    explaining_device_errors,
)
from human_parsers.runtime.ranks import (
    barrier,
    locked_by_rank_zero,
    process_group,
    rank,
    run_on_rank_zero,
    world_size,
)
from manifests.benchmark import Benchmark, open_benchmark
from manifests.sources.survey import LoadOptions
from manifests.support.console import note
from manifests.support.errors import InputError, warn
from manifests.support.formats import RawRecord
from manifests.support.records import checked_name, validated


class Training:
    """One training run, from loading its recipe to scoring the trained model.

    The arguments are those of `heteraug.train`. If `module` is given, that in-memory model is
    trained in place of the one that the recipe's `network.init` names.
    """

    def __init__(
        self,
        recipe: str | Path,
        overrides: RawRecord,
        *,
        benchmark: str | Path | Benchmark | None,
        device: str,
        jobs: int | None,
        module: nn.Module | None = None,
    ) -> None:
        self._recipe_source = recipe
        self._typed = typed_keys(recipe, overrides)
        self._jobs = jobs
        self._device_name = device
        table, origin = recipe_table(recipe, overrides)
        self._benchmark = None if benchmark is None else open_benchmark(benchmark)
        self._device = choose_device(device)
        self._start: Start
        if trains_loaded_model(table):
            self._start = LoadedModel(
                table, origin, module=module, benchmark=self._benchmark, device=self._device
            )
        else:
            self._start = NewNetwork(validated(Recipe, table, origin))
        self.recipe = self._start.recipe
        self.card = self._start.card
        if self._benchmark:
            self._start.check_benchmark(self._benchmark)
        if self._benchmark and not self._benchmark.conditions:
            raise InputError(
                f"{self._benchmark.path} has labels only. Build it again without --labels-only."
            )

    def run(
        self,
        source: Path,
        load_options: LoadOptions,
        folder: RunFolder,
        *,
        name: str | None,
        augment: Functions,
        loss: Functions,
    ) -> None:
        """Train the model unless `folder` has it already, then score it if there is a benchmark."""
        start, device, dataset = self._start, self._device, self._start.dataset
        name = self.recipe.name if name is None else checked_name(name, "--name")
        hooks = Hooks.of(self.recipe, len(dataset.classes), augment, loss)
        TrainingCorruptions(self.recipe.augment)  # catches a misspelt name before files are read
        teacher = OtherTeacher(self.recipe, dataset, device) if self.recipe.teacher.model else None
        kind = LabelledSource if self.recipe.has_labels else Photographs
        images = kind(self.recipe, dataset, source, self._benchmark)
        _check_batches(self.recipe, len(images.examples), device)
        load_options = load_options._replace(max_side=images.max_side)
        workers = 1 if self._jobs == 0 else self._jobs
        with (
            as_current(device),
            process_group(cuda=device.type == "cuda"),
            locked_by_rank_zero(folder.path),
        ):
            files = run_on_rank_zero(partial(images.checked_files, load_options, workers))
            _check_batches(self.recipe, len(files.files), device)
            if any(file.is_shrunk for file in files.files):
                self.recipe = self.recipe.model_copy(update={"max_side": images.max_side})
            data = TrainingBatches(files, dataset, self.recipe, start.ignored_classes)
            digest = images.digest(files)
            code = _hashes_of(start, hooks, data, teacher)
            history = History.stated_by(start.card, None).plus(data.corruptions.history)
            history = history.plus(run_on_rank_zero(partial(images.history, files)))
            history = history.plus(teacher.history) if teacher else history
            method = method_hash(self.recipe, digest, code, start.parent_method)
            card = start.card.model_copy(update={"recipe_sha256": method, **history._asdict()})
            validation = None
            if rank() == 0:
                departures = _departures(self._recipe_source, self.recipe)
                folder.claim(self.recipe, digest, code, departures)
                self._announce(images.described(files), departures)
                _warn_about_recipe(self.recipe, self._typed, data.steps_per_epoch)
                if self.recipe.validation.every:
                    tested = self._benchmark or source
                    validation = Validation(self.recipe, dataset, tested, load_options, workers)
            if not run_on_rank_zero(folder.model.exists):
                self._fit(card, hooks, teacher, data, validation, folder)
            elif rank() == 0:
                note(f"{folder.model} is trained already.")
                if hooks.augmentations or hooks.losses or card.factory:
                    warn(
                        "Changes to the modules that your code imports cannot be detected. If any "
                        "of them has changed, train again in a new folder."
                    )
            barrier()  # wait until rank 0 has written the model
            if self._benchmark and (initial := start.initial_model()):
                self._evaluate(self._benchmark, initial, folder.before, "the original model")
            if self._benchmark:
                trained = start.trained_model(folder.model) | {"name": name}
                self._evaluate(self._benchmark, trained, folder.result, "the trained model")

    def _announce(self, images: str, departures: list[str]) -> None:
        """Log the training's data, precision and devices, and any overrides of its recipe."""
        precision = training_precision(self.recipe, self._device)
        devices = f"{world_size()} × {device_name(self._device)}"
        note(f"{self.recipe.name}: {images}, {precision} on {devices}.")
        if departures:
            note(f"These settings differ from the recipe: {'; '.join(departures)}.")

    def _fit(
        self,
        card: Card,
        hooks: Hooks,
        teacher: Teacher | None,
        data: TrainingBatches,
        validation: Validation | None,
        folder: RunFolder,
    ) -> None:
        """Run the remaining training steps, write the final model, and remove temporary files."""
        recipe, device = self.recipe, self._device

        def write_model(network: nn.Module, path: Path) -> None:
            self._start.write(network, card, path)

        saved = folder.load()
        validate = partial(validation.miou, device=str(device)) if validation else None
        hint = f"Split each step into more parts with --set accumulate={2 * recipe.accumulate}."
        with explaining_device_errors(hint), computing_on(device, fixed_shapes=True):
            network = self._start.network(is_resumed=saved is not None)
            if not (teacher or recipe.has_labels):
                teacher = own_teacher(network, recipe, device)
            classes = len(self._start.dataset.classes)
            learner = Learner(recipe, network, classes, device, hooks, teacher)
            batches = (
                Views(data, folder.views_of(card.recipe_sha256, recipe)) if recipe.views else data
            )
            run_steps(learner, batches, folder, write_model, saved, validate, self._jobs)
        if rank() == 0:
            write_model(learner.final_network, folder.model)
            folder.latest.unlink(missing_ok=True)
            shutil.rmtree(folder.views, ignore_errors=True)

    def _evaluate(
        self, benchmark: Benchmark, model: dict[str, Any], out: Path, subject: str
    ) -> None:
        settings = self.recipe.evaluation
        if rank() == 0:
            note(f"Scoring {subject} on {benchmark.path}.")
        result = evaluator.run(
            benchmark,
            **model,
            out=out,
            device=self._device_name,
            jobs=self._jobs,
            resume=True,
            distributed=True,
            flip=settings.flip,
            geometry=settings.geometry,
            sample=settings.sample,
        )
        if rank() == 0:
            note(f"{result.headline}. For the report: evaluator report {out}")


def _hashes_of(
    start: Start, hooks: Hooks, data: TrainingBatches, teacher: OtherTeacher | None
) -> dict[str, str]:
    """Return the hash of each user-supplied model and function that affects a training, by name."""
    hashes = {hook.name: hook.code_hash for hook in (*hooks.augmentations, *hooks.losses)}
    taught = {f"{start.recipe.teacher.model} (teacher)": teacher.sha256} if teacher else {}
    return hashes | start.hashes | data.corruptions.hashes | taught


def _departures(recipe: str | Path, resolved: Recipe) -> list[str]:
    """Return a line for each setting in which `resolved` differs from the recipe as written."""
    try:
        return differences(load_recipe(recipe), resolved)
    except InputError:
        return []  # the recipe is incomplete without its --set values


def _check_batches(recipe: Recipe, images: int, device: torch.device) -> None:
    parts = recipe.accumulate * world_size()
    if recipe.batch_size % parts:
        raise InputError(
            f"batch_size {recipe.batch_size} must be a multiple of {parts}: {world_size()} "
            f"processes × accumulate {recipe.accumulate}."
        )
    if recipe.views and world_size() > 1:
        raise InputError(
            "A recipe with `views` trains only the head, on cached features, and cannot be "
            "distributed. Run it in one process."
        )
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


def _warn_about_recipe(recipe: Recipe, typed: set[str], steps_per_epoch: int) -> None:
    too_short = LRSchedule(recipe, steps_per_epoch).warning()
    for message in filter(None, [*unused_key_warnings(recipe, typed), too_short]):
        warn(message)
