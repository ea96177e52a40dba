"""Loading, calling and checking of a user's custom augmentation and loss functions ("hooks")."""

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
IN_MEMORY = "in memory"  # replaces the hash of a function or module that is passed as an object
RANGE_MARGIN = 0.5
ONE_LEVEL = 1.01 / 255  # a batch with no brighter pixel was probably divided by 255 twice


class Hook(NamedTuple):
    """A user's augmentation or loss function, with its name and the hash of its source file."""

    name: str
    function: Function
    code_hash: str

    def __call__(self, *arguments: Any, **offered: Callable[[], Any]) -> Any:
        """Call the user's function, and name it in any error that it raises.

        Each `offered` keyword is a callable that computes an optional argument. It is evaluated and
        passed only if the function has a parameter of that name.
        """
        names = inspect.signature(self.function).parameters if offered else {}
        wanted = {name: value() for name, value in offered.items() if name in names}
        with attributing_errors(self.name):
            return self.function(*arguments, **wanted)


class Hooks(NamedTuple):
    """All of the user's custom augmentation and loss functions for one training."""

    augmentations: tuple[Hook, ...] = ()
    losses: tuple[Hook, ...] = ()
    classes: int = IGNORE  # the number of classes in the dataset

    @classmethod
    def of(cls, recipe: Recipe, classes: int, augment: Functions, loss: Functions) -> "Hooks":
        """Collect the custom functions that the recipe names, then those passed from Python."""
        augmentations = _hooks(recipe.augment.custom, augment)
        return cls(augmentations, _hooks(recipe.loss.custom, loss), classes)

    def augment(
        self, images: Tensor, labels: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Apply each custom augmentation to the images and labels, and validate what it returns.

        Images are floats (batch, 3, height, width) from 0 to 1. Labels are (batch, height, width).
        """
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
        """Call each custom loss function, and yield the name and scalar value of each of its terms.

        `batch` is the batch's number, and the terms are checked for gradients on batch 0. `views`
        lazily computes the `clean` and `augmented` inputs, for a function that asks for them.
        """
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
    """Raise `InputError` if a custom augmentation returned pixels or labels out of range.

    Noise may push single pixels outside 0 to 1, so the range is checked on each image's mean.
    """
    means = images.mean((1, 2, 3))
    is_stray = ((labels < 0) | (labels >= classes)) & (labels != IGNORE)
    is_in_range = ((means > -RANGE_MARGIN) & (means < 1 + RANGE_MARGIN)).all()
    brightest = images.max()
    is_in_range &= (brightest > ONE_LEVEL) | (brightest == 0) | (given.max() <= ONE_LEVEL)
    if is_in_range & ~is_stray.any():
        return
    if not is_in_range:
        raise InputError(
            f"{name} must return pixels from 0 to 1, but returned {images.min():.3g} to "
            f"{images.max():.3g}. The trainer normalises them afterwards."
        )
    raise InputError(
        f"{name} gives the label {labels[is_stray][0]}. Labels are 0 to {classes - 1}, and "
        f"{IGNORE} for a pixel to ignore."
    )


def _check_gradients(name: str, terms: Mapping[str, Tensor]) -> None:
    """Warn about custom loss terms that have no gradient, and raise an error if none has one.

    Such a term is only logged. Terms that are all zero just warn, as the loss may start later.
    """
    unused = [term for term, value in terms.items() if not value.requires_grad]
    if not unused:
        return
    cause = f"{name} gives {first_few(unused)} with no gradient, which has no effect on training"
    if len(unused) == len(terms) and any(terms.values()):
        raise InputError(
            f"{cause}. Compute it from `heads` or `network`, and do not detach it. To log a value "
            "without training on it, return it together with a term that has a gradient."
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
