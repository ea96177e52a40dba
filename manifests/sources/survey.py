"""The survey: a first pass that reads every source image and label before the long work starts.

It rejects bad files early, and computes the hashes that form the benchmark's id.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from manifests.imaging.class_maps import IGNORE, Evidence, choose_reading
from manifests.imaging.images import (
    TRUNCATED_JPEG,
    UPRIGHT,
    ExifRule,
    check_depth,
    check_same_size,
    completed_jpeg,
    is_oriented_on_loading,
    opened,
    orientation_of,
    orientation_to_apply,
    oriented_size,
    read_file,
    rgb_pixels,
)
from manifests.imaging.jpeg_segments import split_jpeg
from manifests.imaging.palettes import load_palette
from manifests.imaging.shrinking import Size, shrunk_label, size_within
from manifests.imaging.viewing import view_file
from manifests.sources.datasets import Dataset
from manifests.sources.labels import LabelReader
from manifests.sources.photographs import is_label_map
from manifests.sources.splits import Example
from manifests.support.console import note
from manifests.support.errors import (
    FileError,
    InputError,
    Problems,
    first_few,
    warn,
    warn_about_scores,
)
from manifests.support.hashes import pairs_digest, pixels_hash, sha256
from manifests.support.parallel import in_blocks, run_tasks

SURVEY_BLOCK = 256
PHOTOGRAPHS_IN_A_BLOCK = 16  # fewer, because phone photographs are large
# The ways in which a stored image may differ from a plain copy or decoding of its source file.
# These strings are hashed into the benchmark's id.
STRIPPED = "stripped"
TURNED_TIFF = "turned"


class LoadOptions(NamedTuple):
    """The options that control how source images and labels are read and stored."""

    exif: ExifRule | None = None
    palette: str | Path | None = None
    allow_truncated: bool = False
    max_side: int | None = None
    skip_damaged: bool = False
    strips_metadata: bool = False


class SourceImage(NamedTuple):
    """The hashes, size and orientation that the first pass over a source found for one image.

    Attributes:
        is_copied: Whether the clean image is stored as its original JPEG data, and not as a PNG.
        edit: Empty if the stored image is a plain copy or decoding of the file. Otherwise it says
            how the image differs, so that different stored bytes always give a different benchmark
            id.
        content: A hash for finding duplicates. It covers the pixels of an unlabelled photograph,
            and the file's bytes for a labelled image.
    """

    example: Example
    image_hash: str
    orientation: int
    is_truncated: bool
    label_hash: str
    size: Size  # upright, before any shrinking
    max_side: int | None
    is_copied: bool
    edit: str
    content: str

    @property
    def identity(self) -> str:
        """The text that represents this image in the hash that forms the benchmark's id."""
        return f"{self.image_hash} {self.orientation} {self.edit}".rstrip()

    @property
    def is_shrunk(self) -> bool:
        """Whether the image is larger than `max_side`, and is therefore scaled down."""
        return size_within(self.size, self.max_side) != self.size

    @property
    def pixels(self) -> int:
        """The number of pixels in the image after it is scaled down to fit `max_side`."""
        return math.prod(size_within(self.size, self.max_side))

    def image(self, data: bytes) -> np.ndarray:
        """Decode the image file's bytes into upright RGB uint8 pixels that fit `max_side`."""
        name = self.example.image
        if self.example.label is None:
            exif: ExifRule = "ignore" if self.orientation == UPRIGHT else "apply"
            viewed = view_file(data, name, exif=exif, max_side=self.max_side, allow_truncated=True)
            return np.array(viewed.picture)
        with opened(completed_jpeg(data) if self.is_truncated else data, name) as image:
            return rgb_pixels(image, self.orientation, self.max_side)

    def label(self, reader: LabelReader) -> np.ndarray:
        """Read the image's label as class ids, scaled down to the same size as the image."""
        assert self.example.label is not None
        return shrunk_label(reader.read(self.example.label), self.max_side)


@dataclass
class Survey:
    """The outcome of reading all source files: a record for each image, errors and label counts."""

    labels: LabelReader
    files: list[SourceImage] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)
    label_maps: list[str] = field(default_factory=list)  # ids of masks found among photographs
    evidence: Evidence = field(default_factory=Evidence)
    label_pixels: np.ndarray = field(default_factory=lambda: np.zeros(256, np.int64))  # by class id

    @property
    def images_digest(self) -> str:
        """The hash of all source images and their ids, which starts the benchmark's id."""
        return pairs_digest((s.example.id, s.identity) for s in self.files)

    @property
    def labels_digest(self) -> str:
        """The hash of all decoded labels with their image ids."""
        return pairs_digest((s.example.id, s.label_hash) for s in self.files)


