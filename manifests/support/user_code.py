"""Load Python functions that a user specifies as `file.py:function`."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from manifests.support.errors import InputError
from manifests.support.hashes import file_sha256


def is_function_reference(text: str) -> bool:
    """Return whether the text has the form `file.py:function`."""
    return text.rpartition(":")[0].endswith(".py")


def file_of(reference: str) -> Path:
    """Return the absolute path of the file in a `file.py:function` reference.

    Raises `InputError` if the reference has another form, or if the file does not exist.
    """
    if not is_function_reference(reference):
        raise InputError(f"{reference!r} must name a function, as file.py:function.")
    path = Path(reference.rpartition(":")[0]).absolute()
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    return path


def code_hash(reference: str) -> str:
    """Return the SHA-256 of the source file in a `file.py:function` reference.

    The hash does not cover the modules that the file imports.
    """
    return file_sha256(file_of(reference))


def load_function(reference: str) -> Callable[..., Any]:
    """Execute the file in a `file.py:function` reference, and return the named function.

    The source is read again on every call, so edits to the file take effect.
    """
    path = file_of(reference)
    name = reference.rpartition(":")[2]
    spec = importlib.util.spec_from_file_location(f"_user_{path.stem}", path)
    assert spec is not None
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))  # so that it can import modules next to it
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Cached bytecode would miss an edit that keeps the file's size within one second.
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    if not callable(function := getattr(module, name, None)):
        raise InputError(f"{path} defines no function {name!r}.")
    return function


@contextmanager
def attributing_errors(reference: str) -> Iterator[None]:
    """Turn an exception from a user's function into an `InputError` that gives the line number.

    `reference` is the function's `file.py:function`. An `InputError` or an out-of-memory error
    passes through unchanged.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if "out of memory" in str(error):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        file = Path(reference.rpartition(":")[0]).name
        lines = [
            f" at line {frame.lineno}" for frame in frames if Path(frame.filename).name == file
        ]
        place = lines[-1] if lines else ""
        raise InputError(f"{reference} failed{place}: {type(error).__name__}: {error}") from error
