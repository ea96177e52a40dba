"""Read every source file before the long work starts: to refuse bad ones, and to find the id."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from manifests.imaging.images import (
    ExifRule,
    check_same_size,
    decode_label,
    opened,
    orientation_to_apply,
    read_file,
)
from manifests.manifest import labels_identity
from manifests.sources.splits import Sample
from manifests.support.errors import FileFault, Problems
from manifests.support.hashes import pairs_digest, pixels_hash, sha256
from manifests.support.parallel import in_blocks, run_tasks

SURVEY_BLOCK = 256
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that exchange width and height


class Surveyed(NamedTuple):
    sample: Sample
    image_hash: str
    orientation: int
    label_hash: str
    pixels: int


def survey(
    samples: Sequence[Sample],
    classes: int,
    exif: ExifRule | None,
    jobs: int | None,
    problems: Problems,
) -> list[Surveyed]:
    """Refuses with one message for all that is wrong, the `problems` found so far included."""
    inspect, surveyed = partial(_inspect_block, classes, exif), []
    blocks = in_blocks(samples, SURVEY_BLOCK)
    for found, faults in run_tasks(inspect, blocks, "Checking the source", jobs=jobs, steps=len):
        surveyed += found
        problems.merge(faults)
    problems.refuse("The source cannot be used, and nothing was written")
    return surveyed


def images_part(surveyed: Sequence[Surveyed]) -> str:
    return pairs_digest((s.sample.id, f"{s.image_hash} {s.orientation}") for s in surveyed)


def labels_part(surveyed: Sequence[Surveyed], classes: int) -> str:
    return labels_identity(classes, pairs_digest((s.sample.id, s.label_hash) for s in surveyed))


def _inspect_block(
    classes: int, exif: ExifRule | None, samples: Sequence[Sample]
) -> tuple[list[Surveyed], Problems]:
    found, problems = [], Problems()
    for sample in samples:
        try:
            found.append(_inspect(sample, classes, exif))
        except FileFault as fault:
            problems.add(fault)
    return found, problems


def _inspect(sample: Sample, classes: int, exif: ExifRule | None) -> Surveyed:
    data = read_file(sample.image)
    with opened(data, sample.image) as image:
        size, orientation = image.size, orientation_to_apply(image, sample.image, exif)
        image.draft(None, (1, 1))  # a JPEG is read to its end without being decoded in full
        image.load()
    label = decode_label(read_file(sample.label), sample.label, classes)
    check_same_size(size if orientation in SIDEWAYS else size[::-1], label.shape, sample.image)
    return Surveyed(sample, sha256(data), orientation, pixels_hash(label), label.size)
