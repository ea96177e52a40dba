"""A file lock that stops two commands from writing to the same output.

The operating system releases the lock when the process ends, even if it is killed.
"""

import errno
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import filelock

from manifests.support.errors import InputError, warn

# The errors from file systems that have no locks, such as some NFS and Lustre mounts.
LOCKS_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def exclusive(out: Path) -> Iterator[None]:
    """Lock the output file or folder `out` for the duration of the block.

    Raises `InputError` if another command has the lock. On a file system without locks, it warns
    and continues unlocked.
    """
    target = out.resolve()
    path = target.with_name(f".{target.name}.lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    held: AbstractContextManager[Any]
    try:
        held = filelock.FileLock(path, timeout=0).acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another command is writing to {out}. Wait for it to end, or choose another place. "
            f"If none is running, remove {path}."
        ) from None
    except (OSError, NotImplementedError) as error:  # older filelock raises the latter for ENOSYS
        if isinstance(error, OSError) and error.errno not in LOCKS_UNSUPPORTED:
            raise
        warn(
            f"{path} cannot be locked on its file system. Make sure that no other command writes "
            f"to {out} at the same time."
        )
        held = nullcontext()
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file
                path.unlink()
