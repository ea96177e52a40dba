"""The training loop, with its self-correction cycles, validation, logging and checkpoints."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from heteraug.training.data import TrainingBatches
from heteraug.training.learner import Learner
from heteraug.training.run_folder import RunFolder
from heteraug.training.schedule import LRSchedule
from heteraug.training.views import Views
from human_parsers.runtime.ranks import rank
from manifests.support.console import note, progress
from manifests.support.errors import InputError

STEPS_BETWEEN_LOGS = 20
SECONDS_BETWEEN_CHECKPOINTS = 300


def run_steps(
    learner: Learner,
    data: TrainingBatches | Views,
    folder: RunFolder,
    write_model: Callable[[nn.Module, Path], None],
    saved: dict[str, Any] | None,
    validate: Callable[[nn.Module], float] | None,
    jobs: int | None,
) -> None:
    """Run the training loop to its last step, resuming from the checkpoint `saved` if it is given.

    Only the process of rank 0 writes checkpoints and logs, so the logged losses are its own.
    """
    recipe = learner.recipe
    per_epoch = data.steps_per_epoch
    schedule = LRSchedule(recipe, per_epoch)
    history = saved["history"] if saved else []
    if saved:
        learner.restore(saved.pop("learner"))
        note(f"Continuing after step {learner.steps_done:,} of {schedule.steps:,}.")
    if isinstance(data, Views):
        data.compute(learner, jobs)
    steps = range(learner.steps_done, schedule.steps)
    batches = data.load(steps, learner.device, jobs)
    is_first = rank() == 0
    recent = []
    logged_at = saved_at = time.monotonic()
    with (
        folder.logging(history, steps.start) if is_first else nullcontext(lambda _: None) as log,
        progress("Training", len(steps)) if is_first else nullcontext(lambda _: None) as advance,
    ):
        for step in steps:
            rate = schedule.learning_rate(step)
            recent.append(learner.step(batches, rate))
            advance(1)
            done = step + 1
            is_last = done == schedule.steps
            ends_cycle = schedule.ends_cycle(done)
            if done % STEPS_BETWEEN_LOGS and done % per_epoch and not is_last and not ends_cycle:
                continue
            record = {"step": done, "epoch": done / per_epoch, "learning_rate": rate}
            record |= _means(recent, done)
            seconds = time.monotonic() - logged_at
            record["images_per_second"] = len(recent) * recipe.batch_size / seconds
            if ends_cycle:
                start = step - step % per_epoch
                learner.correct(data.load(range(start, start + per_epoch), learner.device, jobs))
            if validate and (is_last or done % (per_epoch * (recipe.validation.every or 1)) == 0):
                record["validation_miou"] = validate(learner.final_network)
                note(f"Epoch {record['epoch']:g}: validation mIoU {record['validation_miou']:.2f}")
            history.append(record)
            log(record)
            # Always save after the first epoch, so that a problem with saving shows up early.
            is_due = done == per_epoch or time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS
            if is_first and (is_last or is_due):
                folder.save({"learner": learner.state(), "history": history})
                write_model(learner.final_network, folder.latest)
                saved_at = time.monotonic()
            recent = []
            logged_at = time.monotonic()


def _means(recent: list[dict[str, Tensor]], step: int) -> dict[str, float]:
    """Return each loss term's mean over the recent steps. Raise an error if the loss diverged."""
    names = dict.fromkeys(name for terms in recent for name in terms)
    means = {
        name: float(sum(terms.get(name, 0) for terms in recent)) / len(recent) for name in names
    }
    if not math.isfinite(means["loss"]):
        raise InputError(
            f"The loss became NaN or infinite by step {step:,}. Train again with a lower "
            "optimizer.learning_rate, or with precision=fp32."
        )
    return means
