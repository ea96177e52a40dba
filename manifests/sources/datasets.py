"""Dataset definitions, which list a dataset's classes and where its download keeps each split."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from manifests.imaging.images import IGNORE
from manifests.support.console import note
from manifests.support.errors import InputError, unknown_choice, warn
from manifests.support.formats import Format, VersionedRecord
from manifests.support.records import Name, Record, Text, merged, read_toml, validated

# The two keywords that a label_map may use.
IGNORED = "ignore"
DEFAULT = "default"

ID_MARK = "{id}"
DEFINITIONS = Path(__file__).parent / "definitions"

Candidates = Annotated[
    tuple[str, ...], BeforeValidator(lambda paths: [paths] if isinstance(paths, str) else paths)
]


class StandardIds(Record):
    """The length and digest of a split's published id list, which identify the standard split."""

    count: int
    digest: str
    note: str = ""


class Layout(Record):
    """The possible locations of one split's images, labels and id list in a download.

    Each of these keys lists candidate paths under the source folder, in order of preference. A path
    of images or labels is either a folder, or a file name pattern with `{id}` and `*`.
    """

    images: Annotated[Candidates, Field(min_length=1)]
    labels: Candidates  # empty only for unlabelled photographs
    # An entry `a.txt + b.txt` joins two lists. With no entry, every image belongs to the split.
    ids: Candidates = ()
    # If no id list is found, skip this many of the sorted images, then take `unlisted_count`.
    unlisted_start: int | None = Field(default=None, ge=0)
    unlisted_count: int | None = Field(default=None, ge=1)
    standard: StandardIds | None = None
    # An id list of this length is probably another split of the dataset, and causes a warning.
    doubtful_count: int | None = None

    @model_validator(mode="after")
    def _check_patterns(self) -> Self:
        for path in (*self.images, *self.labels):
            folders, _, name = path.rpartition("/")
            if (
                ID_MARK in folders
                or name.count(ID_MARK) > 1
                or ("*" in name and ID_MARK not in name)
            ):
                raise ValueError(f"the pattern {path} needs {ID_MARK} once, in its file name")
        return self


