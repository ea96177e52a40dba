"""Find a split's ids, images and labels in a download."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from manifests.sources.datasets import Dataset, Layout
from manifests.sources.id_lists import is_plain_id, read_ids, split_image_name
from manifests.support.errors import FileFault, InputError, Problems, warn
from manifests.support.hashes import ids_digest

SplitKind = Literal["standard", "custom"]


class Sample(NamedTuple):
    id: str
    image: Path
    label: Path


class ImageFolder:
    """A folder's image files by id, whatever their extension and its letter case."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._names: dict[str, list[str]] = {}
        for name in sorted(os.listdir(path)):
            image_id, suffix = split_image_name(name)
            if suffix and not name.startswith("._"):  # macOS keeps metadata under such names
                self._names.setdefault(image_id, []).append(name)

    @property
    def ids(self) -> list[str]:
        return sorted(self._names)

    def __contains__(self, image_id: str) -> bool:
        return image_id in self._names

    def name_of(self, image_id: str) -> str:
        names = self._names.get(image_id, [])
        if not names:
            cause = "listed, but there is no such .jpg, .jpeg or .png file; restore it"
            raise FileFault(cause, self.path / image_id)
        if len(names) > 1:
            raise FileFault("two files for one id; keep one", self.path, " and ".join(names))
        return names[0]


@dataclass(frozen=True)
class Source:
    """A download, seen through one split's layout."""

    dataset: Dataset
    folder: Path
    layout: Layout

    def _places(self, candidates: Sequence[str]) -> list[Path]:
        return [self.folder / root / path for root in self.dataset.roots for path in candidates]

    def _not_found(self, what: str, candidates: Sequence[str], way_out: str = "") -> InputError:
        places = "".join(f"\n  {place}" for place in self._places(candidates))
        return InputError(
            f"Found no {what} of {self.dataset.name} in {self.folder}. Looked for:{places}\n"
            f"Point --source at the folder that holds one of these{way_out}."
        )

    def find_folder(self, what: Literal["images", "labels"], image_id: str = "") -> ImageFolder:
        """The first candidate folder that holds `image_id`, or else the first that exists."""
        candidates = getattr(self.layout, what)
        folders = [ImageFolder(path) for path in self._places(candidates) if path.is_dir()]
        if not folders:
            raise self._not_found(what, candidates)
        return next((folder for folder in folders if image_id in folder), folders[0])

    def listed_ids(self) -> list[str] | None:
        for root in self.dataset.roots:
            for entry in self.layout.ids:
                paths = [self.folder / root / part for part in entry.split(" + ")]
                if all(path.is_file() for path in paths):
                    ids = read_ids(paths)
                    if len(ids) == self.layout.doubtful_count:
                        warn(
                            f"{paths[0]} has {len(ids)} ids, like the validation split. "
                            "The benchmark is built on the test split: pass that list with --ids."
                        )
                    return ids
        return None

    def ids(self) -> list[str]:
        if (listed := self.listed_ids()) is not None:
            return listed
        if self.layout.ids and self.layout.unlisted_start is None:
            is_training = self.layout is self.dataset.train
            way_out = (
                "name another data set with --set dataset=…"
                if is_training
                else "give a list with --ids"
            )
            raise self._not_found("id list", self.layout.ids, f", or {way_out}")
        images = self.find_folder("images")
        ids = images.ids[self.layout.unlisted_start :][: self.layout.unlisted_count]
        if not ids:
            raise InputError(f"{images.path} holds no .jpg, .jpeg or .png image of this split.")
        if odd := [image_id for image_id in ids if not is_plain_id(image_id)]:
            raise InputError(f"{odd[0]!r} in {images.path} cannot serve as an id. Rename it.")
        return ids


def find_samples(
    dataset: Dataset,
    folder: Path,
    *,
    training: bool = False,
    ids: Path | None = None,
    limit: int | None = None,
    problems: Problems | None = None,
) -> list[Sample]:
    """The benchmark's or the training split's files, in the ids' byte order.

    Missing files are refused, or added to `problems` for a caller who has more to check.
    """
    layout = dataset.train if training else dataset.benchmark
    if layout is None:
        raise InputError(f"The definition of {dataset.name} has no [train] table. Add one.")
    if not folder.is_dir():
        raise InputError(f"The source {folder} is not a folder. Unpack the download first.")
    if limit is not None and limit < 1:
        raise InputError(f"limit must be 1 or more, not {limit}.")
    source = Source(dataset, folder, layout)
    chosen = read_ids([ids]) if ids else source.ids()
    if training and not ids and source.listed_ids() is None:  # the rest, but never a listed test id
        tested = set(Source(dataset, folder, dataset.benchmark).listed_ids() or ())
        if not (chosen := [image_id for image_id in chosen if image_id not in tested]):
            raise InputError(f"{folder} has no image outside the benchmark's split to train on.")
    chosen = chosen[:limit]
    images, labels = (
        source.find_folder("images", chosen[0]),
        source.find_folder("labels", chosen[0]),
    )

    samples, faults = [], Problems() if problems is None else problems
    for image_id in chosen:
        try:
            image, label = images.name_of(image_id), labels.name_of(image_id)
            samples.append(Sample(image_id, images.path / image, labels.path / label))
        except FileFault as fault:
            faults.add(fault)
    if problems is None:
        faults.refuse(f"{folder} is not complete")
    return samples


def split_kind(layout: Layout, ids: Sequence[str]) -> SplitKind:
    is_standard = layout.standard is not None and layout.standard.digest == ids_digest(ids)
    return "standard" if is_standard else "custom"
