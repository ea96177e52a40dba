"""The test-time adaptation methods. None of them modifies the network that it is given."""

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
TENT_STATISTICS_WEIGHT = DEFAULT_AMOUNTS["norm"]
TENT_MOMENTUM = 0.9
NO_GRADIENT = (
    "The adaptation method tent has nothing to adapt: no gradient flows from this model's logits "
    "to its normalisation layers."
)

# A `Forward` runs a batch through a replacement for the network, and returns the model's scores.
Forward = Callable[[Callable[..., Any], Tensor], Tensor]
# A `Stream` predicts a batch, and keeps its adapted state for the next call.
Stream = Callable[[Forward, Tensor], Tensor]


class Adaptation(ABC):
    """The base class of test-time adaptation methods, which predict a batch while adapting.

    By default, the network is adapted to each image separately. Between `start_stream` and
    `end_stream` it is adapted online: its state carries over from batch to batch.
    """

    def __init__(self, method: Method, network: nn.Module) -> None:
        self.method = method
        self._network = network
        self._stream: Stream | None = None

    def __call__(self, forward: Forward, inputs: Tensor) -> Tensor:
        """Adapt the network to the inputs, and return its logits for them."""
        return (self._stream or self._each_alone)(forward, inputs)

    def start_stream(self) -> None:
        """Start online adaptation from the original network, keeping state between batches."""
        self._stream = self._new_stream()

    def end_stream(self) -> None:
        """End online adaptation, and go back to adapting to each image separately."""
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
    """Return the `Adaptation` that applies a test-time adaptation method to a network.

    Raise `InputError` if the network has no layers that the method could adapt.
    """
    if method.function:
        return _UsersMethod(method, network)
    if method.name == "tent":
        if not (parameters := _norm_parameters(network)):
            raise InputError(
                "The adaptation method tent trains the scales of normalisation layers, and "
                f"{title} has none."
            )
        return _Tent(method, network, parameters, as_logits)
    if not any(isinstance(m, BATCH_NORMS) and m.track_running_stats for m in network.modules()):
        raise InputError(
            "The adaptation method norm adapts the running statistics of batch norm layers, and "
            f"{title} has none. Try --adapt tent, which also adapts other normalisation layers, or "
            "`heteraug finetune`."
        )
    return _Norm(method, network)


def _norm_parameters(network: nn.Module) -> dict[str, Tensor]:
    norms = (module for module in network.modules() if isinstance(module, NORMS))
    own = {parameter for norm in norms for parameter in norm.parameters(recurse=False)}
    return {name: parameter for name, parameter in network.named_parameters() if parameter in own}


class _Norm(Adaptation):
    """The `norm` method, which mixes each batch norm's running statistics with the input's.

    It follows Schneider et al. (2020).
    """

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
                raise InputError(
                    "The adaptation method norm has nothing to adapt: this network never calls a "
                    "batch norm layer."
                )
            return output

        return lambda forward, inputs: forward(network, inputs)


class _Tent(Adaptation):
    """The `tent` method, which trains normalisation scales and shifts to lower the entropy.

    It also mixes batch norm statistics, as `norm` does. Online, a batch is predicted before its
    gradient step, as in Wang et al. (2021). An image that is adapted separately is predicted again
    after its step.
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
        """Return the network with copied normalisation parameters, and an optimiser for them."""
        copies = {name: p.detach().clone().requires_grad_() for name, p in self._parameters.items()}
        mixed = MixedStatistics(TENT_STATISTICS_WEIGHT, online=online)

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
        """Take one gradient step on the entropy, and return the scores from before the step."""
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
    """A user's adaptation function, which gets a fresh copy of the network to adapt.

    The module that the function returns is then called in place of the network.
    """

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
                f"The adaptation function {self.method} must return the module to call, not "
                f"{type(adapted).__name__}."
            )

        def network(*args: Any, **kwargs: Any) -> Any:
            nonlocal calls
            calls += 1
            with self._users_code(calls):
                return adapted(*args, **kwargs)

        return lambda forward, inputs: forward(network, inputs).detach()

    @contextmanager
    def _users_code(self, seed: int) -> Iterator[None]:
        """Enable gradients for an adaptation method, and seed torch so that it is repeatable."""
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
