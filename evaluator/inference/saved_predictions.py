"""The folder of predicted masks that a run writes for `--save-predictions`."""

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

WEIGHTS_FILE = ".weights-sha256"  # holds the weights' hash if the network has no checkpoint


def masks_folder_of(result: Path) -> Path:
    """Return the default folder for a result's masks: `<stem>-masks`, next to the result file.

    A run on unlabelled photographs saves its masks there, and a report reads them for its pictures.
    """
    return result.with_name(f"{result.stem}-masks")


def read_mask(path: Path) -> np.ndarray:
    """Read a saved mask file as class ids, uint8 (height, width)."""
    return np.array(stored_label(read_file(path), path), np.uint8)


def is_free_for(folder: Path, key: str) -> bool:
    """Return whether a run may write to the folder: it is absent, empty, or has the run's key."""
    if not folder.exists() or all(map(is_temporary, os.listdir(folder))):
        return True
    stamp = folder / RUN_KEY_FILE
    return stamp.is_file() and stamp.read_text("utf-8") == key


class SavedPredictions:
    """A folder of one run's predicted masks, in the layout that `score` accepts.

    The folder is marked with the run's key, so that masks of different runs are never mixed. Unless
    `may_change` is true, an existing mask can be replaced only by an equal one. This protects the
    masks of a model that no hash identifies.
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

    def _is_usable(self) -> bool:
        """Return whether the folder is unused, or is marked with this run's key and weights."""
        file = self.folder / WEIGHTS_FILE
        has_other_weights = file.is_file() and file.read_text() != self.weights_sha256
        return is_free_for(self.folder, self.key) and not has_other_weights

    def check(self, *, overwrite: bool) -> None:
        """Raise `InputError` if the folder holds anything other than this run's masks.

        With `overwrite`, another run's masks are allowed too, but a folder that no run wrote is
        not.
        """
        is_of_a_run = all(
            (self.folder / name).is_file() for name in (RUN_KEY_FILE, SUBMISSION_FILE)
        )
        if not (self._is_usable() or (overwrite and is_of_a_run)):
            raise InputError(
                f"{self.folder} holds other files, or the predictions of another model or setting. "
                "Choose a new folder for --save-predictions, or remove that one."
            )

    def begin(self, info: SubmissionInfo, *, from_scratch: bool) -> None:
        """Mark the folder with this run's key, and write its declarations to `submission.toml`.

        Existing masks are deleted first if they are another run's, or if `from_scratch` is true.
        Call `check` before this, to confirm that they may be deleted.
        """
        if from_scratch or not self._is_usable():
            for folder in self._condition_folders():
                shutil.rmtree(folder, ignore_errors=True)
        else:
            info = info.keeping(self._stored_declarations())
        write_atomically(self.folder / RUN_KEY_FILE, self.key)
        if self.weights_sha256:
            write_atomically(self.folder / WEIGHTS_FILE, self.weights_sha256)
        else:
            (self.folder / WEIGHTS_FILE).unlink(missing_ok=True)
        write_atomically(self.folder / SUBMISSION_FILE, info.to_toml())

    def _condition_folders(self) -> list[Path]:
        return [path for path in sorted(self.folder.glob("*")) if parse_condition(path.name)]

    def _stored_declarations(self) -> SubmissionInfo:
        path = self.folder / SUBMISSION_FILE
        return validated(SubmissionInfo, read_toml(path) if path.is_file() else {}, path)

    def has(self, condition: str, rows: Iterable[int]) -> bool:
        """Return whether all the given images have a saved mask in this condition."""
        return all(self._file(condition, row).is_file() for row in rows)

    def write(self, row: int, conditions: Sequence[str], masks: np.ndarray) -> None:
        """Save one image's masks (condition, height, width) as PNG files, one for each condition.

        Unless `may_change` is true, a mask that differs from an existing file raises `InputError`.
        """
        for condition, mask in zip(conditions, masks, strict=True):
            file = self._file(condition, row)
            if not self.may_change and file.is_file() and not are_same_masks(read_mask(file), mask):
                raise InputError(
                    f"{file} differs from this model's mask, so it is another model's. Choose a "
                    "new folder for --save-predictions, or pass --overwrite to replace the masks."
                )
            write_atomically(file, encode_png(mask), durable=False)

    def read(self, condition: str, row: int) -> np.ndarray:
        """Return the saved mask of the image with index `row`, in one condition."""
        return read_mask(self._file(condition, row))

    def _file(self, condition: str, row: int) -> Path:
        return self.folder / condition / f"{self.ids[row]}.png"
