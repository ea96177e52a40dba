"""Write under a temporary name, then rename: a file is whole or absent, whenever a kill comes."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TEMPORARY_SUFFIX = ".partial"


def temporary_name(folder: str | Path) -> str:
    return os.path.join(folder, f".{secrets.token_hex(8)}{TEMPORARY_SUFFIX}")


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
            error.filename = os.fspath(path)
        raise


def write_atomically(path: str | Path, data: bytes | str, *, durable: bool = True) -> None:
    """Write a whole file, making its folder if need be. Text is written as UTF-8."""
    content = data.encode() if isinstance(data, str) else data

    def write() -> None:
        with replacing(path, durable=durable) as temporary, open(temporary, "wb") as file:
            file.write(content)

    try:
        write()
    except FileNotFoundError:  # trying first saves a system call on each of 810,000 files
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write()
