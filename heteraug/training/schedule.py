"""The learning rate of each training step, and the steps at which self-correction cycles end."""

import math
from typing import NamedTuple

from heteraug.recipe import Recipe


class LRSchedule(NamedTuple):
    """A recipe's learning rate schedule (poly, cosine or self-correcting), in optimiser steps."""

    recipe: Recipe
    steps_per_epoch: int

    @property
    def steps(self) -> int:
        """The total number of optimiser steps in the training."""
        return self.recipe.steps or (self.recipe.epochs or 0) * self.steps_per_epoch

    def planned_epochs(self, steps: int) -> float:
        """Convert a number of steps to epochs, the unit of the schedule's warmup and cycles.

        With `schedule.shrink_from`, the entire run counts as that many epochs, whatever its length.
        """
        planned = self.recipe.schedule.shrink_from
        return steps * planned / self.steps if planned else steps / self.steps_per_epoch

    def learning_rate(self, step: int) -> float:
        """Return the learning rate at a step, counting from 0.

        The self-correcting schedule changes the rate only once per epoch.
        """
        schedule = self.recipe.schedule
        peak = self.recipe.optimizer.learning_rate
        final = schedule.final_learning_rate
        epoch = self.planned_epochs(step)
        if schedule.kind == "self-correcting":
            return self._cyclic_rate(math.floor(epoch))
        if epoch < schedule.warmup:
            return peak * min(self.planned_epochs(step + 1) / schedule.warmup, 1)
        warm_steps = schedule.warmup / self.planned_epochs(1)
        done = (step - warm_steps) / (self.steps - warm_steps)
        left = (1 - done) ** schedule.power if schedule.kind == "poly" else _cosine(done)
        return final + (peak - final) * left

    def _cyclic_rate(self, epoch: int) -> float:
        schedule = self.recipe.schedule
        peak = self.recipe.optimizer.learning_rate
        final = schedule.final_learning_rate
        if epoch < schedule.warmup:
            return final + (peak - final) * epoch / schedule.warmup
        if epoch < schedule.cycles_start:
            done = (epoch - schedule.warmup) / (schedule.cycles_start - schedule.warmup)
            return final + (peak - final) * _cosine(done)
        done = (epoch - schedule.cycles_start) % schedule.cycle_length / schedule.cycle_length
        return final + (peak / 2 - final) * _cosine(done)

    def ends_cycle(self, steps_done: int) -> bool:
        """Return whether a self-correction cycle ends after this many steps.

        A last cycle that is cut short also counts, so that its steps reach the averaged weights.
        """
        cycles = self._cycles(steps_done)
        is_due = cycles > self._cycles(steps_done - 1) or steps_done == self.steps
        return self.recipe.schedule.kind == "self-correcting" and cycles > 0 and is_due

    def _cycles(self, steps_done: int) -> int:
        schedule = self.recipe.schedule
        since = math.floor(self.planned_epochs(steps_done)) - schedule.cycles_start
        return max(since // schedule.cycle_length + 1, 0)

    def warning(self) -> str | None:
        """Return a warning if the run ends during warmup or before self-correction, else None."""
        schedule = self.recipe.schedule
        if schedule.kind == "self-correcting" and not self._cycles(self.steps):
            return (
                f"The run ends before epoch {schedule.cycles_start}, so no self-correction cycle "
                "happens. To shorten the schedule in proportion, set "
                "schedule.shrink_from to the epochs that it is written for, such as 150."
            )
        if schedule.warmup >= self.planned_epochs(self.steps):
            return f"The run ends within its warmup of {schedule.warmup} epochs."
        return None


def _cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2
