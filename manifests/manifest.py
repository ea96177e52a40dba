"""The manifest: which benchmark a folder holds, and the digests that prove it."""

import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Final, Literal, Self

from pydantic import Field, model_validator

from manifests.conditions import CLEAN, EXTRAS, Condition, conditions_among, extras_among
from manifests.imaging.images import MAX_SIDE
from manifests.sources.datasets import Dataset
from manifests.sources.id_lists import is_plain_id
from manifests.sources.splits import SplitKind
from manifests.support.errors import InputError
from manifests.support.formats import Format
from manifests.support.hashes import pairs_digest
from manifests.support.records import Record, Text, read_text, validated

FORMAT = Format(4)
MANIFEST_NAME = "manifest.json"
MAX_MANIFEST_BYTES = 256 << 20
WORK_FOLDER = ".work"
LABELS = "labels"
ADOPTED: Final = "adopted"
ID_PART_LENGTH = 12
SMALLEST_MAX_SIDE = 32
NO_LABELS = pairs_digest([(LABELS, "none")])  # their part of the id

ON_DEMAND: Final = "on-demand"

Container = Literal["folders", "hdf5", "on-demand"]
Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Suffix = Annotated[str, Field(pattern=r"^\.[A-Za-z]+$")]


class Settings(Record):
    """The choices of a build that decide its bytes."""

    engine: Literal["fast", "imagecorruptions"] = "fast"
    pixel_version: int = 1
    seed: Annotated[int, Field(ge=0, strict=True)] = 0
    encoding: Literal["jpeg", "png"] = "jpeg"
    jpeg_quality: Annotated[int, Field(ge=1, le=100)] | None = 95
    max_side: Annotated[int, Field(ge=SMALLEST_MAX_SIDE, le=MAX_SIDE, strict=True)] | None = None

    @property
    def digest(self) -> str:
        # Listed by name, so that a field added in a later release cannot change an old id.
        names = ["engine", "pixel_version", "seed", "encoding"]
        names += ["jpeg_quality"] if self.encoding == "jpeg" else []
        names += ["max_side"] if self.max_side else []
        return pairs_digest((name, getattr(self, name)) for name in names)

    @property
    def encoding_text(self) -> str:
        text = "PNG" if self.encoding == "png" else f"JPEG quality {self.jpeg_quality}, 4:2:0"
        return f"at most {self.max_side:,} px, {text}" if self.max_side else text


class Identity(Record):
    """The three hashes that make a benchmark's id."""

    images: Hash | Literal["adopted"]
    labels: Hash
    settings: Hash | Literal["adopted"]

    @property
    def id(self) -> str:
        if self.images == ADOPTED:
            return f"{ADOPTED}-{self.labels[:ID_PART_LENGTH]}"
        return "-".join(part[:ID_PART_LENGTH] for part in (self.images, self.labels, self.settings))


def labels_identity(classes: int, labels_digest: str) -> str:
    return pairs_digest([("classes", classes), (LABELS, labels_digest)])


def identity_of_labels(dataset: Dataset, digest: str) -> str:
    return labels_identity(len(dataset.classes), digest) if dataset.has_labels else NO_LABELS


def base_collection(dataset: Dataset) -> str:
    """The one that every benchmark of this dataset stores."""
    return LABELS if dataset.has_labels else CLEAN.name


def with_labels(dataset: Dataset, conditions: Iterable[str]) -> list[str]:
    """The collections that a benchmark of these stored conditions has."""
    return [LABELS, *conditions] if dataset.has_labels else list(conditions)


def differing_parts(first: str, second: str) -> str:
    """Such as `images and settings`, for the ids of two builds."""
    parts = zip(("images", "labels", "settings"), first.split("-"), second.split("-"), strict=True)
    names = [name for name, ours, theirs in parts if ours != theirs]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def how_ids_differ(first: str, second: str) -> str:
    """Such as `their images and settings differ`."""
    if first.count("-") != 2 or second.count("-") != 2:
        return "they are different benchmarks"
    return f"their {differing_parts(first, second)} differ"


