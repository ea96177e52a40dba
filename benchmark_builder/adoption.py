"""Adopt corrupted images that were made elsewhere, by checking them and writing a manifest.

The images must be in the paper's folder layout.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmark_builder.writing.assembly import Assembly
from benchmark_builder.writing.production import label_file, read_source
from manifests import layout
from manifests.benchmark import Benchmark, content_hash, stored_label
from manifests.conditions import CLEAN, CORRUPTED, GROUPS
from manifests.imaging.images import (
    UPRIGHT,
    ExifRule,
    check_same_size,
    opened,
    orientation_of,
    read_file,
)
from manifests.imaging.jpeg import encode_jpeg
from manifests.manifest import ADOPTED, LABELS, Description, Identity, labels_identity
from manifests.sources.datasets import Dataset, is_builtin, load_dataset
from manifests.sources.folders import ImageFolder
from manifests.sources.id_lists import read_ids
from manifests.sources.labels import LabelReader
from manifests.sources.splits import Example, SourceFolder, split_kind
from manifests.sources.survey import LoadOptions, SourceImage, survey
from manifests.support.console import note
from manifests.support.errors import FileError, InputError, Problems, recording_warnings
from manifests.support.hashes import pixels_hash
from manifests.variants import File, png_file

QUALITY_SAMPLES = 8  # how many files of each condition are inspected to report the encoding


class _Input(NamedTuple):
    source: SourceImage
    files: dict[str, Path]  # the existing files to adopt unchanged, by condition or `labels`


def adopt(
    dataset: str | Path,
    folder: str | Path,
    *,
    source: str | Path | None = None,
    out: str | Path | None = None,
    exif: ExifRule | None = None,
    palette: str | Path | None = None,
    allow_truncated: bool = False,
    jobs: int | None = None,
) -> Benchmark:
    """Turn corrupted images that were made elsewhere into a benchmark, by giving them a manifest.

    The images must be in the paper's folder layout. They are checked, and no existing file is
    changed.

    Args:
        dataset: A built-in dataset name such as `lip`, or the path of a TOML definition.
        folder: The folder of corrupted images, such as the LIP-C that the paper's authors publish.
        source: The downloaded dataset. It supplies the id list, labels and clean images if `folder`
            lacks them.
        out: A folder to copy the benchmark into. By default, the manifest and any missing files are
            written into `folder`.
        exif: Whether to `apply` or `ignore` the EXIF rotation of clean images that have one.
        palette: How to read colour labels: the name or file of a palette, `grey` or `indices`.
        allow_truncated: Accept clean JPEG files that are truncated.
        jobs: The number of worker processes. By default, all cores are used.

    Returns:
        The adopted benchmark.

    Raises:
        InputError: If `folder` is not in the paper's layout, if files are missing or invalid, or if
            the destination has another benchmark or too little disk space.
    """
    definition = load_dataset(dataset)
    root = Path(folder).absolute()
    target = Path(out).absolute() if out else root
    in_place = target.resolve() == root.resolve()
    names = [c.name for c in CORRUPTED if (root / layout.folder_of(c.name)).is_dir()]
    if not names:
        expected = root / layout.folder_of("fog_1")
        raise InputError(f"{root} is not in the paper's layout: it has no folder like {expected}.")
    ids, images, labels = _find_clean_split(definition, root, Path(source) if source else None)
    own = {name: ImageFolder(root / layout.folder_of(name)) for name in names}
    for name, found in ((LABELS, labels), (CLEAN.name, images)):
        if found.path == root / layout.folder_of(name):
            own[name] = found

    problems = Problems()
    examples = []
    files = []
    for image_id in ids:
        try:
            example = Example(image_id, images.file_of(image_id), labels.file_of(image_id))
            files.append({name: place.file_of(image_id) for name, place in own.items()})
            examples.append(example)
        except FileError as error:
            problems.add(error)
    options = LoadOptions(
        exif, palette, allow_truncated, strips_metadata=not is_builtin(definition)
    )
    with recording_warnings() as warnings:
        surveyed = survey(examples, definition, options, jobs, problems)
    labels_part = labels_identity(len(definition.classes), surveyed.labels_digest)
    description = Description(
        identity=Identity(images=ADOPTED, labels=labels_part, settings=ADOPTED),
        dataset=definition,
        split=split_kind(definition.benchmark, ids),
        settings=None,
        encoding=_describe_encoding([own[name] for name in names], ids),
        reproducible=False,
        ids=tuple(ids),
        warnings=tuple(warnings),
    )
    note(f"Found {len(names)} of the 80 corrupted conditions, encoded as {description.encoding}.")
    assembly = Assembly(
        target,
        description,
        "folders",
        [LABELS, CLEAN.name, *names],
        functools.partial(_adopted_files, surveyed.labels, in_place),
        [_Input(*pair) for pair in zip(surveyed.files, files, strict=True)],
        jobs=jobs,
        in_place=in_place,
    )
    sizes = {n: f.file_of(ids[0]).stat().st_size * len(ids) for n, f in own.items()}
    assembly.check_destination(sizes)
    return assembly.complete()


def _find_clean_split(
    dataset: Dataset, root: Path, source: Path | None
) -> tuple[list[str], ImageFolder, ImageFolder]:
    """Find the ids, clean images and labels in the adopted folder, or else in the download."""

    def own(name: str) -> Path | None:
        places = [root / name, *(root / f"{group}s" / name for group in GROUPS)]
        return next((place for place in places if place.exists()), None)

    def download(lacking: str) -> SourceFolder:
        if source is None:
            raise InputError(f"{root} has no {lacking}. Pass the dataset's download as --source.")
        return SourceFolder(dataset, source, dataset.benchmark)

    id_list = own(layout.ID_LIST)
    labels = own(layout.LABEL_FOLDER)
    images = root / layout.CLEAN_FOLDER
    ids = read_ids([id_list]) if id_list else download(layout.ID_LIST).ids()
    return (
        ids,
        ImageFolder(images)
        if images.is_dir()
        else download(layout.CLEAN_FOLDER).find_folder("images", ids[0]),
        ImageFolder(labels)
        if labels
        else download(layout.LABEL_FOLDER).find_folder("labels", ids[0]),
    )


def _adopted_files(
    labels: LabelReader, in_place: bool, item: _Input, names: Sequence[str]
) -> Iterator[File]:
    """Yield one image's files for `names`, checking those that exist and making the rest."""
    pixels, verbatim = read_source(item.source)
    for name in names:
        path = item.files.get(name)
        if path and name == LABELS and not _holds_class_ids(path, item.source):
            if in_place:
                raise FileError("does not store plain class ids; adopt a copy with --out", path)
            path = None
        if path is None:
            yield (
                label_file(item.source, labels) if name == LABELS else verbatim or png_file(pixels)
            )
            continue
        if in_place and path.stem != item.source.example.id:
            raise FileError("name is spelt differently from its id; adopt a copy with --out", path)
        data = read_file(path)
        with opened(data, path) as image:
            if name != LABELS and orientation_of(image) != UPRIGHT:
                raise FileError(
                    "has an EXIF rotation, which only some image readers apply; remove the tag",
                    path,
                )
            check_same_size(image.size[::-1], pixels.shape, path)
            image.draft(None, (1, 1))
            image.load()
        yield File(data, path.suffix, content_hash(data, name, path))


