"""Decode one prediction file into a map of class ids with the same size as its label."""

import io
import math
from dataclasses import dataclass
from typing import IO

import numpy as np

from human_parsers.transforms.letterbox import Letterbox, nearest_indices
from manifests.imaging.class_maps import ClassMap, Evidence, Reading, decode_class_map
from manifests.imaging.images import IGNORE, MAX_SIDE, TOO_LARGE
from manifests.support.errors import FileError

NOT_AN_ARRAY = "not a complete .npy array of numbers; save it again"


@dataclass(frozen=True)
class MaskReader:
    """A decoder of PNG and `.npy` prediction files, with the settings that give their class ids."""

    classes: int
    reading: Reading
    resize: str | None = None
    # Maps a stored value to its class id, for masks that use the values of the dataset's labels.
    class_of_stored: dict[int, int] | None = None

    def ids(
        self, data: bytes, name: str, label: np.ndarray, evidence: Evidence | None = None
    ) -> np.ndarray:
        """Decode the bytes of a prediction file into class ids with the shape of `label`.

        `name` identifies the file in errors. The palette indices and colours that the file uses are
        added to `evidence`, if it is given.
        """
        is_array = data.startswith(np.lib.format.MAGIC_PREFIX)
        found = ClassMap(_load_array(data, name)) if is_array else decode_class_map(data, name)
        if found.values.shape != label.shape:
            found = found._replace(values=self._resized(found.values, name, *label.shape))
        numbers = self.reading.numbers(found, name, label, evidence)
        if self.class_of_stored is None:
            return numbers
        table = np.array(
            [self.class_of_stored.get(value, IGNORE) for value in range(256)], np.uint8
        )
        return np.where((numbers >= 0) & (numbers <= 255), table.take(numbers, mode="clip"), IGNORE)

    def _resized(self, mask: np.ndarray, name: str, height: int, width: int) -> np.ndarray:
        sizes = f"{mask.shape[1]}×{mask.shape[0]}, label {width}×{height}"
        if self.resize is None and mask.shape == (width, height):
            cause = "the mask is transposed or rotated; check the order of height and width"
            raise FileError(cause, name, sizes)
        if self.resize is None:
            cause = (
                "not the size of its label; "
                "pass --resize stretch|letterbox to undo the parser's resizing"
            )
            raise FileError(cause, name, sizes)
        if self.resize.startswith("letterbox"):
            box = Letterbox.fit((height, width), mask.shape, ce2p=self.resize.endswith("ce2p"))
            rows, columns = box.nearest(height, width)
            rows, columns = rows.clip(0, len(mask) - 1), columns.clip(0, mask.shape[1] - 1)
        else:
            rows, columns = map(nearest_indices, mask.shape, (height, width))
        return mask[rows][:, columns]


def check_array_header(file: IO[bytes], name: str) -> None:
    """Raise `FileError` if the header of a `.npy` file shows that its array cannot be a mask."""
    try:
        is_first = np.lib.format.read_magic(file) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = read(file)
    except ValueError as error:
        raise FileError(NOT_AN_ARRAY, name) from error
    found = f"{dtype} {shape}"
    if dtype.hasobject:
        raise FileError(NOT_AN_ARRAY, name)
    if dtype.kind == "b":
        raise FileError("a boolean mask; save the integer class ids instead", name, found)
    if dtype.kind not in "iu" or len(shape) < 2 or math.prod(shape[:-2]) != 1:
        cause = "logits or other values; save their argmax as integers (height, width) instead"
        raise FileError(cause, name, found)
    if not 0 < min(shape) <= max(shape) <= MAX_SIDE:
        raise FileError(TOO_LARGE if min(shape) else "an empty array", name, found)


def _load_array(data: bytes, name: str) -> np.ndarray:
    check_array_header(io.BytesIO(data), name)
    try:
        array = np.load(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise FileError(NOT_AN_ARRAY, name) from error
    return array.reshape(array.shape[-2:])
