"""The masks that a run saves, if it is asked to."""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from evaluator.plan import Plan
from evaluator.results.provenance import SUBMISSION_FILE, SubmissionInfo
from manifests.benchmark import stored_label
from manifests.conditions import parse_condition
from manifests.imaging.images import encode_png, read_file
from manifests.sources.photographs import RUN_KEY_FILE
from manifests.support.atomic import is_temporary, write_atomically
from manifests.support.console import note
from manifests.support.errors import InputError, first_few
from manifests.support.records import read_toml, validated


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
    """A stamped folder that `score` accepts, and that holds the masks of one run only."""

    def __init__(self, folder: Path, key: str, ids: Sequence[str]) -> None:
        self.folder = folder
        self.key = key
        self.ids = ids

    def check(self) -> None:
        if not is_free_for(self.folder, self.key):
            raise InputError(
                f"{self.folder} holds other files, or the predictions of another model or setting. "
                "Choose a new folder for --save-predictions, or remove that one."
            )

    def check_replaceable(self, info: SubmissionInfo, plan: Plan) -> None:
        """Before the masks are made afresh: those that are here must all be made again."""
        lost = [
            folder.name
            for folder in self._condition_folders()
            if set(folder.glob("*.png")) - set(self._files_in(plan, folder.name))
        ]
        if lost := [*lost, *info.left_out_of(self._stamp())]:
            raise InputError(
                f"{self.folder} holds masks or declarations that this run would remove and not "
                f"make again ({first_few(lost)}). Choose a new folder for --save-predictions or, "
                "if the model is unchanged, pass --resume."
            )

    def begin(self, info: SubmissionInfo, *, afresh: bool) -> None:
        write_atomically(self.folder / RUN_KEY_FILE, self.key)
        if earlier := self._condition_folders() if afresh else []:
            note(f"The masks in {self.folder} are made afresh: no hash shows the model unchanged.")
        for folder in earlier:
            shutil.rmtree(folder, ignore_errors=True)
        write_atomically(self.folder / SUBMISSION_FILE, info.keeping(self._stamp()).to_toml())

    def _condition_folders(self) -> list[Path]:
        return [path for path in sorted(self.folder.glob("*")) if parse_condition(path.name)]

    def _stamp(self) -> SubmissionInfo:
        path = self.folder / SUBMISSION_FILE
        return validated(SubmissionInfo, read_toml(path) if path.is_file() else {}, path)

    def has(self, condition: str, rows: Iterable[int]) -> bool:
        return all(self._file(condition, row).is_file() for row in rows)

    def write(self, row: int, conditions: Sequence[str], masks: np.ndarray) -> None:
        for condition, mask in zip(conditions, masks, strict=True):
            write_atomically(self._file(condition, row), encode_png(mask), durable=False)

    def read(self, condition: str, row: int) -> np.ndarray:
        return read_mask(self._file(condition, row))

    def _file(self, condition: str, row: int) -> Path:
        return self.folder / condition / f"{self.ids[row]}.png"

    def _files_in(self, plan: Plan, condition: str) -> list[Path]:
        rows = plan.rows_of(condition) if condition in plan.conditions else ()
        return [self._file(condition, row) for row in rows]
