"""Make one source image's files: its label, its clean copy and its corrupted variants."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from benchmark_builder.user_corruptions import UserFunction
from manifests.conditions import CLEAN, parse_condition
from manifests.corruptions.known_answers import check_known_answers
from manifests.imaging.images import JPEG_START, UPRIGHT, opened, orientation_of, read_file
from manifests.manifest import LABELS, Settings
from manifests.sources.labels import LabelReader
from manifests.sources.survey import Surveyed
from manifests.support.errors import FileFault
from manifests.support.hashes import sha256
from manifests.variants import File, corrupted_file, encoded_file, png_file

CHANGED = "changed while the build ran; restore it and resume, or build anew in another --out"


@dataclass(frozen=True)
class Production:
    """The producer of `build`. An image is decoded once for all conditions."""

    settings: Settings
    labels: LabelReader
    user_functions: dict[str, UserFunction]

    def __call__(self, source: Surveyed, names: Sequence[str]) -> Iterator[File]:
        if any(name != LABELS for name in names):
            pixels, verbatim = read_source(source)
        for name in names:
            if name == LABELS:
                yield label_file(source, self.labels)
            elif name == CLEAN.name:
                yield verbatim or png_file(pixels)
            else:
                yield self._variant(pixels, source.sample.id, name)

    def _variant(self, image: np.ndarray, image_id: str, name: str) -> File:
        condition = parse_condition(name)
        assert condition is not None
        if function := self.user_functions.get(condition.corruption):
            pixels = function.corrupt(image, condition.severity, self.settings.seed, image_id)
            return encoded_file(pixels, self.settings)
        check_known_answers([condition.corruption])  # a worker may be another machine
        return corrupted_file(image, image_id, condition, self.settings)


def read_source(source: Surveyed) -> tuple[np.ndarray, File | None]:
    """The upright pixels, and the file itself if every reader takes it the same way."""
    path = source.sample.image
    data = read_file(path)
    if sha256(data) != source.image_hash:
        raise FileFault(CHANGED, path)
    if source.is_shrunk or not data.startswith(JPEG_START):
        return source.image(data), None
    with opened(data, path) as image:
        is_jpeg = image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L")
        is_plain = is_jpeg and orientation_of(image) == UPRIGHT and not source.is_truncated
    return source.image(data), File(data, ".jpg") if is_plain else None


def label_file(source: Surveyed, labels: LabelReader) -> File:
    file = png_file(source.label(labels))
    if file.content != source.label_hash:
        raise FileFault(CHANGED, source.sample.label)
    return file
