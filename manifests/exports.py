"""Package exports that import on first use, so that `--help` starts at once."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(package: str, **names_by_module: list[str]) -> Callable[[str], Any]:
    """A module-level `__getattr__` that finds each name in its submodule of `package`."""
    modules = {name: module for module, names in names_by_module.items() for name in names}

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return get
