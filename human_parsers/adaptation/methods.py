"""The methods of test-time adaptation. None of them changes the network that it is given."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from human_parsers.adaptation import DEFAULT_AMOUNTS, Method
from human_parsers.adaptation.statistics import MixedStatistics
from human_parsers.networks.blocks import BATCH_NORMS
from manifests.support.errors import InputError
from manifests.support.user_code import attributing_errors, load_function

NORMS = (*BATCH_NORMS, nn.GroupNorm, nn.LayerNorm, nn.InstanceNorm2d)
TENT_SHARE = DEFAULT_AMOUNTS["norm"]
TENT_MOMENTUM = 0.9
NO_GRADIENT = "tent has nothing to adapt: no gradient leads from this model's logits to its norms."

# Runs a batch through a stand-in for the network, and returns the model's scores.
Forward = Callable[[Callable[..., Any], Tensor], Tensor]
# Predicts a batch, and keeps what it has learnt for its next call.
Stream = Callable[[Forward, Tensor], Tensor]


class Adaptation(ABC):
    """Adapts a network to each image alone or, between `start_stream` and `end_stream`, online."""

    def __init__(self, method: Method, network: nn.Module) -> None:
        self.method = method
        self._network = network
        self._stream: Stream | None = None

    def __call__(self, forward: Forward, inputs: Tensor) -> Tensor:
        return (self._stream or self._each_alone)(forward, inputs)

    def start_stream(self) -> None:
        """Go back to the original network, and from now on keep the state from batch to batch."""
        self._stream = self._new_stream()

    def end_stream(self) -> None:
        """Go back to adapting to each image alone."""
        self._stream = None

    def _each_alone(self, forward: Forward, inputs: Tensor) -> Tensor:
        return torch.cat([self._alone(forward, image) for image in inputs.split(1)])

    def _alone(self, forward: Forward, image: Tensor) -> Tensor:
        return self._new_stream()(forward, image)

    @abstractmethod
    def _new_stream(self) -> Stream:
        """Return a predictor that starts from the original network."""


def adaptation_of(
    method: Method, network: nn.Module, title: str, as_logits: Callable[[Tensor], Tensor]
) -> Adaptation:
    """Set a method up for a network, or refuse it if it would have nothing to adapt."""
    if method.function:
        return _UsersMethod(method, network)
    if method.name == "tent":
        if not (parameters := _norm_parameters(network)):
            raise InputError(f"tent trains the scales of norm layers, and {title} has none.")
        return _Tent(method, network, parameters, as_logits)
    if not any(isinstance(m, BATCH_NORMS) and m.track_running_stats for m in network.modules()):
        raise InputError(
            f"norm adapts the stored statistics of batch norms, and {title} has none. Try --adapt "
            "tent, which also adapts other norms, or `heteraug finetune`."
        )
    return _Norm(method, network)


def _norm_parameters(network: nn.Module) -> dict[str, Tensor]:
    norms = (module for module in network.modules() if isinstance(module, NORMS))
    own = {parameter for norm in norms for parameter in norm.parameters(recurse=False)}
    return {name: parameter for name, parameter in network.named_parameters() if parameter in own}


class _Norm(Adaptation):
    """Mixes each batch norm's stored statistics with the image's own (Schneider et al. 2020)."""

    def _each_alone(self, forward: Forward, inputs: Tensor) -> Tensor:
        return self._predictor(online=False)(forward, inputs)  # one pass serves the whole batch

    def _new_stream(self) -> Stream:
        return self._predictor(online=True)

    def _predictor(self, *, online: bool) -> Stream:
        mixed = MixedStatistics(self.method.amount, online=online)

        def network(*args: Any, **kwargs: Any) -> Any:
            with mixed:
                output = self._network(*args, **kwargs)
            if not mixed.has_adapted:
                raise InputError("norm has nothing to adapt: this network calls no batch norm.")
            return output

        return lambda forward, inputs: forward(network, inputs)


class _Tent(Adaptation):
    """Also lowers the prediction's entropy, by training the norms' scales and shifts.

    Online, a batch is predicted before the step that it causes, as in Wang et al. (2021). An image
    that is adapted alone is predicted again after its step.
    """

    def __init__(
        self,
        method: Method,
        network: nn.Module,
        parameters: dict[str, Tensor],
        as_logits: Callable[[Tensor], Tensor],
    ) -> None:
        super().__init__(method, network)
        self._parameters = parameters
        self._as_logits = as_logits

    def _alone(self, forward: Forward, image: Tensor) -> Tensor:
        network, optimizer = self._copy_to_train(online=False)
        self._step(forward, network, optimizer, image)
        with torch.no_grad():
            return forward(network, image)

    def _new_stream(self) -> Stream:
        network, optimizer = self._copy_to_train(online=True)
        return lambda forward, inputs: self._step(forward, network, optimizer, inputs)

    def _copy_to_train(self, *, online: bool) -> tuple[Callable[..., Any], torch.optim.Optimizer]:
        """Return the network with copies of its norms' parameters, and an optimiser of those."""
        copies = {name: p.detach().clone().requires_grad_() for name, p in self._parameters.items()}
        mixed = MixedStatistics(TENT_SHARE, online=online)

        def network(*args: Any, **kwargs: Any) -> Any:
            with mixed:
                return torch.func.functional_call(self._network, copies, args, kwargs)

        rate = (self.method.online if online else self.method).amount
        return network, torch.optim.SGD(copies.values(), rate, TENT_MOMENTUM)

    def _step(
        self,
        forward: Forward,
        network: Callable[..., Any],
        optimizer: torch.optim.Optimizer,
        inputs: Tensor,
    ) -> Tensor:
        """Take one step, and return the scores from before it."""
        with torch.enable_grad():
            scores = forward(network, inputs)
            if not scores.requires_grad:
                raise InputError(NO_GRADIENT)
            logs = self._as_logits(scores).log_softmax(1)
            entropy = -(logs.exp() * logs).sum(1).mean()
        copies = optimizer.param_groups[0]["params"]
        entropy.backward(inputs=copies)
        if all(parameter.grad is None for parameter in copies):
            raise InputError(NO_GRADIENT)
        optimizer.step()
        optimizer.zero_grad()
        return scores.detach()


class _UsersMethod(Adaptation):
    """Gives the user's function a fresh copy of the network, and calls what that returns."""

    def __init__(self, method: Method, network: nn.Module) -> None:
        super().__init__(method, network)
        assert method.function is not None
        given = method.function
        self._function = load_function(given) if isinstance(given, str) else given

    def _new_stream(self) -> Stream:
        calls = 0
        with self._users_code(calls):
            adapted = self._function(copy.deepcopy(self._network))
        if not callable(adapted):
            raise InputError(
                f"{self.method} must return the module to call, and not {type(adapted).__name__}."
            )

        def network(*args: Any, **kwargs: Any) -> Any:
            nonlocal calls
            calls += 1
            with self._users_code(calls):
                return adapted(*args, **kwargs)

        return lambda forward, inputs: forward(network, inputs).detach()

    @contextmanager
    def _users_code(self, seed: int) -> Iterator[None]:
        """Allow gradients, and seed torch so that a random method repeats its answers."""
        devices = {p.device.index for p in self._network.parameters() if p.is_cuda}
        with (
            attributing_errors(str(self.method)),
            torch.enable_grad(),
            torch.random.fork_rng(devices),
        ):
            torch.default_generator.manual_seed(seed)
            for index in devices:
                torch.cuda.default_generators[index].manual_seed(seed)
            yield
