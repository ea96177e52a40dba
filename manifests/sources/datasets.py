"""Data set definitions: the classes, and where a download keeps each split."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from manifests.support.errors import InputError, unknown_choice
from manifests.support.records import Name, Record, read_toml, validated

IGNORE = 255
DEFINITIONS = Path(__file__).parent / "definitions"

Candidates = Annotated[
    tuple[str, ...], BeforeValidator(lambda paths: [paths] if isinstance(paths, str) else paths)
]


class StandardIds(Record):
    """The published id list of a split, by its length and digest."""

    count: int
    digest: str
    note: str = ""


class Layout(Record):
    """Where a split may lie. Each key lists paths under the source, and the first found is used."""

    images: Annotated[Candidates, Field(min_length=1)]
    labels: Annotated[Candidates, Field(min_length=1)]
    # An entry `a.txt + b.txt` joins two lists. With no entry, every image belongs to the split.
    ids: Candidates = ()
    # Where no list is found: skip this many images in byte order, then take `unlisted_count`.
    unlisted_start: int | None = Field(default=None, ge=0)
    unlisted_count: int | None = Field(default=None, ge=1)
    standard: StandardIds | None = None
    # A list of this length is probably another split of the same data set.
    doubtful_count: int | None = None


class Dataset(Record):
    """One data set. Class ids are positions in `classes`; 255 is ignored."""

    format_version: Literal[1] = 1
    name: Name
    title: Name | None = None
    classes: Annotated[tuple[Name, ...], Field(min_length=2, max_length=IGNORE)]
    left_right: tuple[tuple[str, str], ...] = ()
    roots: Candidates = (".",)
    benchmark: Layout
    train: Layout | None = None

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
        return f"{self.title or self.name}-C"

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The class ids of each left/right pair."""
        return [(self.classes.index(a), self.classes.index(b)) for a, b in self.left_right]

    @property
    def mirrored_classes(self) -> list[int]:
        """For each class id, the id that it has in a mirrored image."""
        partner = dict(self.pairs) | {right: left for left, right in self.pairs}
        return [partner.get(index, index) for index in range(len(self.classes))]


def builtin_datasets() -> list[str]:
    return sorted(path.stem for path in DEFINITIONS.glob("*.toml"))


def load_dataset(dataset: str | Path) -> Dataset:
    """A built-in data set by name, or a user's by the path of its TOML file."""
    path = DEFINITIONS / f"{dataset}.toml" if str(dataset) in builtin_datasets() else Path(dataset)
    if path.is_file():
        return validated(Dataset, read_toml(path), path)
    if path.suffix.lower() == ".toml":
        raise InputError(f"The data set definition {path} does not exist.")
    raise unknown_choice("data set", str(dataset), [*builtin_datasets(), "the path of a TOML file"])
