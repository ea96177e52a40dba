"""The paths of a benchmark's files, relative to its folder. The folder names follow the paper.

A collection is either the labels or the images of one condition, and is named `labels` or after the
condition.
"""

from collections.abc import Collection

from manifests.conditions import CLEAN, GROUP_OF
from manifests.manifest import LABELS

ID_LIST = "val_id.txt"
LABEL_FOLDER = "val_segmentations"
CLEAN_FOLDER = "val_images"
EXTRAS_FOLDER = "extras"
GROUP_LINKS = (ID_LIST, LABEL_FOLDER)  # the paper's scripts treat each group as a dataset


def folder_of(collection: str) -> str:
    """Return the relative folder of the labels or of a condition, such as `weathers/fog/fog_3`."""
    if collection == LABELS:
        return LABEL_FOLDER
    if collection == CLEAN.name:
        return CLEAN_FOLDER
    corruption = collection.rpartition("_")[0]
    group = f"{GROUP_OF[corruption]}s" if corruption in GROUP_OF else EXTRAS_FOLDER
    return f"{group}/{corruption}/{collection}"


def linked_groups(collections: Collection[str]) -> list[str]:
    """Return the corruption groups' folders, such as `blurs`, that link to the id list and labels.

    The list is empty for a benchmark without labels.
    """
    folders = (folder_of(name).split("/") for name in collections if LABELS in collections)
    return sorted({parts[0] for parts in folders if len(parts) > 1})


def hdf5_file(collection: str) -> str:
    """Return the name of the HDF5 file that stores the labels or one condition's images."""
    return f"{collection}.h5"


def checksum_file(collection: str) -> str:
    """Return the relative path of the checksum file for the labels or for one condition."""
    return f"checksums/{collection}.sha256"


def format_checksums(hash_by_path: dict[str, str]) -> bytes:
    """Return the content of a checksum file, in the format that `sha256sum -c` reads."""
    return "".join(f"{digest}  {path}\n" for path, digest in hash_by_path.items()).encode()


def parse_checksums(data: bytes) -> dict[str, str]:
    """Parse a checksum file in `sha256sum` format into a mapping from path to hash."""
    lines = (line.split("  ", 1) for line in data.decode().splitlines())
    return {path: digest for digest, path in lines}
