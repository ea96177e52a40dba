"""Read every source file before the long work starts: to refuse bad ones, and to find the id."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from manifests.imaging.class_maps import IGNORE, Evidence, present_values, settle
from manifests.imaging.images import (
    CUT_JPEG,
    ExifRule,
    check_depth,
    check_same_size,
    completed_jpeg,
    opened,
    orientation_to_apply,
    read_file,
    rgb_pixels,
)
from manifests.imaging.palettes import load_palette
from manifests.sources.datasets import Dataset
from manifests.sources.labels import LabelReader
from manifests.sources.splits import Sample
from manifests.support.errors import FileFault, InputError, Problems, warn
from manifests.support.hashes import pairs_digest, pixels_hash, sha256
from manifests.support.parallel import in_blocks, run_tasks

SURVEY_BLOCK = 256
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that exchange width and height


class LoadOptions(NamedTuple):
    """The user's answers to what is ambiguous in a source."""

    exif: ExifRule | None = None
    palette: str | Path | None = None
    allow_truncated: bool = False


class Surveyed(NamedTuple):
    sample: Sample
    image_hash: str
    orientation: int
    is_truncated: bool
    label_hash: str
    pixels: int

    def image(self, data: bytes) -> np.ndarray:
        """The upright RGB pixels of the image file's bytes."""
        whole = completed_jpeg(data) if self.is_truncated else data
        with opened(whole, self.sample.image) as image:
            return rgb_pixels(image, self.orientation)


@dataclass
class Survey:
    labels: LabelReader
    files: list[Surveyed] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)
    evidence: Evidence = field(default_factory=Evidence)
    label_values: set[int] = field(default_factory=set)

    @property
    def images_digest(self) -> str:
        return pairs_digest((s.sample.id, f"{s.image_hash} {s.orientation}") for s in self.files)

    @property
    def labels_digest(self) -> str:
        return pairs_digest((s.sample.id, s.label_hash) for s in self.files)


def survey(
    samples: Sequence[Sample],
    dataset: Dataset,
    load_options: LoadOptions,
    jobs: int | None,
    problems: Problems,
) -> Survey:
    """Refuses with one message for all that is wrong, the `problems` found so far included."""
    palette = load_palette(
        load_options.palette, None if dataset.label_map else len(dataset.classes)
    )
    labels = LabelReader.of(dataset)
    found = _inspect_all(samples, labels, load_options, jobs)
    reading = settle(found.evidence, labels.reading.valid, palette)
    if reading != labels.reading:
        found = _inspect_all(samples, replace(labels, reading=reading), load_options, jobs)
    problems.merge(found.problems)
    problems.refuse("The source cannot be used, and nothing was written")
    if found.label_values == {0, IGNORE} and dataset.label_map is None:
        raise InputError(
            "The labels hold only 0 and 255, and 255 means ignore, so no object would be scored. "
            "In the data set's definition, say what 255 is: "
            f'label_map = {{ 255 = "{dataset.classes[1]}" }}, or "ignore".'
        )
    if cut := [file.sample.id for file in found.files if file.is_truncated]:
        warn(f"{len(cut):,} truncated JPEGs are read as far as they go: {', '.join(cut)}.")
    return found


def _inspect_all(
    samples: Sequence[Sample], labels: LabelReader, load_options: LoadOptions, jobs: int | None
) -> Survey:
    whole = Survey(labels)
    blocks = in_blocks(samples, SURVEY_BLOCK)
    inspect = partial(_inspect_block, labels, load_options)
    for part in run_tasks(inspect, blocks, "Checking the source", jobs=jobs, steps=len):
        whole.files += part.files
        whole.problems.merge(part.problems)
        whole.evidence.merge(part.evidence)
        whole.label_values |= part.label_values
    return whole


def _inspect_block(
    labels: LabelReader, load_options: LoadOptions, samples: Sequence[Sample]
) -> Survey:
    found = Survey(labels)
    for sample in samples:
        try:
            found.files.append(_inspect(sample, load_options, found))
        except FileFault as fault:
            found.problems.add(fault)
    return found


def _inspect(sample: Sample, load_options: LoadOptions, found: Survey) -> Surveyed:
    label = found.labels.read(sample.label, found.evidence)
    found.label_values.update(present_values(label))
    data = read_file(sample.image)
    is_truncated = False
    try:
        shape, orientation = _look_at(data, sample.image, load_options.exif)
    except FileFault as fault:
        if fault.cause != CUT_JPEG or not load_options.allow_truncated:
            raise
        shape, orientation = _look_at(completed_jpeg(data), sample.image, load_options.exif)
        is_truncated = True
    check_same_size(shape, label.shape, sample.image)
    return Surveyed(sample, sha256(data), orientation, is_truncated, pixels_hash(label), label.size)


def _look_at(data: bytes, path: Path, exif: ExifRule | None) -> tuple[tuple[int, int], int]:
    """The upright image's (height, width), and the orientation that makes it upright."""
    with opened(data, path) as image:
        width, height = image.size
        orientation = orientation_to_apply(image, path, exif)
        image.draft(None, (1, 1))  # a JPEG is read to its end without being decoded in full
        image.load()
        check_depth(image, data, path)
    return (width, height) if orientation in SIDEWAYS else (height, width), orientation
