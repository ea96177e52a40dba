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

from heteraug.recipe import Recipe
from heteraug.training.data import Batch
from heteraug.training.hooks import Hooks
from heteraug.training.inputs import AUGMENTED_VIEWS, Inputs
from heteraug.training.losses import SelfCorrection, Term, consistency, loss_terms
from heteraug.training.norms import synchronised, update_norms
from heteraug.training.optimizers import (
    backbone_of,
    build_optimizer,
    settle_fusion,
    training_precision,
)
from human_parsers.models.outputs import pick_logits, tensors_in
from human_parsers.networks import FINAL_OUTPUT
from human_parsers.networks.blocks import resized
from human_parsers.runtime.devices import PRECISIONS
from human_parsers.runtime.ranks import rank, world_size
from manifests.support.errors import InputError, first_few, warn

LOGGED_NAMES = ("loss", "step", "epoch", "learning_rate", "images_per_second", "validation_miou")
SIDE_HEADS = ("decoder", "auxiliary", "edge")


class Learner:
    def __init__(
        self,
        recipe: Recipe,
        network: nn.Module,
        classes: int,
        device: torch.device,
        hooks: Hooks | None = None,
    ) -> None:
        self.recipe = recipe
        self.classes = classes
        self.device = device
        self.hooks = hooks or Hooks()
        self.steps_done = self.cycles = 0
        self.is_factory = recipe.network.is_factory
        self.layout = torch.contiguous_format if self.is_factory else torch.channels_last
        if world_size() > 1 and device.type == "cuda":
            network = synchronised(network)
        self.network = network.to(device, memory_format=self.layout).train()  # type: ignore[call-overload]
        if recipe.network.frozen:
            backbone_of(self.network, "network.frozen").requires_grad_(False).eval()
        is_cyclic = recipe.schedule.kind == "self-correcting"
        self.teacher = copy.deepcopy(self.network) if is_cyclic else None
        self.wrapped = self.network
        if world_size() > 1:
            may_be_unused = self.is_factory or not recipe.network.backbone_settings.IS_OURS
            self.wrapped = DistributedDataParallel(network, find_unused_parameters=may_be_unused)
        self.forward = torch.compile(self.wrapped) if recipe.compile else self.wrapped
        self.optimizer = build_optimizer(recipe, self.network, device)
        self.dtype = PRECISIONS[training_precision(recipe, device)]
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.inputs = Inputs(recipe, self.hooks, device)

    @property
    def final_network(self) -> nn.Module:
        return self.teacher if self.teacher is not None and self.cycles else self.network

    def step(self, batches: Iterator[Batch], learning_rate: float) -> dict[str, Tensor]:
        """Learn from the next `recipe.accumulate` batches. Gives the loss and its terms."""
        self._seed_dropout()
        count = self.recipe.accumulate
        means: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self.device))
        for part in range(count):
            waits = isinstance(self.wrapped, DistributedDataParallel) and part < count - 1
            with self.wrapped.no_sync() if waits else nullcontext():
                loss, terms = self._loss(next(batches), self.steps_done * count + part)
                self.scaler.scale(loss / count).backward()
            for name, value in {"loss": loss, **terms}.items():
                means[name] += value.detach() / count
        settings = self.recipe.optimizer
        shares = 1, (settings.backbone_learning_rate or 0) / settings.learning_rate
        for group, share in zip(self.optimizer.param_groups, shares, strict=False):
            group["lr"] = share * learning_rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.steps_done += 1
        return means

    @torch.no_grad()
    def correct(self, batches: Iterable[Batch]) -> None:
        """End a cycle: average the weights, and find the average's norm statistics on `batches`."""
        assert self.teacher is not None
        self.cycles += 1
        for mean, latest in zip(self.teacher.parameters(), self.network.parameters(), strict=True):
            mean.lerp_(latest, 1 / self.cycles)
        self._seed_dropout()
        maker = Inputs(self.recipe, self.hooks, self.device, model_aware=False)
        inputs = (maker.augment(maker.plain(*batch, n)[0], n) for n, batch in enumerate(batches))
        with self._mixed_precision():
            update_norms(self.teacher, (b.contiguous(memory_format=self.layout) for b in inputs))

    @torch.no_grad()
    def features(self, batch: Batch, number: int) -> tuple[Tensor, Tensor]:
        """What the patch head reads of the augmented images, and their labels."""
        inputs, labels = self._augmented(batch, number)
        with self._mixed_precision():
            return self.network.features(inputs), labels

    def _augmented(self, batch: Batch, number: int) -> tuple[Tensor, Tensor]:
        inputs, labels = self.inputs.plain(*batch, number)
        augment = self.inputs.views if self.recipe.loss.consistency else self.inputs.augment
        return augment(inputs, number).contiguous(memory_format=self.layout), labels

    def _seed_dropout(self) -> None:
        """From the step, so that no generator's state need be saved."""
        entropy = np.random.SeedSequence([self.recipe.seed, rank(), self.steps_done])
        torch.manual_seed(int(entropy.generate_state(1)[0]))

    def _mixed_precision(self) -> torch.autocast:
        is_mixed = self.dtype != torch.float32
        dtype = self.dtype if is_mixed else None
        # Inside another autocast, torch would keep the first step's cast weights for all steps.
        return torch.autocast(self.device.type, dtype, enabled=is_mixed, cache_enabled=False)

    def _loss(self, batch: Batch, number: int) -> tuple[Tensor, dict[str, Tensor]]:
        loss_settings = self.recipe.loss
        align_corners = self.recipe.preprocessing.align_corners
        if self.recipe.views:
            inputs, labels = batch[0].float(), batch[1].long()
        else:
            inputs, labels = self._augmented(batch, number)
        options = {"are_features": True} if self.recipe.views else {}
        correction = None
        terms = {}
        with self._mixed_precision():
            heads = self._heads(self.forward(inputs, **options))
            if loss_settings.consistency:
                logits = resized(heads[FINAL_OUTPUT].float(), labels.shape[1:], align_corners)
                views = logits.chunk(1 + AUGMENTED_VIEWS)
                terms["consistency"] = Term(loss_settings.consistency, consistency(views, labels))
                heads = {name: head[: len(labels)] for name, head in heads.items()}
                inputs = inputs[: len(labels)]
            if self.teacher is not None and self.cycles:
                with torch.no_grad():
                    correction = SelfCorrection(self._heads(self.teacher(inputs)), self.cycles)
            own = list(self.hooks.loss_terms(self.network, inputs, heads, labels, number))
        terms |= loss_terms(
            heads, labels, loss_settings, align_corners=align_corners, correction=correction
        )
        for name, value in own:
            if name in terms or name in LOGGED_NAMES:
                raise InputError(f"loss.custom gives a term the name {name!r}, which is taken.")
            terms[name] = Term(1.0, value)
        parts = [weight * value for weight, value in terms.values()]
        # DDP waits for every parameter's gradient, even in a head that the recipe gives no weight.
        idle = [head for head in SIDE_HEADS if head in heads and not getattr(loss_settings, head)]
        parts += [0 * heads[head].float().mean() for head in idle]
        return torch.stack(parts).sum(), {name: term.value for name, term in terms.items()}

    def _warn_of_ignored(self, output: Any, heads: dict[str, Tensor]) -> None:
        weighted = [h for h in SIDE_HEADS if h in heads and getattr(self.recipe.loss, h)]
        used = {id(heads[name]) for name in (FINAL_OUTPUT, *weighted)}
        if ignored := [
            list(route) for route, tensor in tensors_in(output) if id(tensor) not in used
        ]:
            warn(
                f"The loss ignores the network's outputs {first_few(ignored)}. Return them under "
                "the names decoder, auxiliary or edge, with a weight in [loss], or use loss.custom."
            )

    def _heads(self, output: Any) -> dict[str, Tensor]:
        named = output if isinstance(output, Mapping) else {}
        heads = {name: head for name, head in named.items() if isinstance(head, Tensor)}
        heads[FINAL_OUTPUT] = pick_logits(output, self.recipe.preprocessing.output)
        if self.is_factory and not self.steps_done and not self.hooks.losses:
            self._warn_of_ignored(output, heads)
        if (found := heads[FINAL_OUTPUT].shape[1]) != self.classes:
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
        self.steps_done = state["steps_done"]
        self.cycles = state["cycles"]
        for name, part in self._stateful().items():
            if state[name]:  # a scaler that was not in use saved nothing
                part.load_state_dict(state[name])
        settle_fusion(self.optimizer)

    def _stateful(self) -> dict[str, Any]:
        parts = {"network": self.network, "optimizer": self.optimizer, "scaler": self.scaler}
        return parts if self.teacher is None else parts | {"teacher": self.teacher}
