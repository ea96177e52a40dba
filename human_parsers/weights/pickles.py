"""Read the tensors in a PyTorch pickle, without importing or running other code that it names."""

import pickle
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from manifests.support.errors import InputError, advice

DAMAGED = "is truncated, damaged or not a checkpoint. Download it again."
TENSOR_BUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter")
# Objects from these modules would also become harmless placeholders. But no genuine checkpoint
# refers to them, so a file that does is refused.
SYSTEM_MODULES = (
    "os",
    "posix",
    "nt",
    "subprocess",
    "sys",
    "shutil",
    "socket",
    "runpy",
    "importlib",
)
SYSTEM_BUILTINS = ("eval", "exec", "open", "compile", "__import__")


class Placeholder:
    """A harmless substitute for an untrusted object in a checkpoint that is being unpickled.

    It ignores its arguments, calls, and any state that the pickle tries to set.
    """

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __call__(self, *_: Any, **__: Any) -> "Placeholder":
        """Ignore a call that the pickle makes, and return this placeholder."""
        return self

    def _ignore(self, *_: Any) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = add = _ignore


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        is_type = module == "torch" and (name == "Size" or name.endswith(("Storage", "Tensor")))
        if name.isidentifier() and (
            is_type or (module == "torch._utils" and name in TENSOR_BUILDERS)
        ):
            return super().find_class(module, name)
        is_builtin = module in ("builtins", "__builtin__") and name in SYSTEM_BUILTINS
        if is_builtin or module.partition(".")[0] in SYSTEM_MODULES:
            raise InputError(f"holds an object, {module}.{name}, that could run code")
        return type(f"{module}.{name}", (Placeholder,), {})


_INERT_PICKLE = SimpleNamespace(
    __name__="inert",
    Unpickler=_Unpickler,
    load=lambda file, **options: _Unpickler(file, **options).load(),
)


def is_torchscript(path: Path) -> bool:
    """Return whether the file is a TorchScript archive."""
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.split("/")[1:] == ["constants.pkl"] for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def read_pickle(path: Path) -> Any:
    """Read a file written by `torch.save`, without executing any code that it contains.

    Each object other than plain data or a tensor is replaced by a harmless `Placeholder`.
    """
    if is_torchscript(path):
        raise InputError(
            f"{path} is TorchScript, which is a complete model and not a checkpoint."
            + advice(" Give it as --model.")
        )
    with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            try:
                return torch.load(file, "cpu", weights_only=True)
            except (pickle.UnpicklingError, RuntimeError):  # other objects, or the old tar format
                file.seek(0)
                return torch.load(file, "cpu", _INERT_PICKLE, weights_only=False)
        except InputError as error:
            raise InputError(
                f"{path} {error}, so it is not opened. If you trust the file, load it yourself and "
                "save its state_dict alone."
            ) from error
        except Exception as error:  # a damaged pickle can raise anything
            raise InputError(f"{path} {DAMAGED}") from error
