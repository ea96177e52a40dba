"""Atomic file writes: write under a temporary name, then rename.

A process that is killed at any moment never leaves a partly written file under the final name.
"""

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
    """Return a unique, hidden path for a temporary file in `folder`.

    The name has a random token, which differs between machines, and the process id, which differs
    between forked processes.
    """
    return f"{folder or '.'}/.{_TOKEN}-{os.getpid()}-{next(_COUNTER)}{TEMPORARY_SUFFIX}"


def is_temporary(name: str) -> bool:
    """Return whether a file name has the form that `temporary_name` produces."""
    return name.startswith(".") and name.endswith(TEMPORARY_SUFFIX)


@contextmanager
def replacing(path: str | Path, *, durable: bool = True) -> Iterator[str]:
    """Yield a temporary path, which is renamed to `path` if the block ends without an error.

    With `durable`, the file is flushed to disk first, so that it survives a power cut. A
    benchmark's images skip that cost, because a resumed build checks them by hash.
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
            error.filename = os.fspath(path)  # report the final path, not the temporary one
        raise


def write_atomically(path: str | Path, data: bytes | str, *, durable: bool = True) -> None:
    """Write a file atomically, creating its folder if necessary. Text is encoded as UTF-8."""
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        os.makedirs(folder, exist_ok=True)
    with replacing(path, durable=durable) as temporary, open(temporary, "wb") as file:
        file.write(data.encode() if isinstance(data, str) else data)
