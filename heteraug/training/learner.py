"""The network, its optimiser and its teacher, and what one step does to them."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from heteraug.augment.composition import HeterAug
from heteraug.augment.grid_mask import GridMask
from heteraug.recipe import Recipe
from heteraug.training.data import Batch
from heteraug.training.losses import Teaching, loss_terms
from heteraug.training.self_correction import join_average, reestimate_norms
from human_parsers.models.foreign import is_factory
from human_parsers.models.outputs import pick_logits
from human_parsers.networks import FINAL_HEAD
from human_parsers.runtime.devices import PRECISIONS
from human_parsers.runtime.ranks import rank, world_size
from human_parsers.transforms.warping import Normaliser
from manifests.support.errors import InputError

SIDE_HEADS = ("decoder", "auxiliary", "edge")


def training_precision(recipe: Recipe, device: torch.device) -> str:
    """`auto` is mixed precision on a CUDA GPU, and fp32 elsewhere."""
    if recipe.precision != "auto":
        return recipe.precision
    if device.type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


class Learner:
    def __init__(
        self, recipe: Recipe, network: nn.Module, classes: int, device: torch.device
    ) -> None:
        self.recipe, self.classes, self.device = recipe, classes, device
        self.steps_done = self.cycles = 0
        is_ours = not is_factory(recipe.network.architecture)
        self.layout = torch.channels_last if is_ours else torch.contiguous_format
        if world_size() > 1 and device.type == "cuda":
            network = nn.SyncBatchNorm.convert_sync_batchnorm(network)
        self.network = network.to(device, memory_format=self.layout).train()  # type: ignore[call-overload]
        self.teacher = (
            copy.deepcopy(self.network) if recipe.schedule.kind == "self-correcting" else None
        )
        self.wrapped = self.network
        if world_size() > 1:
            self.wrapped = DistributedDataParallel(self.network, find_unused_parameters=not is_ours)

        chosen, parameters = recipe.optimizer, self.network.parameters()
        shared: dict[str, Any] = {"lr": chosen.learning_rate, "weight_decay": chosen.weight_decay}
        self.optimizer: torch.optim.Optimizer
        if chosen.kind == "sgd":
            self.optimizer = torch.optim.SGD(parameters, momentum=chosen.momentum, **shared)
        else:
            betas = chosen.momentum, 0.999
            self.optimizer = torch.optim.AdamW(parameters, betas=betas, fused=True, **shared)
        self.dtype = PRECISIONS[training_precision(recipe, device)]
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)

        self.normalise = Normaliser(recipe.preprocessing, device)
        self.heteraug = self._heteraug(recipe.augment.model_aware)
        self.grid_mask = GridMask(share=recipe.augment.grid_mask, seed=recipe.seed)

    def _heteraug(self, model_aware: float) -> HeterAug:
        settings = self.recipe.preprocessing
        mean, std = (
            [v / settings.pixel_range for v in part] for part in (settings.mean, settings.std)
        )
        options = self.recipe.augment.model_dump(exclude={"grid_mask", "model_aware"})
        return HeterAug(
            mean=mean, std=std, model_aware=model_aware, seed=self.recipe.seed, **options
        )

    @property
    def final_network(self) -> nn.Module:
        return self.teacher if self.teacher is not None and self.cycles else self.network

    def step(self, batches: Iterator[Batch], learning_rate: float) -> dict[str, Tensor]:
        """Learn from the next `recipe.accumulate` batches. Gives the loss and its terms."""
        self._seed_dropout()
        count = self.recipe.accumulate
        means: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self.device))
        for part in range(count):
            images, labels = next(batches)
            inputs = self._inputs(images, self.heteraug, self.steps_done * count + part)
            waits = isinstance(self.wrapped, DistributedDataParallel) and part < count - 1
            with self.wrapped.no_sync() if waits else nullcontext():
                loss, terms = self._loss(inputs, labels.long())
                self.scaler.scale(loss / count).backward()
            for name, value in {"loss": loss, **terms}.items():
                means[name] += value.detach() / count
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.steps_done += 1
        return means

    def correct(self, batches: Iterable[Batch]) -> None:
        """End a cycle: average the weights, and find the average's norm statistics on `batches`."""
        assert self.teacher is not None
        join_average(self.teacher, self.network, self.cycles)
        self.cycles += 1
        self._seed_dropout()
        image_aware = self._heteraug(model_aware=0)
        inputs = (self._inputs(images, image_aware, n) for n, (images, _) in enumerate(batches))
        with self._mixed_precision():
            reestimate_norms(self.teacher, inputs)

    def _seed_dropout(self) -> None:
        """From the step, so that no generator's state need be saved."""
        entropy = np.random.SeedSequence([self.recipe.seed, rank(), self.steps_done])
        torch.manual_seed(int(entropy.generate_state(1)[0]))

    def _mixed_precision(self) -> torch.autocast:
        is_mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if is_mixed else None, enabled=is_mixed)

    def _inputs(self, images: Tensor, heteraug: HeterAug, number: int) -> Tensor:
        inputs = self.normalise(images.permute(0, 3, 1, 2))
        inputs = self.grid_mask(heteraug(inputs, step=number), step=number)
        return inputs.contiguous(memory_format=self.layout)

    def _loss(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        teaching = None
        with self._mixed_precision():
            heads = self._heads(self.wrapped(inputs))
            if self.teacher is not None and self.cycles:
                with torch.no_grad():
                    teaching = Teaching(self._heads(self.teacher(inputs)), self.cycles)
        align_corners = self.recipe.preprocessing.align_corners
        terms = loss_terms(
            heads, labels, self.recipe.loss, align_corners=align_corners, teaching=teaching
        )
        parts = [weight * value for weight, value in terms.values()]
        # DDP waits for every parameter's gradient, even in a head that the recipe gives no weight.
        idle = [h for h in SIDE_HEADS if h in heads and not getattr(self.recipe.loss, h)]
        parts += [0 * heads[head].float().mean() for head in idle]
        return torch.stack(parts).sum(), {name: term.value for name, term in terms.items()}

    def _heads(self, output: Any) -> dict[str, Tensor]:
        named = output if isinstance(output, Mapping) else {}
        heads = {head: named[head] for head in SIDE_HEADS if head in named}
        heads[FINAL_HEAD] = pick_logits(output, self.recipe.preprocessing.output)
        if (found := heads[FINAL_HEAD].shape[1]) != self.classes:
            raise InputError(f"The network has {found} classes, and the data set {self.classes}.")
        if lacking := [h for h in SIDE_HEADS if getattr(self.recipe.loss, h) and h not in heads]:
            zeros = " and ".join(f"loss.{head} = 0" for head in lacking)
            raise InputError(
                f"The network returns no head named {' or '.join(lacking)}: set {zeros}."
            )
        return heads

    def state(self) -> dict[str, Any]:
        counters = {"steps_done": self.steps_done, "cycles": self.cycles}
        return counters | {name: part.state_dict() for name, part in self._stateful().items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.steps_done, self.cycles = state["steps_done"], state["cycles"]
        for name, part in self._stateful().items():
            if state[name]:  # a scaler that was not in use saved nothing
                part.load_state_dict(state[name])

    def _stateful(self) -> dict[str, Any]:
        parts = {"network": self.network, "optimizer": self.optimizer, "scaler": self.scaler}
        return parts if self.teacher is None else parts | {"teacher": self.teacher}