def survey(
    examples: Sequence[Example],
    dataset: Dataset,
    load_options: LoadOptions,
    jobs: int | None,
    problems: Problems,
) -> Survey:
    """Read and check every source image and label, and return their hashes and properties.

    The labels are read again if the first pass shows that their colours or palette need another
    interpretation. One `InputError` lists all bad files, including the `problems` that the caller
    has already found.
    """
    palette = load_palette(
        load_options.palette, None if dataset.label_map else len(dataset.classes)
    )
    labels = LabelReader.of(dataset)
    found = _inspect_all(examples, labels, load_options, jobs)
    mapped = (dataset.label_map or {}).keys()
    if palette is None and "255" in mapped and "1" not in mapped and found.evidence.is_two_tone:
        palette = "grey"  # label_map refers to the grey level 255, not to the palette index 1
    reading = choose_reading(found.evidence, labels.reading.valid, palette)
    if reading != labels.reading:
        found = _inspect_all(examples, replace(labels, reading=reading), load_options, jobs)
    problems.merge(found.problems)
    if dataset.has_labels:
        problems.refuse("The source cannot be used, and nothing was written")
        _check_ignored(found.label_pixels, dataset)
    else:
        _check_photographs(found, problems, skip_damaged=load_options.skip_damaged)
    if cut := [file.example.id for file in found.files if file.is_truncated]:
        note(f"These JPEGs are truncated: {', '.join(cut)}.")
        warn_about_scores(f"{len(cut):,} truncated JPEGs are decoded only up to where they end.")
    return found


def _check_photographs(found: Survey, problems: Problems, *, skip_damaged: bool) -> None:
    """Raise an error for unreadable photographs unless they may be skipped, and list skips."""
    if not (skip_damaged and found.files):
        hint = "Pass --skip-damaged to build without these files." if found.files else ""
        problems.refuse("The source cannot be used, and nothing was written", hint)
    if not found.files:
        raise InputError(
            f"These images are label maps, and not photographs: {first_few(found.label_maps)}. "
            "Give the folder of the photographs as --source."
        )
    if problems:
        note(f"Skipped {len(problems):,} files that cannot be read:\n{problems.listing()}")
    if maps := found.label_maps:
        note(f"Skipped {len(maps):,} label maps, which are not photographs: {first_few(maps)}.")


def counted_files(files: Sequence[SourceImage], dataset: Dataset) -> list[SourceImage]:
    """Return the images to include in a benchmark, keeping only the first of duplicate photographs.

    A labelled split keeps its duplicates and gets a warning instead, because its scores must equal
    those from any other evaluation code.
    """
    originals: dict[tuple[str, str], SourceImage] = {}
    copies = [
        f.example.id for f in files if originals.setdefault((f.content, f.label_hash), f) is not f
    ]
    if copies and dataset.has_labels:
        warn_about_scores(
            f"{len(copies):,} images and their labels are copies of others in the split, and each "
            f"is counted: {first_few(copies)}. Remove them if the split should not have them."
        )
        return list(files)
    if copies:
        note(f"Skipped {len(copies):,} copies of other images: {first_few(copies)}.")
    return list(originals.values())


def _check_ignored(pixels: np.ndarray, dataset: Dataset) -> None:
    """Raise or warn if the labels seem to draw objects in white, since 255 is read as ignore."""
    if "255" in (dataset.label_map or {}) or not pixels[IGNORE]:
        return
    zero = dataset.class_of_stored.get(0, IGNORE)
    others = pixels[:IGNORE].sum() - pixels[zero]
    name = dataset.classes[1] if len(dataset.classes) == 2 else "…"
    remedy = (
        "In the dataset's definition, say what 255 is: "
        f'label_map = {{ 255 = "{name}" }}, or "ignore".'
    )
    if zero != IGNORE and pixels[zero] and not others:
        raise InputError(
            "As read, the labels hold only 0 and 255, and 255 means ignore, so no object would be "
            "scored. " + remedy
        )
    if dataset.background and zero != IGNORE and pixels[IGNORE] > others and dataset.label_map:
        warn_about_scores(
            f"More pixels are ignored than belong to any object, and 255 means ignore. {remedy}"
        )


def describe_labels(found: Survey, dataset: Dataset) -> None:
    """Show each class's percentage of the label pixels, and warn of classes with no pixels."""
    pixels = dict(zip(dataset.classes, found.label_pixels.tolist(), strict=False))
    shown = [*pixels.items(), ("ignored", found.label_pixels[IGNORE])]
    total = found.label_pixels.sum()
    percentages = (f"{name} {100 * count / total:.3g}%" for name, count in shown)
    note(f"Label pixels by class: {', '.join(percentages)}.")
    if absent := [name for name, count in pixels.items() if not count]:
        warn(f"No label has a pixel of {first_few(absent)}. Check the classes and any label_map.")