class Description(Record):
    """What a benchmark is, apart from how it is stored. Results carry a copy."""

    identity: Identity
    dataset: Dataset
    split: SplitKind
    settings: Settings | None  # None for an adopted set
    encoding: str
    reproducible: bool  # whether another machine builds the same bytes
    ids: tuple[str, ...]
    warnings: tuple[Text, ...] = ()  # those of its build that bear on scores

    @model_validator(mode="after")
    def _check_ids(self) -> Self:
        if not self.ids or list(self.ids) != sorted(set(self.ids)):
            raise ValueError("ids must be sorted, different and not empty")
        if not all(map(is_plain_id, self.ids)):
            raise ValueError("ids must be plain file names")
        return self

    @property
    def id(self) -> str:
        return self.identity.id


class Collection(Record):
    """One file for each id: the labels, or the images of one condition."""

    digest: Hash  # of each id with its content hash
    checksums: Hash  # of the collection's file in checksums/
    bytes: int
    suffix: Suffix
    other_suffixes: dict[str, Suffix] = Field(default_factory=dict)

    def file_name(self, image_id: str) -> str:
        return image_id + self.other_suffixes.get(image_id, self.suffix)


class UserCorruption(Record):
    """A corruption that a user's function made. Only its maker can vouch for its pixels."""

    file_sha256: Hash
    reproducible: Literal[False] = False


class Manifest(Record):
    description: Description
    container: Container
    collections: dict[str, Collection]  # those that are stored
    # The conditions that are made when they are read, with their digests where those are known.
    on_demand: dict[str, Hash | None] = {}
    user_corruptions: dict[str, UserCorruption] = {}

    @model_validator(mode="after")
    def _check_collections(self) -> Self:
        dataset = self.description.dataset
        base = base_collection(dataset)
        known = {base, *map(str, self.conditions)}
        if base not in self.collections or {*self.collections, *self.on_demand} - known:
            raise ValueError("collections must be the labels and known conditions")
        if set(extras_among(known)) - {*EXTRAS, *self.user_corruptions}:
            raise ValueError("an extra corruption is neither ours nor a user's")
        if self.on_demand and not (
            self.description.reproducible and CLEAN.name in self.collections
        ):
            raise ValueError("only a reproducible build with clean images can be on demand")
        if identity_of_labels(dataset, self.digests[base]) != self.description.identity.labels:
            raise ValueError("the labels or the class count do not match the id")
        settings = self.description.settings
        if settings and settings.digest != self.description.identity.settings:
            raise ValueError("the settings do not match the id")
        return self

    @property
    def conditions(self) -> list[Condition]:
        return conditions_among([*self.collections, *self.on_demand])

    @property
    def digests(self) -> dict[str, str]:
        stored = {name: collection.digest for name, collection in self.collections.items()}
        return stored | {name: digest for name, digest in self.on_demand.items() if digest}

    @property
    def digest(self) -> str:
        return pairs_digest(self.digests.items())

    def to_json(self) -> str:
        body = self.model_dump(mode="json")
        order = [LABELS, *(condition.name for condition in self.conditions)]
        body["collections"] = {n: body["collections"][n] for n in order if n in self.collections}
        head = {"format_version": FORMAT.version, "id": self.description.id, "digest": self.digest}
        return json.dumps(head | body, indent=1, ensure_ascii=False) + "\n"


def read_manifest(path: Path) -> Manifest:
    """The manifest in a benchmark's folder, or in the given file."""
    file = path / MANIFEST_NAME if path.is_dir() else path
    if not file.is_file():
        if (path / WORK_FOLDER).is_dir():
            raise InputError(f"{path} is not finished. Run the command that began it again.")
        raise InputError(
            f"{path} is not a benchmark: it has no {MANIFEST_NAME}. Make one with "
            "`benchmark-builder build`, or `adopt` for a set built elsewhere. For photographs with "
            f"no labels: benchmark-builder build photos --source {path} --out Photos-C"
        )
    damaged = f"{file} is damaged"
    hint = "Restore it, or build the benchmark again in a new folder."
    if zipfile.is_zipfile(file) or file.name.endswith((".tar", ".tar.gz", ".tgz")):
        raise InputError(f"{file} is an archive, and a benchmark is a folder. Unpack it first.")
    text = read_text(file, limit=MAX_MANIFEST_BYTES)
    try:
        body = json.loads(text)
        version = body.pop("format_version")
        stated = body.pop("id", ""), body.pop("digest", "")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{damaged}, or is not a manifest. {hint}") from error
    manifest = validated(Manifest, FORMAT.migrated(body, version, file), f"{damaged}. Its content")
    if stated != (manifest.description.id, manifest.digest):
        raise InputError(f"{damaged}: its id or digest does not match its content. {hint}")
    return manifest