def _holds_class_ids(path: Path, source: SourceImage) -> bool:
    try:
        return pixels_hash(stored_label(read_file(path), path)) == source.label_hash
    except FileError:
        return False


@functools.cache
def _quality_by_tables() -> dict[str, int]:
    """Return the JPEG quality, from 1 to 100, that produces each luminance quantisation table."""
    qualities = {}
    for quality in range(1, 101):
        with opened(encode_jpeg(np.zeros((1, 1, 3), np.uint8), quality), "probe") as image:
            qualities[str(image.quantization[0])] = quality  # type: ignore[attr-defined]
    return qualities


def _describe_encoding(folders: list[ImageFolder], ids: list[str]) -> str:
    """Describe the encoding, such as `JPEG quality 75`, from a few files' quantisation tables."""
    found: Counter[str] = Counter()
    others = [folder for folder in folders if "jpeg_compression" not in folder.path.name]
    for folder in others or folders:
        for image_id in ids[:QUALITY_SAMPLES]:
            path = folder.file_of(image_id)
            with opened(read_file(path), path) as image:
                if tables := getattr(image, "quantization", None):
                    found[
                        f"JPEG quality {_quality_by_tables().get(str(tables[0]), 'unknown')}"
                    ] += 1
                else:
                    found[str(image.format)] += 1
    return " and ".join(encoding for encoding, _ in found.most_common())
