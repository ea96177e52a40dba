"""Find the ids, images and labels of a split in a downloaded dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from manifests.sources.datasets import Dataset, Layout
from manifests.sources.folders import LABEL_SUFFIXES, ImageFolder, Pattern
from manifests.sources.id_lists import (
    IMAGE_SUFFIXES,
    USUAL_SUFFIXES,
    is_plain_id,
    read_ids,
    split_image_name,
)
from manifests.support.console import note
from manifests.support.errors import (
    FileError,
    InputError,
    Problems,
    advice,
    first_few,
    warn_about_scores,
)
from manifests.support.hashes import ids_digest

SplitKind = Literal["standard", "custom"]
SAME_FILE_FOR_BOTH = (
    "taken as both image and label; give each a pattern in the dataset definition, such as "
    '"{id}.jpg" and "{id}_mask.png"'
)


class Example(NamedTuple):
    """One source image: its id, the path of its image file, and the path of its label file."""

    id: str
    image: Path
    label: Path | None  # None for an unlabelled photograph


@dataclass(frozen=True)
class SourceFolder:
    """The folder of a downloaded dataset, with the layout that says where one split is stored."""

    dataset: Dataset
    folder: Path
    layout: Layout

    def _places(self, candidates: Sequence[str]) -> list[Path]:
        return [self.folder / root / path for root in self.dataset.roots for path in candidates]

    def _not_found(self, what: str, candidates: Sequence[str], hint: str = "") -> InputError:
        if table := next(chain(*map(self.folder.glob, ["*.parquet", "*/*.parquet"])), None):
            return InputError(
                f"{table} is a Hugging Face table, and a source is a folder of files. Save each "
                "row's image and mask under one name in two folders, the masks as PNG, and name "
                "those in a definition (docs/guides/own-dataset.md). The rows have no ids, so that "
                "gives a custom split. The standard split needs the original download."
            )
        places = "".join(f"\n  {place}" for place in self._places(candidates))
        return InputError(
            f"Found no {what} of {self.dataset.name} in {self.folder}. Looked for:{places}\n"
            f"Point --source at the folder that holds one of these{hint}."
        )

    def folders(self, what: Literal["images", "labels"]) -> list[ImageFolder]:
        """Return the candidate image or label folders that exist, in order of preference.

        Raises `InputError` if none exists.
        """
        candidates = getattr(self.layout, what)
        images = [Pattern.parse(path, IMAGE_SUFFIXES) for path in self.layout.images]
        labels = [Pattern.parse(path, LABEL_SUFFIXES) for path in self.layout.labels]
        own, rivals = (images, labels) if what == "images" else (labels, images)
        roots = [self.folder / root for root in self.dataset.roots]
        places = (ImageFolder(root, pattern, rivals) for root in roots for pattern in own)
        if found := [place for place in places if place.folders]:
            return found
        raise self._not_found(what, candidates)

    def find_folder(self, what: Literal["images", "labels"], image_id: str = "") -> ImageFolder:
        """Return the first image or label folder that has `image_id`, or else the first one."""
        return folder_with_id(image_id, self.folders(what))

    def listed_ids(self) -> list[str] | None:
        """Return the ids from the first of the layout's id lists that exists, or None."""
        for root in self.dataset.roots:
            for entry in self.layout.ids:
                paths = [self.folder / root / part for part in entry.split(" + ")]
                if all(path.is_file() for path in paths):
                    ids = read_ids(paths)
                    if len(ids) == self.layout.doubtful_count:
                        warn_about_scores(
                            f"The id list {paths[0].name} has {len(ids)} ids, so it is probably "
                            "the validation split. The published benchmark uses the test split. "
                            "Pass the test split's list to `benchmark-builder build --ids`."
                        )
                    return ids
        return None

    def ids(self) -> list[str]:
        """Return the split's sorted image ids, from its id list or else from the image folder.

        Raises `InputError` if the layout requires an id list and the download has none.
        """
        if (listed := self.listed_ids()) is not None:
            return listed
        if self.layout.ids and self.layout.unlisted_start is None:
            is_training = self.layout is self.dataset.train
            other_dataset = advice(", or name another dataset with --set dataset=…")
            own_list = "" if is_training else advice(", or give a list with --ids")
            raise self._not_found("id list", self.layout.ids, own_list or other_dataset)
        images = self.find_folder("images")
        ids = self._select_without_list(self._every_image(images))
        if not ids:
            raise InputError(f"{images.path} holds no image of this split.")
        if odd := [image_id for image_id in ids if not is_plain_id(image_id)]:
            raise InputError(f"{odd[0]!r} in {images.path} cannot serve as an id. Rename it.")
        return ids

    def _select_without_list(self, ids: list[str]) -> list[str]:
        """Select the split from all image ids, by `unlisted_start` and `unlisted_count`."""
        standard = self.layout.standard
        start = self.layout.unlisted_start
        count = self.layout.unlisted_count
        # The images may be the full download in other folders, so look for the standard split.
        if standard and (start, count) == (0, None):
            for part in (ids[: standard.count], ids[-standard.count :]):
                if ids_digest(part) == standard.digest:
                    note(
                        f"Found {len(ids):,} images. Only the {len(part):,} that form the standard "
                        "split are used."
                    )
                    return part
        chosen = ids[start:][:count]
        if standard and 0 < len(chosen) < len(ids) and ids_digest(chosen) != standard.digest:
            warn_about_scores(
                f"No id list was found, so the definition of {self.dataset.name} takes "
                f"{len(chosen):,} of the {len(ids):,} images by their sorted position. These "
                "images are not the published split."
            )
        return chosen

    def _every_image(self, images: ImageFolder) -> list[str]:
        """Return the ids of all images in the folder, for a split that has no id list.

        Nothing else would reveal an omission, so this raises an error for a labelled file in an
        unsupported format, and for images in a subfolder that would be left out.
        """
        labels = self.folders("labels")
        label_folders = {folder.resolve() for place in labels for folder in place.folders}

        def is_labelled(image_id: str) -> bool:
            return any(image_id in place for place in labels)

        for path in images.others:
            if not path.is_dir():
                if path.stem not in images and is_labelled(path.stem):
                    raise InputError(f"{path} has a label, but cannot be read. Save it as PNG.")
            elif path.name[0] != "." and path.resolve() not in label_folders:
                inside = (split_image_name(file.name) for file in path.rglob("[!.]*"))
                if lost := [stem for stem, suffix in inside if suffix and stem not in images]:
                    raise InputError(
                        f"{path} is a subfolder with images, such as {lost[0]}, that would be left "
                        f'out. To take them, write "{images.path.name}/*/{{id}}" for the images '
                        "and likewise for the labels; otherwise give a list of ids."
                    )
        meant = [images.pattern.suffix] if images.pattern.suffix else USUAL_SUFFIXES
        return [
            image_id
            for image_id in images.ids
            if is_labelled(image_id) or images.file_of(image_id).suffix.lower() in meant
        ]


