"""A loaded model of any kind."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor


class Model(NamedTuple):
    """A loaded network, and what is known about it."""

    title: str
    forward: Callable[[Tensor], Any]
    sha256: str | None
    settings: dict[str, Any]  # of the preprocessing
    classes: int | None = None
    class_names: tuple[str, ...] | None = None
    fixed_batch: int | None = None
    is_ours: bool = False
    is_code: bool = False  # then its hash does not cover all that it does
    has_gradients: bool = True
