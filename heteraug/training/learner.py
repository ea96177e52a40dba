"""The state that a training updates, and the step that updates it.

The state is the network, its optimiser and, for SCHP's self-correction, an average of its weights.
"""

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
from heteraug.training.distillation import Teacher, TeacherTargets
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
    """A network in training, with its optimiser, loss computation and gradient scaler.

    With a self-correcting schedule (as in SCHP), it also keeps a running average of the weights.
    """

    def __init__(
        self,
        recipe: Recipe,
        network: nn.Module,
        classes: int,
        device: torch.device,
        hooks: Hooks | None = None,
        teacher: Teacher | None = None,
    ) -> None:
        self.recipe = recipe
        self.classes = classes
        self.device = device
        self.hooks = hooks or Hooks()
        self.steps_done = self.cycles = 0
        self.is_factory = recipe.network.is_factory
        self.teacher = teacher
        is_builtin = recipe.network.is_builtin
        self.layout = torch.channels_last if is_builtin else torch.contiguous_format
        if world_size() > 1 and device.type == "cuda":
            network = synchronised(network)
        self.network = network.to(device).train()
        if not recipe.network.is_loaded_model:  # a loaded model keeps its own memory format
            self.network.to(memory_format=self.layout)  # type: ignore[call-overload]
        if recipe.network.frozen:
            backbone_of(self.network, "network.frozen").requires_grad_(False).eval()
        is_cyclic = recipe.schedule.kind == "self-correcting"
        self.average = copy.deepcopy(self.network) if is_cyclic else None
        self.wrapped: Any = self.network
        if world_size() > 1:
            may_be_unused = not (is_builtin and recipe.network.backbone_settings.IS_BUILTIN)
            self.wrapped = DistributedDataParallel(network, find_unused_parameters=may_be_unused)
        self.forward = torch.compile(self.wrapped) if recipe.compile else self.wrapped
        self.optimizer = build_optimizer(recipe, self.network, device)
        self.dtype = PRECISIONS[training_precision(recipe, device)]
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.inputs = Inputs(recipe, self.hooks, device)

    @property
    def final_network(self) -> nn.Module:
        """The network to save: the weight average after any self-correction, or else the latest."""
        return self.average if self.average is not None and self.cycles else self.network

    def step(self, batches: Iterator[Batch], learning_rate: float) -> dict[str, Tensor]:
        """Take one optimiser step on the next `recipe.accumulate` batches.

        Return the total loss and each unweighted term by name, averaged over those batches.
        """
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
        factors = 1, (settings.backbone_learning_rate or 0) / settings.learning_rate
        for group, factor in zip(self.optimizer.param_groups, factors, strict=False):
            group["lr"] = factor * learning_rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.steps_done += 1
        return means

    @torch.no_grad()
    def correct(self, batches: Iterable[Batch]) -> None:
        """End a self-correction cycle by adding the current weights to the running average.

        The averaged network's batch norm statistics are then recomputed on `batches`.
        """
        assert self.average is not None
        self.cycles += 1
        for mean, latest in zip(self.average.parameters(), self.network.parameters(), strict=True):
            mean.lerp_(latest, 1 / self.cycles)
        self._seed_dropout()
        maker = Inputs(self.recipe, self.hooks, self.device, model_aware=False)
        inputs = (maker.augment(maker.plain(b[0], b[1], n)[0], n) for n, b in enumerate(batches))
        with self._mixed_precision():
            update_norms(self.average, (b.contiguous(memory_format=self.layout) for b in inputs))

    @torch.no_grad()
    def features(self, batch: Batch, number: int) -> tuple[Tensor, Tensor]:
        """Augment a batch, and return its backbone features for the patch head, with its labels."""
        inputs, labels = self._augmented(batch[0], batch[1], number)
        with self._mixed_precision():
            return self.wrapped.features(inputs), labels

    def _augmented(self, images: Tensor, labels: Tensor, number: int) -> tuple[Tensor, Tensor]:
        inputs, labels = self.inputs.plain(images, labels, number)
        return self.inputs.augment(inputs, number).contiguous(memory_format=self.layout), labels

    def _seed_dropout(self) -> None:
        """Seed torch from the step number, so that checkpoints need no random generator state."""
        entropy = np.random.SeedSequence([self.recipe.seed, rank(), self.steps_done])
        torch.manual_seed(int(entropy.generate_state(1)[0]))

    def _mixed_precision(self) -> torch.autocast:
        is_mixed = self.dtype != torch.float32
        dtype = self.dtype if is_mixed else None
        # Inside another autocast, torch would keep the first step's cast weights for all steps.
        return torch.autocast(self.device.type, dtype, enabled=is_mixed, cache_enabled=False)

    def _loss(self, batch: Batch, number: int) -> tuple[Tensor, dict[str, Tensor]]:
        recipe, loss_settings = self.recipe, self.recipe.loss
        images, labels, *rest = batch
        clean = rest[0] if rest else images
        targets = self._teacher_targets(clean, labels.long())
        labels = targets.labels if targets else labels.long()
        if recipe.views:
            inputs = images.float()
        elif loss_settings.consistency:
            inputs, shared = self.inputs.views(images, labels, clean, number)
            inputs = inputs.contiguous(memory_format=self.layout)
        else:
            inputs, labels = self._augmented(images, labels, number)
        augmented = inputs[-len(labels) :]
        options = {"are_features": True} if recipe.views else {}
        terms = {}
        with self._mixed_precision():
            heads = self._heads(self.forward(inputs, **options))
            if loss_settings.consistency:
                views = self._at_size_of(labels, heads).chunk(1 + AUGMENTED_VIEWS)
                terms["consistency"] = Term(loss_settings.consistency, consistency(views, shared))
                heads = {name: head[: len(labels)] for name, head in heads.items()}
                inputs = inputs[: len(labels)]
            correction = None
            if self.average is not None and self.cycles:
                with torch.no_grad():
                    correction = SelfCorrection(self._heads(self.average(inputs)), self.cycles)
            offered = {"clean": lambda: self.inputs.clean(clean), "augmented": lambda: augmented}
            offered = {} if recipe.views else offered
            own = list(
                self.hooks.loss_terms(self.network, inputs, heads, labels, number, **offered)
            )
        if recipe.has_labels:
            align_corners = recipe.preprocessing.align_corners
            terms |= loss_terms(
                heads, labels, loss_settings, align_corners=align_corners, correction=correction
            )
        if targets:
            terms["teacher"] = targets.term(self._at_size_of(labels, heads), labels)
        for name, value in own:
            if name in terms or name in LOGGED_NAMES:
                raise InputError(
                    f"loss.custom gives a term the name {name!r}, which is already in use. "
                    "Rename the term."
                )
            terms[name] = Term(1.0, value)
        parts = [weight * value for weight, value in terms.values()]
        # DDP waits for every parameter's gradient, even in a head that the recipe gives no weight.
        unused = [head for head in SIDE_HEADS if head in heads and not getattr(loss_settings, head)]
        parts += [0 * heads[head].float().mean() for head in unused]
        return torch.stack(parts).sum(), {name: term.value for name, term in terms.items()}

    def _teacher_targets(self, clean: Tensor, labels: Tensor) -> TeacherTargets | None:
        if self.teacher is None:
            return None
        with torch.no_grad(), self._mixed_precision():
            logits = self.teacher(clean)
        return TeacherTargets.of(
            logits, labels, self.recipe.teacher, has_labels=self.recipe.has_labels
        )

    def _at_size_of(self, labels: Tensor, heads: dict[str, Tensor]) -> Tensor:
        """Return the final logits, resized to the height and width of the labels."""
        logits = heads[FINAL_OUTPUT].float().contiguous()
        return resized(logits, labels.shape[1:], self.recipe.preprocessing.align_corners)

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
        """Return the network's outputs by head name, and check that they suit the recipe."""
        named = output if isinstance(output, Mapping) else {}
        heads = {name: head for name, head in named.items() if isinstance(head, Tensor)}
        route = () if self.recipe.network.is_loaded_model else self.recipe.preprocessing.output
        heads[FINAL_OUTPUT] = pick_logits(output, route)
        if self.is_factory and not self.steps_done and not self.hooks.losses:
            self._warn_of_ignored(output, heads)
        if (found := heads[FINAL_OUTPUT].shape[1]) != self.classes:
            raise InputError(
                f"The network has {found} classes, but the dataset has {self.classes}."
            )
        if lacking := [h for h in SIDE_HEADS if getattr(self.recipe.loss, h) and h not in heads]:
            zeros = " and ".join(f"loss.{head} = 0" for head in lacking)
            raise InputError(
                f"The network returns no head named {' or '.join(lacking)}: set {zeros}."
            )
        return heads

    def state(self) -> dict[str, Any]:
        """Return the counters and state dicts that `restore` needs to resume the training."""
        counters = {"steps_done": self.steps_done, "cycles": self.cycles}
        return counters | {name: part.state_dict() for name, part in self._stateful().items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Load the counters, weights, optimiser and gradient scaler from a result of `state`."""
        self.steps_done = state["steps_done"]
        self.cycles = state["cycles"]
        for name, part in self._stateful().items():
            if state[name]:  # a disabled gradient scaler has an empty state
                part.load_state_dict(state[name])
        settle_fusion(self.optimizer)

    def _stateful(self) -> dict[str, Any]:
        parts = {"network": self.network, "optimizer": self.optimizer, "scaler": self.scaler}
        return parts if self.average is None else parts | {"average": self.average}
