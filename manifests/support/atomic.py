"""Write under a temporary name, then rename: a file is whole or absent, whenever a kill comes."""

import itertools
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TEMPORARY_SUFFIX = ".partial"
_TOKEN = secrets.token_hex(8)
_COUNTER = itertools.count()


def temporary_name(folder: str | Path) -> str:
    """The token differs between machines, and the process id between forks."""
    return f"{folder or '.'}/.{_TOKEN}-{os.getpid()}-{next(_COUNTER)}{TEMPORARY_SUFFIX}"


def is_temporary(name: str) -> bool:
    return name.startswith(".") and name.endswith(TEMPORARY_SUFFIX)


@contextmanager
def replacing(path: str | Path, *, durable: bool = True) -> Iterator[str]:
    """Yield a temporary path, which becomes `path` if the block ends without an error.

    A durable file also survives a power cut. That costs a flush, so the files of a benchmark,
    which are checked by hash when a build resumes, go without.
    """
    temporary = temporary_name(os.path.dirname(path))
    try:
        yield temporary
        if durable:
            with open(temporary, "rb+") as file:
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename in (None, temporary):
            error.filename = os.fspath(path)  # the file that the user knows
        raise


def write_atomically(path: str | Path, data: bytes | str, *, durable: bool = True) -> None:
    """Write a whole file, making its folder if need be. Text is written as UTF-8."""
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        os.makedirs(folder, exist_ok=True)
    with replacing(path, durable=durable) as temporary, open(temporary, "wb") as file:
        file.write(data.encode() if isinstance(data, str) else data)
