"""Adapters for a torch `nn.Module`, either given in memory or built by `file.py:factory`."""

import copy
import inspect
import re
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from human_parsers.adaptation import Method
from human_parsers.adaptation.methods import adaptation_of
from human_parsers.models.adapter import Adapter, UntrainableError
from human_parsers.models.cards import read_card
from human_parsers.networks.blocks import BATCH_NORMS
from human_parsers.runtime.devices import PRECISIONS, is_device_error
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.weights.checkpoints import Checkpoint
from human_parsers.weights.strict import has_batch_counters, load_strictly
from manifests.support.console import note
from manifests.support.errors import InputError, warn_about_scores
from manifests.support.hashes import file_sha256
from manifests.support.user_code import code_hash, file_of, load_function

CLASS_COUNT_PARAMETERS = ("classes", "num_classes")
# Torch's operators, TorchScript and a model's own checks raise these errors for a wrong shape.
SHAPE_ERRORS = (RuntimeError, ValueError, IndexError, AssertionError, torch.jit.Error)


class TorchAdapter(Adapter):
    """The base adapter for any torch module. Precisions below fp32 use autocast."""

    def __init__(self, title: str, sha256: str | None, network: nn.Module) -> None:
        super().__init__(title, sha256)
        self.network = network
        if not _is_quantised(network):  # a quantised layer hides its weights
            weights = (
                weight for weight in network.parameters() if not nn.parameter.is_lazy(weight)
            )
            self.parameters = sum(weight.numel() for weight in weights) or None

    def prepare(
        self, settings: Preprocessing, device: torch.device, precision: str, *, compile: bool
    ) -> None:
        """Set the preprocessing and precision, move the network to the device, and compile it.

        The network is compiled only if `compile` is set.
        """
        super().prepare(settings, device, self._own_precision() or precision, compile=compile)
        self.network.to(device)
        self.is_compiled = compile
        # With dynamic shapes, one graph serves every batch and image size.
        self._call: Callable[..., Any] = (
            torch.compile(self.network, dynamic=True) if compile else self.network
        )

    def require_trainable(self, purpose: str) -> None:
        """Raise `UntrainableError` if the network is quantised or has no floating-point weights."""
        has_weights = any(weight.is_floating_point() for weight in self.network.parameters())
        if _is_quantised(self.network) or not has_weights:
            raise UntrainableError(
                f"{purpose} needs weights that can be trained, and those of {self.title} are "
                "quantised, frozen or absent. Give the model that it was made from."
            )

    def adapt_with(self, method: Method) -> None:
        """Turn on test-time adaptation for all later calls of the model.

        Raise `InputError` if the method has nothing to adapt in this network.
        """
        self.adaptation = adaptation_of(method, self.network, self.title, self.as_logits)
        if isinstance(method.function, str):
            self.code[file_of(method.function).name] = code_hash(method.function)
        self.needs_probe |= method.function is not None

    def __call__(self, inputs: Tensor, classes: Collection[int] = ()) -> Tensor:
        """Run the network on a batch, with any test-time adaptation, and return its output."""
        plain = super().__call__

        def forward(stand_in: Callable[..., Any], batch: Tensor) -> Tensor:
            network, self._call = self._call, stand_in
            try:
                return plain(batch, classes)
            finally:
                self._call = network

        return self.adaptation(forward, inputs) if self.adaptation else plain(inputs, classes)

    def _forward(self, inputs: Tensor) -> Any:
        with self._autocast():
            return self._call(self._as_model_input(inputs))

    def _autocast(self) -> AbstractContextManager[Any]:
        if self.precision == "fp32" or self._own_precision():
            return nullcontext()
        return torch.autocast(self.device.type, PRECISIONS[self.precision])


class InferredInputAdapter(TorchAdapter):
    """An adapter for a module that does not declare its input's dtype or layout.

    The dtype is taken from the module's weights. The layout is channels first, unless the module
    fails on its first batch in that layout and accepts it channels last. The layout is decided
    once, and a switch to channels last is logged.
    """

    def __init__(self, title: str, sha256: str | None, network: nn.Module) -> None:
        _announce_eval_mode(title, network)
        super().__init__(title, sha256, network.eval())
        if _quantises_dynamically(network):
            self.fixed_batch = 1  # dynamic quantisation shares its scales across a batch
        floats = (weight.dtype for weight in network.parameters() if weight.is_floating_point())
        self.input_dtype = next(floats, torch.float32)

    def _forward(self, inputs: Tensor) -> Any:
        if self.form is not None:
            return super()._forward(inputs)
        try:
            return super()._forward(inputs)
        except SHAPE_ERRORS as error:
            if isinstance(error, InputError) or is_device_error(error):
                raise
            self.takes_channels_last = True
            try:
                output = super()._forward(inputs)
            except SHAPE_ERRORS:
                self.takes_channels_last = False
                raise error from None
        note(
            f"{self.title} fails on a (batch, 3, height, width) input, so it is given channels "
            "last."
        )
        return output


