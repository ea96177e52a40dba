"""What a model's classes are called where no data set says."""

from typing import TYPE_CHECKING

from manifests.imaging.images import IGNORE

if TYPE_CHECKING:
    from human_parsers.parser import Parser


def numbered(count: int = IGNORE) -> tuple[str, ...]:
    """By default, as many as a mask can hold."""
    return ("Background", *(f"Class {index}" for index in range(1, count)))


def class_names_of(parser: "Parser", count: int | None) -> tuple[str, ...]:
    """Those of its masks' ids. `count` is the network's own, if that is known."""
    names = parser.model.class_names
    class_map = parser.preprocessing.class_map
    if isinstance(class_map, tuple):
        return numbered(max(2, 1 + max(class_map)))
    if not names or len(set(names)) < len(names):
        names = numbered(min(count or IGNORE, IGNORE))
    table = class_map or {}
    return tuple(dict.fromkeys([*(table.get(name, name) for name in names), *table.values()]))
