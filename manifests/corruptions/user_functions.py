"""Corruptions that a user writes as `file.py:function`."""

import functools
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from manifests.conditions import (
    CLEAN,
    CORRUPTIONS,
    EXTRA_NAME,
    EXTRAS,
    GROUPS,
    IMAGENET_C_EXTRAS,
    listed_names,
)
from manifests.corruptions.kernels.stream import Stream
from manifests.support.errors import InputError, check_choice
from manifests.support.user_code import (
    attributing_errors,
    code_hash,
    file_of,
    load_function,
    names_function,
)


class UserFunction(NamedTuple):
    reference: str  # with an absolute path, for the workers
    file_sha256: str

    def corrupt(self, image: np.ndarray, severity: int, seed: int, image_id: str) -> np.ndarray:
        name = self.reference.rpartition(":")[2]
        words = Stream(seed, image_id, name, severity).words(2)
        function = _loaded(self)
        with attributing_errors(self.reference), _seeded_globally(int(words[0])):
            pixels = np.asarray(function(image.copy(), severity, np.random.default_rng(words)))
        if pixels.dtype != np.uint8 or pixels.shape != image.shape:
            raise InputError(
                f"{self.reference} must return uint8 of its image's shape, {image.shape}, "
                f"not {pixels.dtype} {pixels.shape}."
            )
        return pixels


@contextmanager
def _seeded_globally(seed: int) -> Iterator[None]:
    """For a function that draws from `np.random` or `random`, and not from its generator."""
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


@functools.cache
def _loaded(function: UserFunction) -> Callable[..., Any]:
    if code_hash(function.reference) != function.file_sha256:
        raise InputError(f"{function.reference} changed during the build. Restore it, and resume.")
    with attributing_errors(function.reference):
        return load_function(function.reference)


def parse_extras(extras: str | Iterable[str]) -> dict[str, UserFunction | None]:
    """Each extra corruption by name, with the user's function unless it is one of ours.

    A function may be called `low_light` or `chat_compression`, and then stands in for ours.
    """
    found: dict[str, UserFunction | None] = {}
    for entry in dict.fromkeys(listed_names(extras)):
        if not names_function(entry):
            check_choice("extra corruption", entry, [*EXTRAS, "file.py:function"])
            if found.setdefault(entry, None):
                raise InputError(f"{entry} is also the name of your function. Rename the function.")
            continue
        name = entry.rpartition(":")[2]
        if not EXTRA_NAME.fullmatch(name):
            raise InputError(f"{entry}: name the function with lower-case letters, digits and _.")
        if name in (*found, *CORRUPTIONS, *IMAGENET_C_EXTRAS, *GROUPS, CLEAN.name):
            raise InputError(f"{entry}: the name {name} is taken. Rename the function.")
        found[name] = UserFunction(f"{file_of(entry)}:{name}", code_hash(entry))
    return found
