"""Give a manifest to a corrupted set that was built elsewhere, in the paper's layout."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmark_builder.writing.assembly import Assembly
from benchmark_builder.writing.production import label_file, png_file, read_source
from benchmark_builder.writing.writers import File
from manifests import layout
from manifests.benchmark import Benchmark, content_hash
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
from manifests.manifest import ADOPTED, LABELS, Description, Identity
from manifests.sources.datasets import Dataset, load_dataset
from manifests.sources.id_lists import read_ids
from manifests.sources.splits import ImageFolder, Sample, Source, split_kind
from manifests.sources.survey import Surveyed, labels_part, survey
from manifests.support.console import note
from manifests.support.errors import FileFault, InputError, Problems

QUALITY_SAMPLES = 8  # files of each condition whose encoding is reported


class _Input(NamedTuple):
    source: Surveyed
    suffixes: dict[str, str]  # by collection, of the files that are taken as they are


def adopt(
    dataset: str | Path,
    folder: str | Path,
    *,
    source: str | Path | None = None,
    out: str | Path | None = None,
    exif: ExifRule | None = None,
    jobs: int | None = None,
) -> Benchmark:
    """Check the set in `folder`, and write its manifest there, or beside a copy in `out`.

    Ids, labels and clean images that the set lacks come from the download in `source`. No file
    of the set is changed.
    """
    definition, root = load_dataset(dataset), Path(folder).absolute()
    target, classes = Path(out).absolute() if out else root, len(definition.classes)
    names = [c.name for c in CORRUPTED if (root / layout.folder_of(c.name)).is_dir()]
    if not names:
        example = root / layout.folder_of("fog_1")
        raise InputError(f"{root} is not in the paper's layout: it has no folder like {example}.")
    ids, images, labels = _find_clean_split(definition, root, Path(source) if source else None)
    own = {name: ImageFolder(root / layout.folder_of(name)) for name in names}
    for name, found in ((LABELS, labels), (CLEAN.name, images)):
        if found.path == root / layout.folder_of(name):
            own[name] = found

    problems, samples, suffixes = Problems(), [], []
    for image_id in ids:
        try:
            image, label = images.name_of(image_id), labels.name_of(image_id)
            suffixes.append({n: f.name_of(image_id).removeprefix(image_id) for n, f in own.items()})
            samples.append(Sample(image_id, images.path / image, labels.path / label))
        except FileFault as fault:
            problems.add(fault)
    surveyed = survey(samples, classes, exif, jobs, problems)
    description = Description(
        identity=Identity(images=ADOPTED, labels=labels_part(surveyed, classes), settings=ADOPTED),
        dataset=definition,
        split=split_kind(definition.benchmark, ids),
        settings=None,
        encoding=_describe_encoding([own[name] for name in names], ids),
        reproducible=False,
        ids=tuple(ids),
    )
    note(f"Found {len(names)} of the 80 corrupted conditions, encoded as {description.encoding}.")
    assembly = Assembly(
        target,
        description,
        "folders",
        [LABELS, CLEAN.name, *names],
        functools.partial(_take, root, classes),
        [_Input(*pair) for pair in zip(surveyed, suffixes, strict=True)],
        jobs=jobs,
        in_place=target.resolve() == root.resolve(),
    )
    sizes = {n: (f.path / f.name_of(ids[0])).stat().st_size * len(ids) for n, f in own.items()}
    assembly.check_destination(sizes)
    return assembly.complete()


def _find_clean_split(
    dataset: Dataset, root: Path, source: Path | None
) -> tuple[list[str], ImageFolder, ImageFolder]:
    """The ids, clean images and labels: the set's own, or else the download's."""

    def own(name: str) -> Path | None:
        places = [root / name, *(root / f"{group}s" / name for group in GROUPS)]
        return next((place for place in places if place.exists()), None)

    def download(lacking: str) -> Source:
        if source is None:
            raise InputError(f"{root} has no {lacking}. Pass the data set's download as --source.")
        return Source(dataset, source, dataset.benchmark)

    id_list, labels, images = (
        own(layout.ID_LIST),
        own(layout.LABEL_FOLDER),
        root / layout.CLEAN_FOLDER,
    )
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


def _take(root: Path, classes: int, item: _Input, names: Sequence[str]) -> Iterator[File]:
    pixels, verbatim = read_source(item.source)
    for name in names:
        if name not in item.suffixes:
            yield (
                label_file(item.source, classes) if name == LABELS else verbatim or png_file(pixels)
            )
            continue
        path = root / layout.folder_of(name) / (item.source.sample.id + item.suffixes[name])
        data = read_file(path)
        with opened(data, path) as image:
            if name != LABELS and orientation_of(image) != UPRIGHT:
                raise FileFault("has an EXIF rotation, so readers differ; remove the tag", path)
            check_same_size(image.size[::-1], pixels.shape, path)
            image.draft(None, (1, 1))
            image.load()
        yield File(data, item.suffixes[name], content_hash(data, name, path))


@functools.cache
def _quality_by_tables() -> dict[str, int]:
    qualities = {}
    for quality in range(1, 101):
        with opened(encode_jpeg(np.zeros((1, 1, 3), np.uint8), quality), "probe") as image:
            qualities[str(image.quantization[0])] = quality  # type: ignore[attr-defined]
    return qualities


def _describe_encoding(folders: list[ImageFolder], ids: list[str]) -> str:
    """Such as `JPEG quality 75`, read from the quantisation tables of a sample of the files."""
    found: Counter[str] = Counter()
    others = [folder for folder in folders if "jpeg_compression" not in folder.path.name]
    for folder in others or folders:
        for image_id in ids[:QUALITY_SAMPLES]:
            path = folder.path / folder.name_of(image_id)
            with opened(read_file(path), path) as image:
                if tables := getattr(image, "quantization", None):
                    found[
                        f"JPEG quality {_quality_by_tables().get(str(tables[0]), 'unknown')}"
                    ] += 1
                else:
                    found[str(image.format)] += 1
    return " and ".join(encoding for encoding, _ in found.most_common())
