"""Make the benchmark files for one source image: its label, clean copy and corrupted images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from manifests.conditions import CLEAN, parse_condition
from manifests.corruptions.known_answers import check_known_answers
from manifests.corruptions.user_functions import UserFunction
from manifests.imaging.images import read_file
from manifests.imaging.jpeg_segments import split_jpeg
from manifests.manifest import LABELS, Settings
from manifests.sources.labels import LabelReader
from manifests.sources.survey import STRIPPED, SourceImage
from manifests.support.errors import FileError
from manifests.support.hashes import sha256
from manifests.variants import File, corrupted_file, encoded_file, png_file

SOURCE_CHANGED = (
    "changed while the build ran; restore it and resume, or start again with another --out"
)


@dataclass(frozen=True)
class Production:
    """The callable that `build` uses to make the label, clean and corrupted files of one image.

    The source image is decoded once for all conditions.
    """

    settings: Settings
    labels: LabelReader
    user_functions: dict[str, UserFunction]

    def __call__(self, source: SourceImage, names: Sequence[str]) -> Iterator[File]:
        """Yield one source image's file for each of the named collections."""
        if any(name != LABELS for name in names):
            pixels, verbatim = read_source(source)
        for name in names:
            if name == LABELS:
                yield label_file(source, self.labels)
            elif name == CLEAN.name:
                yield verbatim or png_file(pixels)
            else:
                yield self._corrupted_file(pixels, source.example.id, name)

    def _corrupted_file(self, image: np.ndarray, image_id: str, name: str) -> File:
        condition = parse_condition(name)
        assert condition is not None
        if function := self.user_functions.get(condition.corruption):
            pixels = function.corrupt(image, condition.severity, self.settings.seed, image_id)
            return encoded_file(pixels, self.settings)
        check_known_answers([condition.corruption])  # a worker may run on another machine
        return corrupted_file(image, image_id, condition, self.settings)


def read_source(source: SourceImage) -> tuple[np.ndarray, File | None]:
    """Return a source image's upright RGB pixels, and the JPEG file to store as its clean copy.

    The second value is None if the clean image must be stored as a PNG instead. Raises `FileError`
    if the source file has changed since it was first checked.
    """
    path = source.example.image
    data = read_file(path)
    if sha256(data) != source.image_hash:
        raise FileError(SOURCE_CHANGED, path)
    if not source.is_copied:
        return source.image(data), None
    stored = split_jpeg(data).picture if source.edit == STRIPPED else data
    return source.image(data), File(stored, ".jpg")


def label_file(source: SourceImage, labels: LabelReader) -> File:
    """Read a source image's label, and return its class ids encoded as a PNG file.

    Raises `FileError` if the label has changed since it was first checked.
    """
    file = png_file(source.label(labels))
    if file.content != source.label_hash:
        raise FileError(SOURCE_CHANGED, source.example.label)
    return file
