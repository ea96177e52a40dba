"""A user's own augmentations and losses, from a recipe or as functions."""

import inspect
import marshal
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Number
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from heteraug.recipe import Recipe
from manifests.support.errors import InputError
from manifests.support.hashes import sha256
from manifests.support.user_code import blaming, code_hash, load_function

Function = Callable[..., Any]
Functions = Function | Iterable[Function] | None


class Hook(NamedTuple):
    name: str
    function: Function
    code_hash: str

    def __call__(self, *arguments: Any) -> Any:
        with blaming(self.name):
            return self.function(*arguments)


class Hooks(NamedTuple):
    augmentations: tuple[Hook, ...] = ()
    losses: tuple[Hook, ...] = ()

    @classmethod
    def of(cls, recipe: Recipe, augment: Functions = None, loss: Functions = None) -> "Hooks":
        return cls(_hooks(recipe.augment.custom, augment), _hooks(recipe.loss.custom, loss))

    def augment(
        self, images: Tensor, labels: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        for hook in self.augmentations:
            pair = hook(images, labels, generator)
            if not _is_batch(pair):
                raise InputError(
                    f"{hook.name} must return (images, labels): floats (batch, 3, height, width), "
                    "and integers (batch, height, width)."
                )
            images = pair[0].float()
            labels = pair[1].long()
        return images, labels

    def loss_terms(
        self, network: nn.Module, inputs: Tensor, heads: dict[str, Tensor], labels: Tensor
    ) -> Iterable[tuple[str, Tensor]]:
        for hook in self.losses:
            terms = hook(network, inputs, dict(heads), labels)
            if not isinstance(terms, Mapping) or not all(map(_is_scalar, terms.values())):
                raise InputError(f"{hook.name} must return {{name: a tensor of one value}}.")
            yield from ((str(name), value.float().reshape(())) for name, value in terms.items())


def _is_scalar(value: object) -> bool:
    return isinstance(value, Tensor) and value.numel() == 1


def _is_batch(pair: Any) -> bool:
    if not isinstance(pair, tuple | list) or [isinstance(p, Tensor) for p in pair] != [True, True]:
        return False
    images, labels = pair
    fits = labels.ndim == 3 and images.shape == (len(labels), 3, *labels.shape[1:])
    return fits and images.is_floating_point() and not labels.is_floating_point()


def _hooks(references: Iterable[str], functions: Functions) -> tuple[Hook, ...]:
    given = [functions] if callable(functions) else functions or []
    named = [Hook(name, load_function(name), code_hash(name)) for name in references]
    return (*named, *map(_hook_of, given))


def _hook_of(function: Function) -> Hook:
    """It is known by its settings, and by its module's text or, in a notebook, by its own."""
    inner = getattr(function, "func", function)  # of a partial
    subject: Any = inner if inspect.isfunction(inner) else type(inner)
    module = None if subject.__module__ == "__main__" else inspect.getmodule(subject)
    try:
        code = inspect.getsource(module or subject).encode()
    except (OSError, TypeError):  # typed at a prompt
        code = marshal.dumps(subject.__code__.co_code) if subject is inner else b""
    settings = repr(_settings_of(function)).encode()
    return Hook(f"{subject.__module__}.{subject.__qualname__}", function, sha256(code + settings))


def _settings_of(function: Any) -> list[Any]:
    """The plain values that a partial, a closure or a callable object was given."""
    if isinstance(function, partial):
        named = sorted(function.keywords.items())
        return [*filter(_is_plain, [*function.args, *named]), *_settings_of(function.func)]
    if inspect.isfunction(function):
        values = {**inspect.getclosurevars(function).nonlocals, "": function.__defaults__}
    else:
        values = getattr(getattr(function, "__self__", function), "__dict__", {})
    return list(filter(_is_plain, sorted(values.items())))


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, Number | str | None)