class Dataset(VersionedRecord):
    """The definition of one dataset: its classes, its label mapping and the layout of its splits.

    A class id is a position in `classes`. Pixels with the label 255 are ignored.
    """

    FORMAT = Format(2)

    name: Name
    title: Name | None = None
    classes: Annotated[tuple[Name, ...], Field(min_length=2, max_length=IGNORE)]
    left_right: tuple[tuple[str, str], ...] = ()
    roots: Candidates = (".",)
    benchmark: Layout
    train: Layout | None = None
    background: StrictBool = True  # whether class 0 is the background
    # Maps a pixel value in the label files, or `default`, to a class name or `ignore`.
    label_map: dict[str, str] | None = None
    note: Text = ""  # printed under the dataset's tables of results
    # If `label_map` merges the classes of another definition, these are the original classes
    # (indexed by their value in the label files) and their left/right pairs.
    stored_classes: tuple[Name, ...] = ()
    stored_left_right: tuple[tuple[str, str], ...] = ()

    @model_validator(mode="after")
    def _check_label_map(self) -> Self:
        for value, name in (self.label_map or {}).items():
            if value not in (DEFAULT, *map(str, range(256))):
                raise ValueError(f"label_map: {value!r} is not a value from 0 to 255, or `default`")
            if name not in (*self.classes, IGNORED):
                raise ValueError(f"label_map names {name!r}, which is not in classes, or `ignore`")
        return self

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("classes must have different names")
        paired = [name for pair in self.left_right for name in pair]
        if unknown := [name for name in paired if name not in self.classes]:
            raise ValueError(f"left_right names {unknown[0]!r}, which is not in classes")
        if len(set(paired)) < len(paired):
            raise ValueError("left_right names a class twice")
        return self

    @property
    def benchmark_title(self) -> str:
        """The display name of this dataset's corruption benchmark, such as `LIP-C`."""
        return f"{self.title or self.name}-C"

    @property
    def has_labels(self) -> bool:
        """Whether the dataset has ground-truth labels. Only the dataset `photos` has none."""
        return bool(self.benchmark.labels)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The class ids of each left/right pair."""
        return [(self.classes.index(a), self.classes.index(b)) for a, b in self.left_right]

    @property
    def mirrored_classes(self) -> list[int]:
        """For each class id, the id that it has in a mirrored image."""
        return mirrored(self.classes, self.left_right)

    @property
    def class_of_stored(self) -> dict[int, int]:
        """A mapping from each valid pixel value in a label file to its class id, or 255 (ignore).

        If `label_map` has no `default`, an unlisted value maps to the class with the same id. The
        exception is when a listed value already maps to that class. The unlisted value was then
        probably forgotten, so it is left out and counts as invalid.
        """
        ids = {IGNORED: IGNORE} | {name: index for index, name in enumerate(self.classes)}
        listed = {value: ids[name] for value, name in (self.label_map or {}).items()}
        if DEFAULT in listed:
            rest = dict.fromkeys(range(IGNORE), listed.pop(DEFAULT))
        else:
            rest = {i: i for i in range(len(self.classes)) if i not in listed.values()}
        return rest | {IGNORE: IGNORE} | {int(value): index for value, index in listed.items()}

    @property
    def class_of_predicted(self) -> dict[int, int]:
        """A mapping from a parser's predictions, given as label-file values, to class ids.

        It equals `class_of_stored`, with one exception for a dataset that merges the classes of
        another and has a background: an original class that is ignored in labels counts as
        background when it is predicted.
        """
        table = self.class_of_stored
        merged = range(len(self.stored_classes) if self.background else 0)
        return table | {value: 0 for value in merged if table.get(value) == IGNORE}


def mirrored(classes: Sequence[str], left_right: Sequence[tuple[str, str]]) -> list[int]:
    """Return, for each class id, the id after a horizontal flip, which swaps left/right pairs."""
    partner = dict(left_right) | {right: left for left, right in left_right}
    return [classes.index(partner.get(name, name)) for name in classes]


def builtin_datasets() -> list[str]:
    """Return the sorted names of the built-in dataset definitions."""
    return sorted(path.stem for path in DEFINITIONS.glob("*.toml"))


def is_builtin(dataset: Dataset) -> bool:
    """Return whether a definition describes a built-in public dataset.

    The name, the classes and the label mapping must match the built-in definition, and the image
    paths must be among its paths. Any other dataset is the user's own, and may be private.
    """
    if dataset.name not in builtin_datasets():
        return False
    ours = load_dataset(dataset.name)
    keys = ("classes", "left_right", "label_map", "background")
    has_our_labels = all(getattr(ours, key) == getattr(dataset, key) for key in keys)
    return has_our_labels and set(dataset.benchmark.images) <= set(ours.benchmark.images)


def load_dataset(dataset: str | Path) -> Dataset:
    """Load a dataset definition, given a built-in name or the path of a TOML file."""
    found = _load(str(dataset), Path(), ())
    if not all(layout.labels for layout in (found.benchmark, found.train) if layout):
        raise InputError(
            f"The definition {dataset} has a split with no `labels` path. Add the path or, for "
            "unlabelled images, build the dataset `photos`."
        )
    return found


def _load(name: str, folder: Path, children: tuple[Path, ...]) -> Dataset:
    """Load a definition, resolving `extends` recursively. `children` is used to detect cycles."""
    path = DEFINITIONS / f"{name}.toml" if name in builtin_datasets() else folder / name
    if not path.is_file():
        if path.suffix.lower() == ".toml":
            raise InputError(f"The dataset definition {path} does not exist.")
        raise unknown_choice("dataset", name, [*builtin_datasets(), "the path of a TOML file"])
    if path.resolve() in children:
        raise InputError(f"The dataset definition {path} extends itself.")
    table = Dataset.FORMAT.upgraded(read_toml(path), path)
    if "extends" not in table:
        return validated(Dataset, table, path)
    parent = _load(str(table.pop("extends")), path.parent, (*children, path.resolve()))
    whole = merged(_inherited(parent, table), {"name": path.stem} | table)
    dataset = validated(Dataset, whole, path)
    if "left_right" not in table:
        _check_lost_pairs(parent, dataset, path, is_merged="label_map" in table)
    return dataset


def _inherited(parent: Dataset, child: dict[str, Any]) -> dict[str, Any]:
    """Return the keys that a definition inherits from `parent`, adapted to its own keys `child`."""
    table = parent.model_dump(exclude={"name", "title"})
    if isinstance(classes := child.get("classes"), list):
        names = {plain_name(str(name)): name for name in classes}
        pairs = ([names.get(plain_name(name)) for name in pair] for pair in parent.left_right)
        table["left_right"] = [pair for pair in pairs if all(pair)]
        if parent.label_map:
            stored = parent.label_map.items()
            table["label_map"] = {v: names.get(plain_name(name), name) for v, name in stored}
    for split in ("benchmark", "train"):
        has_own_images = isinstance(child.get(split), dict) and "images" in child[split]
        if not has_own_images or not table[split]:
            continue
        if (lists := table[split]["ids"]) and "ids" not in child[split]:
            note(
                f"[{split}] has its own images, but still takes its ids from {parent.name}'s list, "
                f"such as {lists[0]}, if the source has one. `ids = []` takes every image."
            )
        if table[split]["unlisted_start"] is not None:
            # The parent's rule for selecting the split applies only to the parent's own images.
            table[split] |= {"unlisted_start": 0, "unlisted_count": None}
    if "label_map" in child:
        table.pop("label_map", None)
        if parent.label_map is None:
            table |= {"stored_classes": parent.classes, "stored_left_right": parent.left_right}
    return table


def _check_lost_pairs(parent: Dataset, child: Dataset, path: Path, *, is_merged: bool) -> None:
    """Raise or warn if a definition drops a left/right pair of the definition that it extends.

    The classes may only have been renamed, so a pair must not be dropped silently.
    """
    kept = [{*map(plain_name, pair)} for pair in child.left_right]
    lost = [pair for pair in parent.left_right if {*map(plain_name, pair)} not in kept]
    if is_merged:
        lost = [pair for pair in lost if _stays_apart_unpaired(pair, parent, child)]
    if not lost:
        return
    message = (
        f"{path} changes the classes of {parent.name}, so the left/right pair "
        f"{' and '.join(lost[0])} is lost. Give left_right with the new class names, or set "
        "left_right = [] if there are no pairs."
    )
    if is_merged or len(child.classes) == len(parent.classes):
        raise InputError(message)
    warn(message)


def _stays_apart_unpaired(pair: Sequence[str], parent: Dataset, child: Dataset) -> bool:
    """Return whether the child keeps the two sides of a parent's pair distinct but unpaired."""
    ids = [parent.classes.index(name) for name in pair]
    values = [value for value, index in parent.class_of_stored.items() if index in ids]
    sides = {child.class_of_stored.get(value, IGNORE) for value in values} - {IGNORE}
    return len(sides) > 1 and sides not in map(set, child.pairs)


def plain_name(name: str) -> str:
    """Return a class name in lower case and without separators, for comparing spellings."""
    return re.sub(r"[\W_]", "", name.casefold())
