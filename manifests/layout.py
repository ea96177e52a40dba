"""Where each file of a benchmark lies, relative to its folder. The folders are the paper's own."""

from collections.abc import Collection

from manifests.conditions import CLEAN, GROUP_OF
from manifests.manifest import LABELS

ID_LIST = "val_id.txt"
LABEL_FOLDER = "val_segmentations"
CLEAN_FOLDER = "val_images"
EXTRAS_FOLDER = "extras"
GROUP_LINKS = (ID_LIST, LABEL_FOLDER)  # the paper's scripts take each group as a dataset


def folder_of(collection: str) -> str:
    if collection == LABELS:
        return LABEL_FOLDER
    if collection == CLEAN.name:
        return CLEAN_FOLDER
    corruption = collection.rpartition("_")[0]
    group = f"{GROUP_OF[corruption]}s" if corruption in GROUP_OF else EXTRAS_FOLDER
    return f"{group}/{corruption}/{collection}"


def linked_groups(collections: Collection[str]) -> list[str]:
    """The groups' folders that get the `GROUP_LINKS`. With no labels, none does."""
    folders = (folder_of(name).split("/") for name in collections if LABELS in collections)
    return sorted({parts[0] for parts in folders if len(parts) > 1})


def hdf5_file(collection: str) -> str:
    return f"{collection}.h5"


def checksum_file(collection: str) -> str:
    return f"checksums/{collection}.sha256"


def format_checksums(hash_by_path: dict[str, str]) -> bytes:
    """The form that `sha256sum -c` reads."""
    return "".join(f"{digest}  {path}\n" for path, digest in hash_by_path.items()).encode()


def parse_checksums(data: bytes) -> dict[str, str]:
    lines = (line.split("  ", 1) for line in data.decode().splitlines())
    return {path: digest for digest, path in lines}
