"""Turn a dataset's label files into class ids."""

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
    classes: int
    class_of_stored: dict[int, int]
    reading: Reading

    @classmethod
    def of(cls, dataset: Dataset) -> "LabelReader":
        """It takes a palette PNG's indices, until a survey has settled its `reading`."""
        table = dataset.class_of_stored
        return cls(len(dataset.classes), table, Reading(frozenset(table)))

    def read(self, path: Path, evidence: Evidence | None = None) -> np.ndarray:
        """Class ids or 255, as uint8 (height, width)."""
        data = read_file(path)
        if data.startswith(MAT_SIGNATURE):
            stored = read_matlab_label(data, path)
        else:
            stored = self.reading.numbers(decode_class_map(data, path), path, evidence=evidence)
        present = present_values(stored)
        if stray := [value for value in present if value not in self.class_of_stored]:
            cause = (
                f"label with values outside 0 to {self.classes - 1} and 255, or that label_map "
                "lacks; is the dataset right?"
            )
            raise FileError(cause, path, f"value {stray[-1]}")
        if all(self.class_of_stored[value] == value for value in present):
            return stored.astype(np.uint8, copy=False)
        table = np.full(256, IGNORE, np.uint8)
        table[present] = [self.class_of_stored[value] for value in present]
        return table[stored]
