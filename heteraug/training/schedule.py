"""The learning rate of each step, and the steps at which self-correction happens."""

import math
from typing import NamedTuple

from heteraug.recipe import Recipe


class LRSchedule(NamedTuple):
    recipe: Recipe
    steps_per_epoch: int

    @property
    def steps(self) -> int:
        return self.recipe.steps or (self.recipe.epochs or 0) * self.steps_per_epoch

    def learning_rate(self, step: int) -> float:
        """Steps count from 0. The self-correcting rate changes once an epoch."""
        plan, base = self.recipe.schedule, self.recipe.optimizer.learning_rate
        final, epoch = plan.final_learning_rate, step // self.steps_per_epoch
        if plan.kind == "poly":
            return final + (base - final) * (1 - step / self.steps) ** plan.power
        if epoch < plan.warmup:
            return final + (base - final) * epoch / plan.warmup
        if epoch < plan.cycles_start:
            peak, done = base, (epoch - plan.warmup) / (plan.cycles_start - plan.warmup)
        else:
            peak, done = (
                base / 2,
                (epoch - plan.cycles_start) % plan.cycle_length / plan.cycle_length,
            )
        return final + (peak - final) * (1 + math.cos(math.pi * done)) / 2

    def ends_cycle(self, steps_done: int) -> bool:
        """A last cycle that is cut short counts too, so that no training is left unused."""
        plan = self.recipe.schedule
        since = steps_done - plan.cycles_start * self.steps_per_epoch
        on_time = (
            since % (plan.cycle_length * self.steps_per_epoch) == 0 or steps_done == self.steps
        )
        return plan.kind == "self-correcting" and since >= 0 and on_time
