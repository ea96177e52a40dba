"""The masks that a run saves, if it is asked to."""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from evaluator.results.provenance import SUBMISSION_FILE, SubmissionInfo
from evaluator.results.replacing import are_same_masks
from manifests.benchmark import stored_label
from manifests.conditions import parse_condition
from manifests.imaging.images import encode_png, read_file
from manifests.sources.photographs import RUN_KEY_FILE
from manifests.support.atomic import is_temporary, write_atomically
from manifests.support.errors import InputError
from manifests.support.records import read_toml, validated

WEIGHTS_FILE = ".weights-sha256"  # of a network that has no checkpoint


def masks_beside(result: Path) -> Path:
    """Where a run on photographs keeps its masks, and where a report's pictures look for them."""
    return result.with_name(f"{result.stem}-masks")


def read_mask(path: Path) -> np.ndarray:
    return np.array(stored_label(read_file(path), path), np.uint8)


def is_free_for(folder: Path, key: str) -> bool:
    """Whether it is absent, empty, or stamped with this key."""
    if not folder.exists() or all(map(is_temporary, os.listdir(folder))):
        return True
    stamp = folder / RUN_KEY_FILE
    return stamp.is_file() and stamp.read_text("utf-8") == key


class SavedPredictions:
    """A stamped folder that `score` accepts, and that holds the masks of one run only.

    Unless its masks `may_change`, one that exists is replaced only by an equal one. That protects
    the masks of a model that no hash identifies.
    """

    def __init__(
        self,
        folder: Path,
        key: str,
        ids: Sequence[str],
        *,
        weights_sha256: str | None,
        may_change: bool,
    ) -> None:
        self.folder = folder
        self.key = key
        self.ids = ids
        self.weights_sha256 = weights_sha256
        self.may_change = may_change

    def _is_ours(self) -> bool:
        """Tell whether the folder is free, or is stamped with this run's key and weights."""
        file = self.folder / WEIGHTS_FILE
        has_other_weights = file.is_file() and file.read_text() != self.weights_sha256
        return is_free_for(self.folder, self.key) and not has_other_weights

    def check(self, *, overwrite: bool) -> None:
        is_of_a_run = all(
            (self.folder / name).is_file() for name in (RUN_KEY_FILE, SUBMISSION_FILE)
        )
        if not (self._is_ours() or (overwrite and is_of_a_run)):
            raise InputError(
                f"{self.folder} holds other files, or the predictions of another model or setting. "
                "Choose a new folder for --save-predictions, or remove that one."
            )

    def begin(self, info: SubmissionInfo, *, afresh: bool) -> None:
        """Stamp the folder. Another run's masks, which `check` has let pass, are removed first."""
        if afresh or not self._is_ours():
            for folder in self._condition_folders():
                shutil.rmtree(folder, ignore_errors=True)
        else:
            info = info.keeping(self._stamp())
        write_atomically(self.folder / RUN_KEY_FILE, self.key)
        if self.weights_sha256:
            write_atomically(self.folder / WEIGHTS_FILE, self.weights_sha256)
        else:
            (self.folder / WEIGHTS_FILE).unlink(missing_ok=True)
        write_atomically(self.folder / SUBMISSION_FILE, info.to_toml())

    def _condition_folders(self) -> list[Path]:
        return [path for path in sorted(self.folder.glob("*")) if parse_condition(path.name)]

    def _stamp(self) -> SubmissionInfo:
        path = self.folder / SUBMISSION_FILE
        return validated(SubmissionInfo, read_toml(path) if path.is_file() else {}, path)

    def has(self, condition: str, rows: Iterable[int]) -> bool:
        return all(self._file(condition, row).is_file() for row in rows)

    def write(self, row: int, conditions: Sequence[str], masks: np.ndarray) -> None:
        for condition, mask in zip(conditions, masks, strict=True):
            file = self._file(condition, row)
            if not self.may_change and file.is_file() and not are_same_masks(read_mask(file), mask):
                raise InputError(
                    f"{file} differs from this model's mask, so it is another model's. Choose a "
                    "new folder for --save-predictions, or pass --overwrite to replace the masks."
                )
            write_atomically(file, encode_png(mask), durable=False)

    def read(self, condition: str, row: int) -> np.ndarray:
        return read_mask(self._file(condition, row))

    def _file(self, condition: str, row: int) -> Path:
        return self.folder / condition / f"{self.ids[row]}.png"
