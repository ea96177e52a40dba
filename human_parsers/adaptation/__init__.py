"""Test-time adaptation: a network changes itself to suit the images that it is given.

This module names the methods and needs no torch. `methods` carries them out.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from manifests.support.errors import InputError, check_choice
from manifests.support.user_code import names_function

# For `norm`, this is the weight of the image's own statistics. For `tent`, it is the learning rate.
DEFAULT_AMOUNTS = {"norm": 0.25, "tent": 0.1}
ONLINE_TENT_RATE = 0.001  # online, the steps add up over a whole condition
NO_ADAPTATION = (
    "A model must treat each image alone, from the same state, or it would see an image clean "
    "before it sees it corrupted. To score test-time adaptation, give the method to --adapt."
)

Function = Callable[[Any], Any]


class Method(NamedTuple):
    """One way to adapt a network.

    Attributes:
        name: `norm`, `tent`, or the name of the user's function.
        amount: The share of `norm`, or the learning rate of `tent`.
        function: The user's function, or its place as `file.py:function`.
        is_default: Whether the user has left the amount to us.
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
        """The short form for a model's name, which leaves out a default amount."""
        return self.name if self.function or self.is_default else str(self)

    @property
    def online(self) -> "Method":
        """This method with the settings of `--online`, which lowers the default rate of `tent`."""
        is_default_tent = self.is_default and self.name == "tent"
        return self._replace(amount=ONLINE_TENT_RATE) if is_default_tent else self


def parse_method(adapt: str | Function) -> Method:
    """Read the value of `--adapt`."""
    if not isinstance(adapt, str):
        if not callable(adapt):
            raise InputError(f"adapt takes the name of a method or a function, not {adapt!r}.")
        return Method(getattr(adapt, "__name__", type(adapt).__name__), function=adapt)
    if names_function(adapt):
        return Method(adapt.rpartition(":")[2], function=adapt)
    name, equals, text = (part.strip() for part in adapt.partition("="))
    check_choice("adaptation method", name, [*DEFAULT_AMOUNTS, "file.py:function"])
    try:
        amount = float(text) if equals else DEFAULT_AMOUNTS[name]
    except ValueError:
        amount = math.nan
    if name == "norm" and not 0 < amount <= 1:
        raise InputError(f"norm takes a share above 0 and at most 1, as in norm=0.5, not {text!r}.")
    if not 0 < amount < math.inf:
        raise InputError(f"{name} takes a learning rate above 0, as in tent=0.01, not {text!r}.")
    return Method(name, amount, is_default=not equals)
