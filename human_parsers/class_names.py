"""What a model's classes are called, and which name means which."""

from collections.abc import Mapping, Sequence

from manifests.imaging.images import IGNORE
from manifests.sources.datasets import plain_name
from manifests.support.errors import InputError

SYNONYMS = {
    "televisionreceiver": "television",  # ADE20K's own lists have both
    "bg": "background",
}


def numbered(count: int = IGNORE) -> tuple[str, ...]:
    """By default, as many as a mask can hold."""
    return ("Background", *(f"Class {index}" for index in range(1, count)))


def class_names_of(
    names: Sequence[str] | None,
    class_map: tuple[int, ...] | Mapping[str, str] | None,
    count: int | None,
) -> tuple[str, ...]:
    """A model's classes where no dataset says. `count` is the network's own, if that is known."""
    if isinstance(class_map, tuple):
        return numbered(max(2, 1 + max(class_map)))
    if not names or len(set(names)) < len(names):
        names = numbered(min(count or IGNORE, IGNORE))
    return tuple(dict.fromkeys(renamed(names, class_map or {})))


def background_first(names: Sequence[str]) -> list[str]:
    return sorted(names, key=lambda name: _plain(name) != "background")


def renamed(names: Sequence[str], table: Mapping[str, str]) -> list[str]:
    """The table gives some of them, by name or by number, a new name."""
    new = list(names)
    for source, target in table.items():
        index = index_of(source, names)
        index = int(source) if index is None and source.isdecimal() else index
        if index is None or index >= len(names):
            raise InputError(f"class_map names {source!r}; the model has: {', '.join(names)}.")
        new[index] = target
    return new


def index_of(name: str, names: Sequence[str]) -> int | None:
    if name in names:
        return names.index(name)
    alike = [index for index, other in enumerate(names) if _plain(other) == _plain(name)]
    return alike[0] if len(alike) == 1 else None


def _plain(name: str) -> str:
    """Without case and separators, or the synonyms that ADE20K's names end in."""
    plain = plain_name(name.partition(",")[0])
    return SYNONYMS.get(plain, plain)
