"""Match a model's classes with a data set's: by name where the model has names."""

import re
from collections.abc import Mapping, Sequence

from manifests.support.errors import InputError, first_few


def _plain(name: str) -> str:
    """Without case and separators, or the synonyms that ADE20K's names end in."""
    return re.sub(r"[\W_]", "", name.partition(",")[0].casefold())


def _index_of(name: str, names: Sequence[str]) -> int | None:
    if name in names:
        return names.index(name)
    alike = [index for index, other in enumerate(names) if _plain(other) == _plain(name)]
    return alike[0] if len(alike) == 1 else None


def are_all_among(names: Sequence[str], classes: Sequence[str]) -> bool:
    return all(_index_of(name, classes) is not None for name in names)


def match_by_name(
    names: Sequence[str], classes: Sequence[str], table: Mapping[str, str]
) -> tuple[int, ...]:
    """The data set's class for each of the model's `names`. `table` renames some of those."""
    renamed = dict(enumerate(names))
    for source, target in table.items():
        index = _index_of(source, names)
        index = int(source) if index is None and source.isdecimal() else index
        if index not in renamed:
            raise InputError(f"class_map names {source!r}; the model has: {', '.join(names)}.")
        if _index_of(target, classes) is None:
            raise InputError(
                f"class_map names {target!r}; the benchmark has: {', '.join(classes)}."
            )
        renamed[index] = target
    found = [_index_of(name, classes) for name in renamed.values()]
    if unknown := [name for name, index in zip(names, found, strict=True) if index is None]:
        raise InputError(
            f"The model's classes are not the benchmark's, which lacks {first_few(unknown)}. In "
            f'--preprocessing, give a class_map such as {{ "{unknown[0]}" = "{classes[-1]}" }}, '
            f"with the benchmark's names: {', '.join(classes)}."
        )
    return tuple(index for index in found if index is not None)
