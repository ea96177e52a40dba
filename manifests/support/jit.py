"""Compile kernels with numba, with a cache that cannot go stale and need not be writable."""

import functools
import hashlib
import inspect
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """`numba.njit` with strict floating point and no implicit checks for division by zero."""
    folder = _cache_folder(Path(inspect.getfile(function)).parent)
    # numba reads this setting once, while it decorates; other users of numba keep theirs.
    configured = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder or "")
    try:
        compiled = numba.njit(cache=folder is not None, error_model="numpy", nogil=True)(function)
    finally:
        numba.config.CACHE_DIR = configured
    return cast(Function, compiled)


@functools.cache
def _cache_folder(sources: Path) -> Path | None:
    """A folder named after every source file in `sources`, or None if it cannot be written.

    numba itself watches only the file that defines a kernel, and would miss an edit to a helper.
    The processor is in the name too, so that unlike nodes with one home do not share an index.
    """
    processor = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
    key = hashlib.sha256(f"{numba.__version__} {processor}".encode())
    for file in [Path(__file__), *sorted(sources.glob("*.py"))]:
        key.update(file.read_bytes())
    base = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = Path(os.path.expanduser(base), "human-parsing-c", key.hexdigest()[:16])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder
