"""The HDF5 container, which stores the labels or one condition's images in a single file.

The encoded JPEG or PNG files, called members, are concatenated in the order of the image ids.
"""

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
DAMAGED = "damaged or missing container; run the build again to repair it"


def write_members(
    path: Path,
    ids: Sequence[str],
    hashes: np.ndarray,
    sizes: Sequence[int],
    members: Iterable[bytes],
) -> None:
    """Write encoded image or label files into one HDF5 file, atomically.

    The files are concatenated in the HDF5 dataset `bytes`, so that file i is
    `bytes[offsets[i]:offsets[i + 1]]`. Their ids and content hashes are stored too.
    """
    offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    with replacing(path) as temporary, open(temporary, "wb+") as file:
        # The HDF5 library only lays out the file. Plain writes then fill in the data, because the
        # library does not recover from a full disk.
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
    """Return the bytes of the encoded image or label at position `index` in an HDF5 file.

    No file handle stays open, so both forked and spawned worker processes can read safely.
    """
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            positions = _positions(path, status.st_mtime_ns, status.st_size)
            file.seek(positions[index])
            return file.read(positions[index + 1] - positions[index])
    except (OSError, KeyError, IndexError, TypeError, RuntimeError) as error:
        raise FileError(DAMAGED, path) from error


def read_hashes(path: Path) -> list[str]:
    """Return the content hash that the build recorded for each image or label in an HDF5 file.

    Files of format version 1 have no hashes, and give an empty list.
    """
    try:
        with h5py.File(path, "r", locking=False) as container:
            return container["hashes"][:].astype(str).tolist() if "hashes" in container else []
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise FileError(DAMAGED, path) from error


@functools.lru_cache(maxsize=256)
def _positions(path: Path, modified: int, size: int) -> np.ndarray:
    """Return the byte offset at which each member starts in the file, and where the last ends.

    `modified` and `size` are part of the cache key, so that a rewritten file is read again.
    """
    with h5py.File(path, "r", locking=False) as container:
        FORMAT.check(int(container.attrs["format_version"]), path)
        positions = container["offsets"][:] + container["bytes"].id.get_offset()
    if positions[-1] > size or (np.diff(positions) < 0).any():
        raise FileError(DAMAGED, path)
    return positions
