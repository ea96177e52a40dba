"""Read every source file before the long work starts: to refuse bad ones, and to find the id."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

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
from manifests.sources.datasets import Dataset
from manifests.sources.labels import LabelReader
from manifests.sources.splits import Sample
from manifests.support.console import note
from manifests.support.errors import FileFault, InputError, Problems, first_few, warn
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
    problems.refuse("The source cannot be used, and nothing was written")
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
    blocks = in_blocks(samples, SURVEY_BLOCK)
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
    label = found.labels.read(sample.label, found.evidence)
    found.label_pixels += np.bincount(label.ravel(), minlength=256)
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
