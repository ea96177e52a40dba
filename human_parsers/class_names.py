"""Helpers that name a model's classes, rename them, and match differently spelt names."""

from collections.abc import Mapping, Sequence

from manifests.imaging.images import IGNORE
from manifests.sources.datasets import plain_name
from manifests.support.errors import InputError

SYNONYMS = {
    "televisionreceiver": "television",  # ADE20K's class lists use both names
    "bg": "background",
}


def numbered(count: int = IGNORE) -> tuple[str, ...]:
    """Return `count` placeholder class names: "Background", "Class 1", "Class 2" and so on.

    The default count is the most classes that a mask can hold.
    """
    return ("Background", *(f"Class {index}" for index in range(1, count)))


def class_names_of(
    names: Sequence[str] | None,
    class_map: tuple[int, ...] | Mapping[str, str] | None,
    count: int | None,
) -> tuple[str, ...]:
    """Return the names of a model's classes, after `class_map`, when no dataset supplies them.

    Missing or duplicate `names` are replaced by numbered placeholders. `count` is the number of
    classes that the network predicts, if known.
    """
    if isinstance(class_map, tuple):
        return numbered(max(2, 1 + max(class_map)))
    if not names or len(set(names)) < len(names):
        names = numbered(min(count or IGNORE, IGNORE))
    return tuple(dict.fromkeys(renamed(names, class_map or {})))


def background_first(names: Sequence[str]) -> list[str]:
    """Return the class names with the background moved to the front, and the rest in order."""
    return sorted(names, key=lambda name: _plain(name) != "background")


def renamed(names: Sequence[str], table: Mapping[str, str]) -> list[str]:
    """Return the class names after renaming by `table`, whose keys are old names or class ids."""
    new = list(names)
    for source, target in table.items():
        index = index_of(source, names)
        index = int(source) if index is None and source.isdecimal() else index
        if index is None or index >= len(names):
            raise InputError(
                f"class_map names {source!r}, which is not a class of the model. The model has: "
                f"{', '.join(names)}."
            )
        new[index] = target
    return new


def index_of(name: str, names: Sequence[str]) -> int | None:
    """Return the index of a class name in `names`, or None if it is absent or ambiguous.

    An exact match wins. Otherwise case, separators and known synonyms are ignored.
    """
    if name in names:
        return names.index(name)
    alike = [index for index, other in enumerate(names) if _plain(other) == _plain(name)]
    return alike[0] if len(alike) == 1 else None


def _plain(name: str) -> str:
    """Normalise a class name: drop case, separators and ADE20K's synonyms after a comma."""
    plain = plain_name(name.partition(",")[0])
    return SYNONYMS.get(plain, plain)
