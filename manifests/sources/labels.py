"""Decode a dataset's label files into arrays of class ids."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manifests.imaging.class_maps import IGNORE, Evidence, Reading, decode_class_map, present_values
from manifests.imaging.images import read_file
from manifests.sources.datasets import Dataset
from manifests.sources.matlab import MAT_SIGNATURE, read_matlab_label
from manifests.support.errors import FileError


@dataclass(frozen=True)
class LabelReader:
    """A reader that decodes a dataset's label files and maps their pixel values to class ids.

    Attributes:
        classes: The number of classes.
        class_of_stored: The class id, or 255, for each valid pixel value in a label file.
        reading: How palette and colour files are converted to pixel values.
    """

    classes: int
    class_of_stored: dict[int, int]
    reading: Reading

    @classmethod
    def of(cls, dataset: Dataset) -> "LabelReader":
        """Return a label reader for a dataset, which reads palette PNGs by their indices.

        `survey` replaces the reader's `reading` if the label files turn out to need another.
        """
        table = dataset.class_of_stored
        return cls(len(dataset.classes), table, Reading(frozenset(table)))

    def read(self, path: Path, evidence: Evidence | None = None) -> np.ndarray:
        """Read a label file, and return class ids or 255 (ignore) as uint8 (height, width).

        The file's palette indices and colours are added to `evidence`, if it is given. Raises
        `FileError` for a pixel value that has no class.
        """
        data = read_file(path)
        if data.startswith(MAT_SIGNATURE):
            stored = read_matlab_label(data, path)
        else:
            stored = self.reading.numbers(decode_class_map(data, path), path, evidence=evidence)
        present = present_values(stored)
        if stray := [value for value in present if value not in self.class_of_stored]:
            cause = (
                f"label with a value that is neither a class id (0 to {self.classes - 1}) nor 255, "
                "or that label_map lacks; check that you named the right dataset"
            )
            raise FileError(cause, path, f"value {stray[-1]}")
        if all(self.class_of_stored[value] == value for value in present):
            return stored.astype(np.uint8, copy=False)
        table = np.full(256, IGNORE, np.uint8)
        table[present] = [self.class_of_stored[value] for value in present]
        return table[stored]
