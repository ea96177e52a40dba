"""A user's own augmentations and losses, from a recipe or as functions."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from heteraug.recipe import Recipe
from manifests.imaging.images import IGNORE
from manifests.support.errors import InputError, first_few, warn
from manifests.support.user_code import attributing_errors, code_hash, load_function

Function = Callable[..., Any]
Functions = Function | Iterable[Function] | None
IN_MEMORY = "in memory"  # stands for the hash of a function that no file gives
RANGE_MARGIN = 0.5
ONE_LEVEL = 1.01 / 255  # a batch that is no brighter was divided by 255 again


class Hook(NamedTuple):
    name: str
    function: Function
    code_hash: str

    def __call__(self, *arguments: Any, **offered: Callable[[], Any]) -> Any:
        """Call the function. It gets those of the `offered` values that it has a parameter for."""
        names = inspect.signature(self.function).parameters if offered else {}
        wanted = {name: value() for name, value in offered.items() if name in names}
        with attributing_errors(self.name):
            return self.function(*arguments, **wanted)


class Hooks(NamedTuple):
    augmentations: tuple[Hook, ...] = ()
    losses: tuple[Hook, ...] = ()
    classes: int = IGNORE  # of the dataset

    @classmethod
    def of(cls, recipe: Recipe, classes: int, augment: Functions, loss: Functions) -> "Hooks":
        augmentations = _hooks(recipe.augment.custom, augment)
        return cls(augmentations, _hooks(recipe.loss.custom, loss), classes)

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
            given = images
            images = pair[0].float()
            labels = pair[1].long()
            _check_values(hook.name, given, images, labels, self.classes)
        return images, labels

    def loss_terms(
        self,
        network: nn.Module,
        inputs: Tensor,
        heads: dict[str, Tensor],
        labels: Tensor,
        batch: int,
        **views: Callable[[], Tensor],
    ) -> Iterable[tuple[str, Tensor]]:
        for hook in self.losses:
            terms = hook(network, inputs, dict(heads), labels, **views)
            if not isinstance(terms, Mapping) or not all(map(_is_scalar, terms.values())):
                raise InputError(f"{hook.name} must return {{name: a tensor of one value}}.")
            if batch == 0:
                _check_gradients(hook.name, terms)
            yield from ((str(name), value.float().reshape(())) for name, value in terms.items())


def _is_scalar(value: object) -> bool:
    return isinstance(value, Tensor) and value.numel() == 1


def _is_batch(pair: Any) -> bool:
    if not isinstance(pair, tuple | list) or [isinstance(p, Tensor) for p in pair] != [True, True]:
        return False
    images, labels = pair
    fits = labels.ndim == 3 and images.shape == (len(labels), 3, *labels.shape[1:])
    return fits and images.is_floating_point() and not labels.is_floating_point()


def _check_values(name: str, given: Tensor, images: Tensor, labels: Tensor, classes: int) -> None:
    """Noise may leave the range here and there, so an image is judged by its mean."""
    means = images.mean((1, 2, 3))
    is_stray = ((labels < 0) | (labels >= classes)) & (labels != IGNORE)
    are_shares = ((means > -RANGE_MARGIN) & (means < 1 + RANGE_MARGIN)).all()
    brightest = images.max()
    are_shares &= (brightest > ONE_LEVEL) | (brightest == 0) | (given.max() <= ONE_LEVEL)
    if are_shares & ~is_stray.any():
        return
    if not are_shares:
        raise InputError(
            f"{name} must return pixels from 0 to 1, and gives {images.min():.3g} to "
            f"{images.max():.3g}. They are normalised afterwards."
        )
    raise InputError(
        f"{name} gives the label {labels[is_stray][0]}. Labels are 0 to {classes - 1}, and "
        f"{IGNORE} for a pixel to ignore."
    )


def _check_gradients(name: str, terms: Mapping[str, Tensor]) -> None:
    """A term with no gradient is only logged. Zeros may be a loss that starts later."""
    unused = [term for term, value in terms.items() if not value.requires_grad]
    if not unused:
        return
    cause = f"{name} gives {first_few(unused)} with no gradient, which teaches nothing"
    if len(unused) == len(terms) and any(terms.values()):
        raise InputError(
            f"{cause}. Compute it from `heads` or `network`, and do not detach it. A value that is "
            "only to be logged goes beside such a term."
        )
    warn(f"At the first step, {cause}.")


def _hooks(references: Iterable[str], functions: Functions) -> tuple[Hook, ...]:
    given = [functions] if callable(functions) else functions or []
    named = [Hook(name, load_function(name), code_hash(name)) for name in references]
    return (*named, *(Hook(_name_of(function), function, IN_MEMORY) for function in given))


def _name_of(function: Function) -> str:
    inner = getattr(function, "func", function)  # of a partial
    subject: Any = inner if inspect.isfunction(inner) else type(inner)
    return f"{subject.__module__}.{subject.__qualname__}"
