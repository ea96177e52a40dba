"""Functions that a user names as `file.py:function`."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from manifests.support.errors import InputError
from manifests.support.hashes import file_sha256


def names_function(text: str) -> bool:
    return text.rpartition(":")[0].endswith(".py")


def file_of(reference: str) -> Path:
    if not names_function(reference):
        raise InputError(f"{reference!r} must name a function, as file.py:function.")
    path = Path(reference.rpartition(":")[0]).absolute()
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    return path


def code_hash(reference: str) -> str:
    """Of the function's file. What that file imports is not covered."""
    return file_sha256(file_of(reference))


def load_function(reference: str) -> Callable[..., Any]:
    """Run the file as it is now, and give its function."""
    path = file_of(reference)
    name = reference.rpartition(":")[2]
    spec = importlib.util.spec_from_file_location(f"_user_{path.stem}", path)
    assert spec is not None
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))  # as if it were run, so that it finds its neighbours
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Cached bytecode would miss an edit that keeps the file's size within one second.
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    if not callable(function := getattr(module, name, None)):
        raise InputError(f"{path} defines no function {name!r}.")
    return function


@contextmanager
def attributing_errors(reference: str) -> Iterator[None]:
    """Say an error in the user's function in one line, with the place where it arose."""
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
