"""The manifest, which identifies the benchmark in a folder and records digests of its files.

A collection is a set of files with one file for each image id: either the labels, or the images of
one condition.
"""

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
NO_LABELS = pairs_digest([(LABELS, "none")])  # the labels' part of an unlabelled benchmark's id

ON_DEMAND: Final = "on-demand"

Container = Literal["folders", "hdf5", "on-demand"]
Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Suffix = Annotated[str, Field(pattern=r"^\.[A-Za-z]+$")]


class Settings(Record):
    """The build options that determine the bytes of a benchmark's images."""

    engine: Literal["fast", "imagecorruptions"] = "fast"
    pixel_version: int = 1
    seed: Annotated[int, Field(ge=0, strict=True)] = 0
    encoding: Literal["jpeg", "png"] = "jpeg"
    jpeg_quality: Annotated[int, Field(ge=1, le=100)] | None = 95
    max_side: Annotated[int, Field(ge=SMALLEST_MAX_SIDE, le=MAX_SIDE, strict=True)] | None = None

    @property
    def digest(self) -> str:
        """The hash of the build settings, which forms the third part of the benchmark's id."""
        # Listed by name, so that a field added in a later release cannot change an old id.
        names = ["engine", "pixel_version", "seed", "encoding"]
        names += ["jpeg_quality"] if self.encoding == "jpeg" else []
        names += ["max_side"] if self.max_side else []
        return pairs_digest((name, getattr(self, name)) for name in names)

    @property
    def encoding_text(self) -> str:
        """The image encoding and any size limit in words, such as `JPEG quality 95, 4:2:0`."""
        text = "PNG" if self.encoding == "png" else f"JPEG quality {self.jpeg_quality}, 4:2:0"
        return f"at most {self.max_side:,} px, {text}" if self.max_side else text


class Identity(Record):
    """The hashes of the source images, the labels and the settings, which form a benchmark's id.

    An adopted benchmark was built elsewhere, so it has `"adopted"` for its images and settings.
    """

    images: Hash | Literal["adopted"]
    labels: Hash
    settings: Hash | Literal["adopted"]

    @property
    def id(self) -> str:
        """The benchmark's id: the first 12 characters of each hash, joined by hyphens.

        The id of an adopted benchmark is `adopted-` followed by the start of the labels' hash.
        """
        if self.images == ADOPTED:
            return f"{ADOPTED}-{self.labels[:ID_PART_LENGTH]}"
        return "-".join(part[:ID_PART_LENGTH] for part in (self.images, self.labels, self.settings))


def labels_identity(classes: int, labels_digest: str) -> str:
    """Return the labels' part of a benchmark id: a hash of the class count and the label digest."""
    return pairs_digest([("classes", classes), (LABELS, labels_digest)])


def identity_of_labels(dataset: Dataset, digest: str) -> str:
    """Return the labels' part of a benchmark id, or a fixed hash for an unlabelled dataset."""
    return labels_identity(len(dataset.classes), digest) if dataset.has_labels else NO_LABELS


def base_collection(dataset: Dataset) -> str:
    """Return the name of the files that every benchmark of this dataset must store.

    The name is `labels`, or `clean` for a dataset without labels.
    """
    return LABELS if dataset.has_labels else CLEAN.name


def with_labels(dataset: Dataset, conditions: Iterable[str]) -> list[str]:
    """Return the condition names as a list, preceded by `labels` if the dataset has labels."""
    return [LABELS, *conditions] if dataset.has_labels else list(conditions)


def differing_parts(first: str, second: str) -> str:
    """Name the parts in which two benchmark ids differ, for example `images and settings`.

    Both ids must have three parts. The text is empty if the ids are equal.
    """
    parts = zip(("images", "labels", "settings"), first.split("-"), second.split("-"), strict=True)
    names = [name for name, ours, theirs in parts if ours != theirs]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def how_ids_differ(first: str, second: str) -> str:
    """Return a clause that says how two benchmark ids differ, such as `their labels differ`."""
    if first.count("-") != 2 or second.count("-") != 2:
        return "they are different benchmarks"
    return f"their {differing_parts(first, second)} differ"


class Description(Record):
    """What a benchmark contains and how it was built, independent of its storage container.

    Every result stores a copy of its benchmark's description.
    """

    identity: Identity
    dataset: Dataset
    split: SplitKind
    settings: Settings | None  # None for an adopted benchmark
    encoding: str
    reproducible: bool  # whether another machine builds the same bytes
    ids: tuple[str, ...]
    warnings: tuple[Text, ...] = ()  # warnings from the build that may affect scores

    @model_validator(mode="after")
    def _check_ids(self) -> Self:
        if not self.ids or list(self.ids) != sorted(set(self.ids)):
            raise ValueError("ids must be sorted, unique and not empty")
        if not all(map(is_plain_id, self.ids)):
            raise ValueError("ids must be plain file names")
        return self

    @property
    def id(self) -> str:
        """The benchmark's id, made from hashes of its source images, labels and settings."""
        return self.identity.id


class Collection(Record):
    """The manifest's record of the labels, or of one condition's images: one file per image id."""

    digest: Hash  # the hash of all (image id, content hash) pairs
    checksums: Hash  # the hash of the collection's file in checksums/
    bytes: int
    suffix: Suffix
    other_suffixes: dict[str, Suffix] = Field(default_factory=dict)

    def file_name(self, image_id: str) -> str:
        """Return the name of the file for an image id, including its extension."""
        return image_id + self.other_suffixes.get(image_id, self.suffix)


class UserCorruption(Record):
    """The manifest's record of a corruption that a user's Python function produced.

    It stores the hash of the function's source file. Such a corruption is never marked as
    reproducible, because this package cannot guarantee its pixels.
    """

    file_sha256: Hash
    reproducible: Literal[False] = False


class Manifest(Record):
    """The content of `manifest.json`: a benchmark's description, container and file digests."""

    description: Description
    container: Container
    collections: dict[str, Collection]  # the labels and the conditions that are stored
    # The conditions whose images are generated when read, each with its digest if that is known.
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
            raise ValueError("an extra corruption is neither built in nor in user_corruptions")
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
        """The benchmark's conditions, both stored and on-demand, in the standard order."""
        return conditions_among([*self.collections, *self.on_demand])

    @property
    def digests(self) -> dict[str, str]:
        """The digest of the labels and of each condition, by name.

        An on-demand condition is included only if its digest is known.
        """
        stored = {name: collection.digest for name, collection in self.collections.items()}
        return stored | {name: digest for name, digest in self.on_demand.items() if digest}

    @property
    def digest(self) -> str:
        """A single hash over the known digests of the labels and of all conditions."""
        return pairs_digest(self.digests.items())

    def to_json(self) -> str:
        """Return the text of `manifest.json`, starting with the format version, id and digest."""
        body = self.model_dump(mode="json")
        order = [LABELS, *(condition.name for condition in self.conditions)]
        body["collections"] = {n: body["collections"][n] for n in order if n in self.collections}
        head = {"format_version": FORMAT.version, "id": self.description.id, "digest": self.digest}
        return json.dumps(head | body, indent=1, ensure_ascii=False) + "\n"


def read_manifest(path: Path) -> Manifest:
    """Read and validate a manifest, given a benchmark's folder or the manifest file itself."""
    file = path / MANIFEST_NAME if path.is_dir() else path
    if not file.is_file():
        if (path / WORK_FOLDER).is_dir():
            raise InputError(f"{path} is not finished. To resume, rerun the command that began it.")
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