class ModuleAdapter(InferredInputAdapter):
    """An adapter for a user's own `nn.Module`, given in memory or built by a factory."""

    file: Path | None = None  # the checkpoint from which the weights were loaded
    factory_sha256: str | None = None

    @classmethod
    def of_module(cls, module: nn.Module) -> "ModuleAdapter":
        """Return an adapter for a deep copy of the module, so that the original is unchanged."""
        while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        try:
            with _DetachingCopies():
                return cls(type(module).__name__, None, copy.deepcopy(module))
        except (TypeError, RuntimeError) as error:
            raise InputError(
                f"{type(module).__name__} cannot be copied ({error}). Give it as file.py:factory, "
                "or as a plain function."
            ) from error

    @classmethod
    def of_factory(cls, reference: str, classes: int | None) -> "ModuleAdapter":
        """Build a network by calling `file.py:factory`, and return an adapter for it."""
        adapter = cls(Path(reference).name, None, build_from_factory(reference, classes))
        adapter.factory_sha256 = code_hash(reference)
        adapter.code = {file_of(reference).name: adapter.factory_sha256}
        return adapter

    @property
    def is_identified(self) -> bool:
        """Return False, because no hash can cover everything that a user's code does."""
        return False

    def load_weights(self, checkpoint: Checkpoint, key: str | None) -> None:
        """Load a checkpoint strictly into the network, with any preprocessing that it stores.

        Warn if the weights seem to come from InPlaceABN, or if the factory's file has changed since
        they were trained.
        """
        self.file = weights = checkpoint.path
        state = checkpoint.state(self.network.state_dict(), key=key)
        load_strictly(self.network, state, weights)
        self.sha256 = file_sha256(weights)
        if not has_batch_counters(state) and _has_negative_scales(self.network):
            warn_about_scores(
                f"{weights.name} has negative batch norm scales and no batch counts, as InPlaceABN "
                "leaves them. If the model was trained with InPlaceABN, its scores will be too "
                "low. In that case, replace each batch norm's weight by abs(weight) + 1e-5."
            )
        if card := read_card(checkpoint):
            self.take_card(card)
            for file, digest in self.code.items():
                if card.factory_sha256 not in (None, digest):
                    warn_about_scores(
                        f"{file} has changed since {weights.name} was trained. Check that it still "
                        "builds the same network."
                    )


class _DetachingCopies(TorchFunctionMode):
    """A context in which `deepcopy` detaches non-leaf tensors, which torch refuses to copy.

    A module may hold such a tensor as a cached feature map or a weight-normalised weight.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))


def _announce_eval_mode(title: str, network: nn.Module) -> None:
    """Tell the user that batch norms will be switched to eval mode, which changes the output.

    Every new module is in training mode, so that case is only a note. It is a warning if the
    network is in eval mode, because its batch norms were then left in training mode on purpose.
    """
    norms = (m for m in network.modules() if isinstance(m, BATCH_NORMS) and m.track_running_stats)
    if any(norm.training for norm in norms):
        say = note if network.training else warn_about_scores
        say(
            f"{title} has batch norms in training mode. They are switched to eval mode, and so use "
            "their stored statistics, with no test-time adaptation."
        )


def _is_quantised(network: nn.Module) -> bool:
    if isinstance(network, torch.jit.ScriptModule) and hasattr(network, "forward"):
        return "quantized::" in str(network.inlined_graph)
    return any("quantized" in type(module).__module__ for module in network.modules())


def _quantises_dynamically(network: nn.Module) -> bool:
    if isinstance(network, torch.jit.ScriptModule) and hasattr(network, "forward"):
        return re.search(r"quantized::\w+_dynamic", str(network.inlined_graph)) is not None
    return any("quantized.dynamic" in type(module).__module__ for module in network.modules())


def _has_negative_scales(module: nn.Module) -> bool:
    norms = (m for m in module.modules() if isinstance(m, nn.BatchNorm2d | nn.SyncBatchNorm))
    return any(norm.affine and bool((norm.weight < 0).any()) for norm in norms)


def build_from_factory(reference: str, classes: int | None) -> nn.Module:
    """Call the function named by `file.py:factory`, and return the network that it builds.

    If the function has a parameter `classes` or `num_classes`, it receives the number of classes.
    """
    factory = load_function(reference)
    signature = inspect.signature(factory)
    counts = {p: classes for p in CLASS_COUNT_PARAMETERS if p in signature.parameters and classes}
    try:
        signature.bind(**counts)
    except TypeError as error:
        if not classes and signature.parameters.keys() & set(CLASS_COUNT_PARAMETERS):
            raise InputError(
                f"{reference} asks for the class count, but there is no dataset to take it from. "
                "Give that parameter a default value."
            ) from error
        raise InputError(
            f"The factory {reference} may require no argument other than `classes` or "
            f"`num_classes`: {error}."
        ) from error
    network = factory(**counts)
    if not isinstance(network, nn.Module):
        raise InputError(
            f"{reference} must return a torch.nn.Module, not {type(network).__name__}."
        )
    return network