def folder_with_id(image_id: str, folders: Sequence[ImageFolder]) -> ImageFolder:
    """Return the first folder that has a file for the image id, or else the first folder."""
    return next((folder for folder in folders if image_id in folder), folders[0])


def check_limit(limit: int | None) -> None:
    """Raise `InputError` if a limit on the number of images is given and is less than 1."""
    if limit is not None and limit < 1:
        raise InputError(f"limit must be 1 or more, not {limit}.")


def find_examples(
    dataset: Dataset,
    folder: Path,
    *,
    training: bool = False,
    ids: Path | None = None,
    limit: int | None = None,
    exclude: Sequence[str] = (),
    problems: Problems | None = None,
) -> list[Example]:
    """Return the image and label paths of the benchmark or training split, sorted by image id.

    Missing files raise an `InputError`. If `problems` is given, they are added to it instead, so
    that the caller can report them together with the errors from its own checks.
    """
    layout = dataset.train if training else dataset.benchmark
    if layout is None:
        raise InputError(f"The definition of {dataset.name} has no [train] table. Add one.")
    if not folder.is_dir():
        raise InputError(f"The source {folder} is not a folder. Unpack the download first.")
    check_limit(limit)
    source = SourceFolder(dataset, folder, layout)
    chosen = read_ids([ids]) if ids else source.ids()
    # Without a training list, train on the remaining images, and never on the benchmark's.
    if training and not ids and source.listed_ids() is None:
        testing = SourceFolder(dataset, folder, dataset.benchmark)
        shares_images = layout.unlisted_start == 0 and layout.images == dataset.benchmark.images
        tested = set(testing.ids() if shares_images else testing.listed_ids() or ())
        if not (chosen := [image_id for image_id in chosen if image_id not in tested]):
            raise InputError(f"{folder} has no image outside the benchmark's split to train on.")
    if unknown := sorted(set(exclude) - set(chosen)):
        raise InputError(f"exclude names ids that are not in the split: {first_few(unknown)}.")
    chosen = sorted(set(chosen) - set(exclude))[:limit]
    if not chosen:
        raise InputError("exclude removes every image of the split. Exclude fewer ids.")
    images = source.find_folder("images", chosen[0])
    labels = source.folders("labels")
    labels.insert(0, folder_with_id(chosen[0], labels))  # the other folders are only fallbacks

    examples = []
    found_problems = Problems() if problems is None else problems
    for image_id in chosen:
        try:
            image = images.file_of(image_id)
            label = folder_with_id(image_id, labels).file_of(image_id)
            if image == label:
                raise FileError(SAME_FILE_FOR_BOTH, image)
            examples.append(Example(image_id, image, label))
        except FileError as error:
            found_problems.add(error)
    if problems is None:
        found_problems.refuse(f"{folder} is not complete")
    return examples


def split_kind(layout: Layout, ids: Sequence[str]) -> SplitKind:
    """Return `standard` if the ids are exactly the split's published list, or else `custom`."""
    is_standard = layout.standard is not None and layout.standard.digest == ids_digest(ids)
    return "standard" if is_standard else "custom"
