"""The HDF5 container: one file holds a collection's encoded files, end to end."""

import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import h5py
import numpy as np

from manifests.support.atomic import replacing
from manifests.support.errors import FileError
from manifests.support.formats import Format

FORMAT = Format(2)
DAMAGED = "damaged or missing container; run the build again to mend it"


def write_members(
    path: Path,
    ids: Sequence[str],
    hashes: np.ndarray,
    sizes: Sequence[int],
    members: Iterable[bytes],
) -> None:
    """Write `bytes`, in which member i is `bytes[offsets[i]:offsets[i + 1]]`."""
    offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    with replacing(path) as temporary, open(temporary, "wb+") as file:
        # The HDF5 library lays out the file, and plain writes fill it: the library does not
        # recover from a full disk.
        with h5py.File(file, "w") as container:
            container.attrs["format_version"] = FORMAT.version
            container["ids"] = np.array([image_id.encode() for image_id in ids])
            container["hashes"] = hashes
            container["offsets"] = offsets
            content = container.create_dataset("bytes", (offsets[-1],), np.uint8)
            content[-1] = 0  # allocates the dataset
            start = content.id.get_offset()
        file.seek(start)
        file.writelines(members)


def read_member(path: Path, index: int) -> bytes:
    """One member. No handle stays open, so forked and spawned workers can all read."""
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            positions = _positions(path, status.st_mtime_ns, status.st_size)
            file.seek(positions[index])
            return file.read(positions[index + 1] - positions[index])
    except (OSError, KeyError, IndexError, TypeError, RuntimeError) as error:
        raise FileError(DAMAGED, path) from error


def read_hashes(path: Path) -> list[str]:
    """The members' content hashes, as the build found them. Version 1 has none."""
    try:
        with h5py.File(path, "r", locking=False) as container:
            return container["hashes"][:].astype(str).tolist() if "hashes" in container else []
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise FileError(DAMAGED, path) from error


@functools.lru_cache(maxsize=256)
def _positions(path: Path, modified: int, size: int) -> np.ndarray:
    """Where each member starts in the file. `modified` and `size` key the cache."""
    with h5py.File(path, "r", locking=False) as container:
        FORMAT.check(int(container.attrs["format_version"]), path)
        positions = container["offsets"][:] + container["bytes"].id.get_offset()
    if positions[-1] > size or (np.diff(positions) < 0).any():
        raise FileError(DAMAGED, path)
    return positions
