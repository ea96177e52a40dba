"""Read text files that list image ids, tolerating the common differences in their format."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from manifests.support.errors import FileError, InputError, Problems
from manifests.support.records import read_text

USUAL_SUFFIXES = (".jpg", ".jpeg", ".png")
IMAGE_SUFFIXES = (*USUAL_SUFFIXES, ".webp", ".tif", ".tiff", ".bmp", ".jfif")
MAX_LIST_BYTES = 64 << 20


def split_image_name(name: str) -> tuple[str, str]:
    """Split a file name into its stem and image extension: `a.JPG` gives `("a", ".JPG")`.

    A name without an image extension is returned unchanged, with an empty extension.
    """
    stem, suffix = os.path.splitext(name)
    return (stem, suffix) if suffix.lower() in IMAGE_SUFFIXES else (name, "")


def composed(name: str) -> str:
    """Return a name in Unicode NFC form, in which file names and ids are compared.

    This is needed because macOS stores an accent separately from its letter.
    """
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def is_plain_id(image_id: str) -> bool:
    """Return whether an image id is safe as a file name and on one line of a checksum file.

    It must be printable, have no slash or backslash, and not be empty, `.` or `..`.
    """
    is_text = all(c.isprintable() or unicodedata.category(c) == "Zs" for c in image_id)
    plain = is_text and not set(image_id) & set("/\\")
    return plain and image_id not in ("", ".", "..")


def read_ids(paths: Sequence[Path]) -> list[str]:
    """Read one or more id lists, and return all their ids sorted by UTF-8 bytes.

    Python's string order gives that order, because UTF-8 preserves the order of code points. Raises
    `InputError` if an id is invalid or repeated, or if there are no ids.
    """
    ids: set[str] = set()
    problems = Problems()
    for path in paths:
        for number, line in enumerate(read_text(path, limit=MAX_LIST_BYTES).split("\n"), 1):
            if not line.strip():
                continue
            image_id = _id_on(line.strip())
            where = f"{path}, line {number}"
            if not is_plain_id(image_id):
                cause = "not a plain id; write one file name on each line, with no folder"
                problems.add(FileError(cause, where, repr(line[:80])))
            elif image_id in ids:
                problems.add(FileError("id listed twice; remove the repeat", where, image_id))
            ids.add(image_id)
    problems.refuse("The id list cannot be used")
    if not ids:
        raise InputError(f"{paths[0]} lists no ids.")
    return sorted(ids)


def _id_on(line: str) -> str:
    """Return the id on a line that has an id, a file name, or an `image label` pair of paths."""
    words = [PurePosixPath(word.replace("\\", "/")) for word in line.split()]
    is_image_and_label = (
        len(words) == 2
        and words[0].stem == words[1].stem
        and all(word.suffix.lower() in IMAGE_SUFFIXES and ".." not in word.parts for word in words)
    )
    return words[0].stem if is_image_and_label else split_image_name(line)[0]
