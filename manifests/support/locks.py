"""Keep two commands out of one output. The system frees the lock however its process ends."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from manifests.support.errors import InputError


@contextmanager
def exclusive(out: Path) -> Iterator[None]:
    """Hold the file or folder `out`, or refuse if another command does."""
    target = out.resolve()
    path = target.with_name(f".{target.name}.lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(path, timeout=0).acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another command is writing to {out}. Wait for it to end, or choose another place."
        ) from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows keeps an open file
                path.unlink()
