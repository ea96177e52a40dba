"""Custom corruptions, which a user writes in Python and names as `file.py:function`."""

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
    is_function_reference,
    load_function,
)


class UserFunction(NamedTuple):
    """A user's corruption function, identified by `file.py:function` and the hash of that file."""

    reference: str  # file.py:function, with an absolute path so that worker processes find it
    file_sha256: str

    def corrupt(self, image: np.ndarray, severity: int, seed: int, image_id: str) -> np.ndarray:
        """Call the user's function on a copy of `image`, and return the corrupted image.

        The function receives the image, the severity and a NumPy generator. The generator is seeded
        by `seed`, `image_id`, the function's name and the severity. The function must return uint8
        pixels of the image's shape.
        """
        name = self.reference.rpartition(":")[2]
        words = Stream(seed, image_id, name, severity).words(2)
        function = _loaded(self)
        with attributing_errors(self.reference), _seeded_globally(int(words[0])):
            pixels = np.asarray(function(image.copy(), severity, np.random.default_rng(words)))
        if pixels.dtype != np.uint8 or pixels.shape != image.shape:
            raise InputError(
                f"{self.reference} must return uint8 pixels with the shape of its input image, "
                f"{image.shape}, but it returned {pixels.dtype} {pixels.shape}."
            )
        return pixels


@contextmanager
def _seeded_globally(seed: int) -> Iterator[None]:
    """Seed the global `np.random` and `random` states, and restore them afterwards.

    This makes a user's function repeatable even if it ignores the generator that it is given.
    """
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
    """Map each requested extra corruption's name to its `UserFunction`, or to None if built in.

    Each entry is a built-in extra corruption's name, or `file.py:function`. A user's function may
    be named `low_light` or `chat_compression`, and then replaces the built-in corruption.
    """
    found: dict[str, UserFunction | None] = {}
    for entry in dict.fromkeys(listed_names(extras)):
        if not is_function_reference(entry):
            check_choice("extra corruption", entry, [*EXTRAS, "file.py:function"])
            if found.setdefault(entry, None):
                raise InputError(
                    f"You asked for both the built-in corruption {entry} and your own function of "
                    "that name. Rename the function."
                )
            continue
        name = entry.rpartition(":")[2]
        if not EXTRA_NAME.fullmatch(name):
            raise InputError(f"{entry}: name the function with lower-case letters, digits and _.")
        if name in (*found, *CORRUPTIONS, *IMAGENET_C_EXTRAS, *GROUPS, CLEAN.name):
            raise InputError(f"{entry}: the name {name} is taken. Rename the function.")
        found[name] = UserFunction(f"{file_of(entry)}:{name}", code_hash(entry))
    return found
