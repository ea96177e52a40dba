"""The training loop: steps, cycles, logs and checkpoints."""

import math
import time
from contextlib import nullcontext
from typing import Any

from torch import Tensor

from heteraug.training.data import TrainingBatches
from heteraug.training.learner import Learner
from heteraug.training.run_folder import RunFolder
from heteraug.training.schedule import LRSchedule
from human_parsers.runtime.ranks import rank
from manifests.support.console import note, progress
from manifests.support.errors import InputError

STEPS_BETWEEN_LOGS = 20
SECONDS_BETWEEN_CHECKPOINTS = 600  # and at the end of every epoch


def run_steps(
    learner: Learner,
    data: TrainingBatches,
    folder: RunFolder,
    saved: dict[str, Any] | None,
    jobs: int | None,
) -> None:
    """Train to the end, from `saved` if there is such a state. The log has rank 0's losses."""
    schedule, history = LRSchedule(learner.recipe, data.steps_per_epoch), []
    if saved:
        learner.restore(saved.pop("learner"))
        history = saved["history"]
        note(f"Continuing after step {learner.steps_done:,} of {schedule.steps:,}.")
    steps, is_first = range(learner.steps_done, schedule.steps), rank() == 0
    batches, recent = data.load(steps, learner.device, jobs), []
    logged_at = saved_at = time.monotonic()
    with (
        folder.logging(history, steps.start) if is_first else nullcontext(lambda _: None) as log,
        progress("Training", len(steps)) if is_first else nullcontext(lambda _: None) as advance,
    ):
        for step in steps:
            rate, done = schedule.learning_rate(step), step + 1
            recent.append(learner.step(batches, rate))
            advance(1)
            ends_epoch = done % data.steps_per_epoch == 0 or done == schedule.steps
            if done % STEPS_BETWEEN_LOGS and not ends_epoch:
                continue
            record = {"step": done, "epoch": done / data.steps_per_epoch, "learning_rate": rate}
            record |= _means(recent, done)
            images = len(recent) * learner.recipe.batch_size
            history.append(record | {"images_per_second": images / (time.monotonic() - logged_at)})
            log(history[-1])
            if schedule.ends_cycle(done):
                epoch_start = step - step % data.steps_per_epoch
                epoch = range(epoch_start, epoch_start + data.steps_per_epoch)
                learner.correct(data.load(epoch, learner.device, jobs))
            if is_first and (
                ends_epoch or time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS
            ):
                folder.save({"learner": learner.state(), "history": history})
                saved_at = time.monotonic()
            recent, logged_at = [], time.monotonic()


def _means(recent: list[dict[str, Tensor]], step: int) -> dict[str, float]:
    means = {name: float(sum(terms[name] for terms in recent)) / len(recent) for name in recent[0]}
    if not math.isfinite(means["loss"]):
        raise InputError(
            f"The loss became NaN or infinite by step {step:,}. Train again with a lower "
            "optimizer.learning_rate, or with precision=fp32."
        )
    return means
