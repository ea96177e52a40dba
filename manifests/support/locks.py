"""Keep two commands out of one output. The system frees the lock however its process ends."""

import errno
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import filelock

from manifests.support.errors import InputError, warn

NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # as on some NFS and Lustre mounts


@contextmanager
def exclusive(out: Path) -> Iterator[None]:
    """Hold the file or folder `out`, or refuse if another command does."""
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
    except (OSError, NotImplementedError) as error:  # the second is an earlier filelock's ENOSYS
        if isinstance(error, OSError) and error.errno not in NO_LOCKS:
            raise
        warn(f"{path} cannot be locked on its file system. Let no other command write to {out}.")
        held = nullcontext()
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows keeps an open file
                path.unlink()
