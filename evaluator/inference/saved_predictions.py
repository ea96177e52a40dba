"""The masks that a run saves, if it is asked to."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from evaluator.results.provenance import SUBMISSION_FILE, SubmissionInfo
from manifests.conditions import parse_condition
from manifests.imaging.images import encode_png
from manifests.support.atomic import is_temporary, write_atomically
from manifests.support.errors import InputError

KEY_FILE = ".run-key"


class SavedPredictions:
    """A stamped folder that `score` accepts, and that holds the masks of one run only."""

    def __init__(self, folder: Path, key: str) -> None:
        self.folder = folder
        self.key = key

    def check(self) -> None:
        present = os.listdir(self.folder) if self.folder.exists() else []
        names = [name for name in present if not is_temporary(name)]
        if names and not (KEY_FILE in names and (self.folder / KEY_FILE).read_text() == self.key):
            raise InputError(
                f"{self.folder} holds other files, or the predictions of another model or setting. "
                "Choose a new folder for --save-predictions."
            )

    def begin(self, info: SubmissionInfo, *, afresh: bool) -> None:
        write_atomically(self.folder / KEY_FILE, self.key)
        if afresh:
            for name in filter(parse_condition, os.listdir(self.folder)):
                shutil.rmtree(self.folder / name, ignore_errors=True)
        write_atomically(self.folder / SUBMISSION_FILE, info.to_toml())

    def has(self, condition: str, ids: Sequence[str]) -> bool:
        return all(self._file(condition, image_id).is_file() for image_id in ids)

    def write(self, image_id: str, conditions: Sequence[str], masks: np.ndarray) -> None:
        for condition, mask in zip(conditions, masks, strict=True):
            write_atomically(self._file(condition, image_id), encode_png(mask), durable=False)

    def _file(self, condition: str, image_id: str) -> Path:
        return self.folder / condition / f"{image_id}.png"
