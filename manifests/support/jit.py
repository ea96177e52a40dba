"""Compile kernels with numba, using a disk cache that is invalidated when their sources change.

If the cache folder is not writable, kernels are compiled without a cache.
"""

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
    """Compile a function with `numba.njit`, caching the result on disk where possible.

    The compiled code uses strict floating point, releases the GIL, and does not check for division
    by zero.
    """
    folder = _cache_folder(Path(inspect.getfile(function)).parent)
    # numba reads this setting only while it decorates. Restore it for other code that uses numba.
    configured = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder or "")
    try:
        compiled = numba.njit(cache=folder is not None, error_model="numpy", nogil=True)(function)
    finally:
        numba.config.CACHE_DIR = configured
    return cast(Function, compiled)


@functools.cache
def _cache_folder(sources: Path) -> Path | None:
    """Return the numba cache folder for the kernels in `sources`, or None if it is not writable.

    The folder's name is a hash of every source file there. numba itself watches only the file that
    defines a kernel, and would miss an edit to a helper. The hash also covers the CPU model, so
    that different machines with a shared home folder do not share a cache index.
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
