"""Test-time adaptation, in which a network adjusts itself to the images that it is given.

This module only names and parses the methods, so it needs no torch. The `methods` module implements
them.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from manifests.support.errors import InputError, check_choice
from manifests.support.user_code import is_function_reference

# For `norm`, this is the weight of the image's own statistics. For `tent`, it is the learning rate.
DEFAULT_AMOUNTS = {"norm": 0.25, "tent": 0.1}
ONLINE_TENT_RATE = 0.001  # lower, because online steps accumulate over a whole condition
NO_ADAPTATION = (
    "A model must process each image independently and from the same state. Otherwise, seeing a "
    "clean image could help it on the corrupted copies. To score test-time adaptation, give the "
    "method to --adapt."
)

Function = Callable[[Any], Any]


class Method(NamedTuple):
    """A test-time adaptation method and its setting, as parsed from `--adapt`.

    Attributes:
        name: `norm`, `tent`, or the name of the user's function.
        amount: For `norm`, the weight of the input's own statistics. For `tent`, the learning rate.
        function: The user's function, or a reference to it as `file.py:function`.
        is_default: Whether `amount` is the default, because the user gave none.
    """

    name: str
    amount: float = 0.0
    function: str | Function | None = None
    is_default: bool = False

    def __str__(self) -> str:
        if isinstance(self.function, str):
            return Path(self.function).name
        return self.name if self.function else f"{self.name}={self.amount:g}"

    @property
    def label(self) -> str:
        """Return the method's short label for use in a model's name, without a default amount."""
        return self.name if self.function or self.is_default else str(self)

    @property
    def online(self) -> "Method":
        """Return this method as `--online` uses it, with a lower default rate for `tent`."""
        is_default_tent = self.is_default and self.name == "tent"
        return self._replace(amount=ONLINE_TENT_RATE) if is_default_tent else self


def parse_method(adapt: str | Function) -> Method:
    """Parse the value of `--adapt`, such as `norm=0.5` or a function, into a `Method`."""
    if not isinstance(adapt, str):
        if not callable(adapt):
            raise InputError(
                f"adapt must be the name of an adaptation method or a function, not {adapt!r}."
            )
        return Method(getattr(adapt, "__name__", type(adapt).__name__), function=adapt)
    if is_function_reference(adapt):
        return Method(adapt.rpartition(":")[2], function=adapt)
    name, equals, text = (part.strip() for part in adapt.partition("="))
    check_choice("adaptation method", name, [*DEFAULT_AMOUNTS, "file.py:function"])
    try:
        amount = float(text) if equals else DEFAULT_AMOUNTS[name]
    except ValueError:
        amount = math.nan
    if name == "norm" and not 0 < amount <= 1:
        raise InputError(
            "The adaptation method norm needs a fraction above 0 and at most 1, as in norm=0.5, "
            f"not {text!r}."
        )
    if not 0 < amount < math.inf:
        raise InputError(
            f"The adaptation method {name} needs a learning rate above 0, as in tent=0.01, not "
            f"{text!r}."
        )
    return Method(name, amount, is_default=not equals)
