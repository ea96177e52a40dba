"""Read every source file before the long work starts: to refuse bad ones, and to find the id."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from manifests.imaging.class_maps import IGNORE, Evidence, settle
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
from manifests.imaging.shrinking import Size, shrunk_label, size_within
from manifests.sources.datasets import Dataset
from manifests.sources.labels import LabelReader
from manifests.sources.splits import Sample
from manifests.support.console import note
from manifests.support.errors import FileFault, InputError, Problems, first_few, warn
from manifests.support.hashes import pairs_digest, pixels_hash, sha256
from manifests.support.parallel import in_blocks, run_tasks

SURVEY_BLOCK = 256
PHOTOGRAPHS_IN_A_BLOCK = 16  # a phone's are large
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that exchange width and height


class LoadOptions(NamedTuple):
    """The user's answers to what is ambiguous in a source."""

    exif: ExifRule | None = None
    palette: str | Path | None = None
    allow_truncated: bool = False
    max_side: int | None = None


class Surveyed(NamedTuple):
    sample: Sample
    image_hash: str
    orientation: int
    is_truncated: bool
    label_hash: str
    size: Size  # upright, before any shrinking
    max_side: int | None

    @property
    def is_shrunk(self) -> bool:
        return size_within(self.size, self.max_side) != self.size

    @property
    def pixels(self) -> int:
        return math.prod(size_within(self.size, self.max_side))

    def image(self, data: bytes) -> np.ndarray:
        """The upright RGB pixels of the image file's bytes."""
        whole = completed_jpeg(data) if self.is_truncated else data
        with _opened(whole, self.sample) as image:
            return rgb_pixels(image, self.orientation, self.max_side)

    def label(self, reader: LabelReader) -> np.ndarray:
        assert self.sample.label is not None
        return shrunk_label(reader.read(self.sample.label), self.max_side)


@dataclass
class Survey:
    labels: LabelReader
    files: list[Surveyed] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)
    evidence: Evidence = field(default_factory=Evidence)
    label_pixels: np.ndarray = field(default_factory=lambda: np.zeros(256, np.int64))  # by class id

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
    mapped = (dataset.label_map or {}).keys()
    if palette is None and "255" in mapped and "1" not in mapped and found.evidence.is_two_tone:
        palette = "grey"  # the map speaks of the level that they show
    reading = settle(found.evidence, labels.reading.valid, palette)
    if reading != labels.reading:
        found = _inspect_all(samples, replace(labels, reading=reading), load_options, jobs)
    problems.merge(found.problems)
    advice = "" if dataset.has_labels else ". Move these out of the folder, or mend them"
    problems.refuse(f"The source cannot be used, and nothing was written{advice}")
    _check_ignored(found.label_pixels, dataset)
    if cut := [file.sample.id for file in found.files if file.is_truncated]:
        warn(f"{len(cut):,} truncated JPEGs are read as far as they go: {', '.join(cut)}.")
    return found


def _check_ignored(pixels: np.ndarray, dataset: Dataset) -> None:
    """Labels that show an object in white have it as 255."""
    if "255" in (dataset.label_map or {}) or not pixels[IGNORE]:
        return
    zero = dataset.class_of_stored.get(0, IGNORE)
    others = pixels[:IGNORE].sum() - pixels[zero]
    name = dataset.classes[1] if len(dataset.classes) == 2 else "…"
    advice = (
        "In the data set's definition, say what 255 is: "
        f'label_map = {{ 255 = "{name}" }}, or "ignore".'
    )
    if zero != IGNORE and pixels[zero] and not others:
        raise InputError(
            "As read, the labels hold only 0 and 255, and 255 means ignore, so no object would be "
            "scored. " + advice
        )
    if dataset.background and zero != IGNORE and pixels[IGNORE] > others and dataset.label_map:
        warn(f"More pixels are ignored than belong to any object, and 255 means ignore. {advice}")


def describe_labels(found: Survey, dataset: Dataset) -> None:
    """Show how the labels were read."""
    pixels = dict(zip(dataset.classes, found.label_pixels.tolist(), strict=False))
    shown = [*pixels.items(), ("ignored", found.label_pixels[IGNORE])]
    total = found.label_pixels.sum()
    shares = (f"{name} {100 * count / total:.3g}%" for name, count in shown)
    note(f"The labels' pixels: {', '.join(shares)}.")
    if absent := [name for name, count in pixels.items() if not count]:
        warn(f"No label has a pixel of {first_few(absent)}. Check the classes and any label_map.")


def _inspect_all(
    samples: Sequence[Sample], labels: LabelReader, load_options: LoadOptions, jobs: int | None
) -> Survey:
    whole = Survey(labels)
    are_photographs = any(sample.label is None for sample in samples)
    blocks = in_blocks(samples, PHOTOGRAPHS_IN_A_BLOCK if are_photographs else SURVEY_BLOCK)
    inspect = partial(_inspect_block, labels, load_options)
    for part in run_tasks(inspect, blocks, "Checking the source", jobs=jobs, steps=len):
        whole.files += part.files
        whole.problems.merge(part.problems)
        whole.evidence.merge(part.evidence)
        whole.label_pixels += part.label_pixels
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
    label = found.labels.read(sample.label, found.evidence) if sample.label else None
    if label is not None:
        found.label_pixels += np.bincount(label.ravel(), minlength=256)
    data = read_file(sample.image)
    is_truncated = False
    try:
        shape, orientation = _look_at(data, sample, load_options.exif)
    except FileFault as fault:
        if fault.cause != CUT_JPEG or not load_options.allow_truncated:
            raise
        shape, orientation = _look_at(completed_jpeg(data), sample, load_options.exif)
        is_truncated = True
    max_side = load_options.max_side
    label_hash = ""
    if label is not None:
        check_same_size(shape, label.shape, sample.image)
        label_hash = pixels_hash(shrunk_label(label, max_side))
    return Surveyed(sample, sha256(data), orientation, is_truncated, label_hash, shape, max_side)


def _opened(data: bytes, sample: Sample) -> AbstractContextManager[Image.Image]:
    return opened(data, sample.image, takes_heic=sample.label is None)


def _look_at(data: bytes, sample: Sample, exif: ExifRule | None) -> tuple[Size, int]:
    """The upright image's (height, width), and the orientation that makes it upright."""
    path = sample.image
    with _opened(data, sample) as image:
        width, height = image.size
        orientation = orientation_to_apply(image, path, exif)
        image.draft(None, (1, 1))  # a JPEG is read to its end without being decoded in full
        image.load()
        check_depth(image, data, path)
    return (width, height) if orientation in SIDEWAYS else (height, width), orientation