def _inspect_all(
    examples: Sequence[Example], labels: LabelReader, load_options: LoadOptions, jobs: int | None
) -> Survey:
    whole = Survey(labels)
    are_photographs = any(example.label is None for example in examples)
    blocks = in_blocks(examples, PHOTOGRAPHS_IN_A_BLOCK if are_photographs else SURVEY_BLOCK)
    inspect = partial(_inspect_block, labels, load_options)
    for part in run_tasks(inspect, blocks, "Checking the source", jobs=jobs, steps=len):
        whole.files += part.files
        whole.label_maps += part.label_maps
        whole.problems.merge(part.problems)
        whole.evidence.merge(part.evidence)
        whole.label_pixels += part.label_pixels
    return whole


def _inspect_block(
    labels: LabelReader, load_options: LoadOptions, examples: Sequence[Example]
) -> Survey:
    found = Survey(labels)
    for example in examples:
        try:
            if example.label is None:
                _inspect_photograph(example, load_options, found)
            else:
                _inspect_labelled(example, load_options, found)
        except FileError as error:
            if error.cause == TRUNCATED_JPEG:
                error.cause += ", or pass --allow-truncated to read it as OpenCV does"
            found.problems.add(error)
    return found


def _inspect_photograph(example: Example, options: LoadOptions, found: Survey) -> None:
    data = read_file(example.image)
    if is_label_map(data, example.image):
        found.label_maps.append(example.id)
        return
    viewed = view_file(
        data,
        example.image,
        exif=options.exif or "apply",
        max_side=options.max_side,
        allow_truncated=options.allow_truncated,
        draft=True,
    )
    content = pixels_hash(np.asarray(viewed.picture))
    is_plain_jpeg = viewed.is_plain_jpeg and not viewed.is_truncated
    is_copied, edit = _storage_of(data, viewed.size, options, is_plain_jpeg=is_plain_jpeg)
    file = SourceImage(
        example,
        image_hash=sha256(data),
        orientation=viewed.orientation,
        is_truncated=viewed.is_truncated,
        label_hash="",
        size=viewed.size,
        max_side=options.max_side,
        is_copied=is_copied,
        # Colour conversion may vary with Pillow's version, so the id covers the pixels.
        edit=content if viewed.is_edited else edit,
        content=content,
    )
    found.files.append(file)


def _inspect_labelled(example: Example, options: LoadOptions, found: Survey) -> None:
    assert example.label is not None
    label = found.labels.read(example.label, found.evidence)
    found.label_pixels += np.bincount(label.ravel(), minlength=256)
    data = read_file(example.image)
    is_truncated = False
    try:
        header = _checked_header(data, example.image, options.exif)
    except FileError as error:
        if error.cause != TRUNCATED_JPEG or not options.allow_truncated:
            raise
        header = _checked_header(completed_jpeg(data), example.image, options.exif)
        is_truncated = True
    check_same_size(header.size, label.shape, example.image)
    image_hash = sha256(data)
    is_plain_jpeg = header.is_plain_jpeg and not is_truncated
    is_copied, edit = _storage_of(data, header.size, options, is_plain_jpeg=is_plain_jpeg)
    file = SourceImage(
        example,
        image_hash=image_hash,
        orientation=header.orientation,
        is_truncated=is_truncated,
        label_hash=pixels_hash(shrunk_label(label, options.max_side)),
        size=header.size,
        max_side=options.max_side,
        is_copied=is_copied,
        edit=TURNED_TIFF if header.is_turned_tiff else edit,
        content=image_hash,
    )
    found.files.append(file)


def _storage_of(
    data: bytes, size: Size, options: LoadOptions, *, is_plain_jpeg: bool
) -> tuple[bool, str]:
    """Return `is_copied` and `edit`, which say how a clean image is stored (see `SourceImage`)."""
    if not is_plain_jpeg or size_within(size, options.max_side) != size:
        return False, ""
    if not options.strips_metadata:
        return True, ""
    jpeg = split_jpeg(data)
    if not jpeg.has_end_marker:  # the picture cannot be separated from any trailing data
        return False, STRIPPED
    return True, "" if jpeg.picture == data else STRIPPED


class _Header(NamedTuple):
    size: Size  # after `orientation` is applied
    orientation: int
    is_plain_jpeg: bool  # whether any reader decodes it to the same pixels
    is_turned_tiff: bool


def _checked_header(data: bytes, path: Path, exif: ExifRule | None) -> _Header:
    """Return an image's size and orientation, after checking that the whole file is readable."""
    with opened(data, path) as image:
        orientation = orientation_to_apply(image, path, exif)
        is_jpeg = image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L")
        is_plain = is_jpeg and orientation_of(image) == UPRIGHT
        size = oriented_size(image, orientation)
        header = _Header(size, orientation, is_plain, is_oriented_on_loading(image))
        image.draft(None, (1, 1))  # read a JPEG to its end without decoding it at full size
        image.load()
        check_depth(image, data, path)
    return header
