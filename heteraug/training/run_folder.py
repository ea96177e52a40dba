"""A training's folder: who owns it, its checkpoint, and its logs."""

import io
import json
import os
import pickle
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from heteraug.recipe import Recipe
from heteraug.recipes import differences, load_recipe, relative_path, relative_to
from heteraug.training.hooks import IN_MEMORY
from human_parsers.weights.checkpoints import LATEST_NAME, MODEL_NAME
from manifests.support.atomic import is_temporary, write_atomically
from manifests.support.errors import InputError, first_few
from manifests.support.records import read_text

# Mending a full GPU, an overflow or a slow run must not cost the epochs so far.
MAY_CHANGE = ("accumulate", "precision", "compile", "validation")
SAMPLE_KEY = "evaluation.sample"  # it may change even after the training: the result grows
RESUMED = "# Changed on resuming: "


class RunFolder:
    """With `resume`, the user vouches that the functions in memory are unchanged."""

    def __init__(self, path: Path, *, resume: bool = False) -> None:
        self.path = path
        self.resume = resume
        self.recipe = path / "recipe.toml"
        self.data = path / "data.sha256"
        self.code = path / "code.json"
        self.metrics = path / "metrics.jsonl"
        self.checkpoint = path / "checkpoint.pt"
        self.latest = path / LATEST_NAME
        self.model = path / MODEL_NAME
        self.result = path / "result.h5"
        self.before = path / "before.h5"  # the result of the model that was fine-tuned
        self.views = path / "views"

    def views_of(self, method: str | None, recipe: Recipe) -> Path:
        """The folder for this method's features. Any others, or unidentified ones, are removed."""
        own = self.views / f"{method}-{recipe.seed}-{recipe.accumulate}-{recipe.precision}"
        for folder in self.views.glob("*"):
            if folder != own or method is None:
                shutil.rmtree(folder)
        own.mkdir(parents=True, exist_ok=True)
        for name in filter(is_temporary, os.listdir(own)):  # of a run that was killed
            (own / name).unlink()
        return own

    def _allowed_changes(self, recipe: Recipe, data_digest: str, code: dict[str, str]) -> list[str]:
        """Refuse a folder that holds other files, or work of another recipe or on other data."""
        present = (
            [n for n in os.listdir(self.path) if not is_temporary(n)] if self.path.exists() else []
        )
        if present and not self.recipe.is_file():
            raise InputError(
                f"{self.path} holds other files ({first_few(present)}). Choose a new folder."
            )
        if not (self.checkpoint.exists() or self.model.exists()):
            return []  # nothing was learnt yet, as after a run that ran out of memory
        found = differences(load_recipe(self.recipe), recipe)
        found = [change for change in found if not change.startswith(f"{SAMPLE_KEY}:")]
        may_change = () if self.model.exists() else MAY_CHANGE
        allowed = [change for change in found if re.split("[.:]", change)[0] in may_change]
        changes = [change for change in found if change not in allowed]
        if self.data.is_file() and read_text(self.data).strip() != data_digest:
            changes.append("the training images or labels")
        changes += self._code_changes(code)
        if changes:
            raise InputError(
                f"{self.path} holds a training that differs in: {'; '.join(changes)}. "
                "Choose another --out, or continue it as it was begun."
            )
        earlier = [line for line in read_text(self.recipe).split("\n") if line.startswith(RESUMED)]
        return earlier + [RESUMED + change for change in allowed]

    def _code_changes(self, code: dict[str, str]) -> list[str]:
        before = json.loads(read_text(self.code)) if self.code.is_file() else {}
        # A file goes by its name, so that its folder may move.
        old, new = ([(Path(name).name, h) for name, h in found.items()] for found in (before, code))
        unhashed = [name for name, digest in new if digest == IN_MEMORY]
        if unhashed and not self.resume:
            return [
                f"{', '.join(unhashed)}, which may have changed, since no hash covers a function "
                "in memory (if it has not, pass resume=True)"
            ]
        names = dict.fromkeys(name for name, _ in sorted({*old} ^ {*new}))
        changes = [f"{name}, which has changed" for name in names]
        return changes or (["the order of its functions"] if old != new else [])

    def claim(
        self, recipe: Recipe, data_digest: str, code: dict[str, str], departures: list[str]
    ) -> None:
        """`code` has the hash of each function of the user's."""
        lines = [f"# Set for this run: {' '.join(line.split())}" for line in departures]
        comments = "".join(
            f"{line}\n" for line in lines + self._allowed_changes(recipe, data_digest, code)
        )
        write_atomically(self.recipe, comments + relative_to(recipe, self.path).to_toml())
        write_atomically(self.data, f"{data_digest}\n")
        if code:
            by_relative_path = {relative_path(name, self.path): code[name] for name in code}
            write_atomically(self.code, json.dumps(by_relative_path, indent=1))
        else:
            self.code.unlink(missing_ok=True)
        for name in filter(is_temporary, os.listdir(self.path)):  # of a run that was killed
            (self.path / name).unlink()

    def save(self, state: dict[str, Any]) -> None:
        buffer = io.BytesIO()  # torch reports a full disk as an internal error
        torch.save(state, buffer)
        write_atomically(self.checkpoint, buffer.getvalue())

    def load(self) -> dict[str, Any] | None:
        if not self.checkpoint.exists():
            return None
        try:
            return torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise InputError(f"{self.checkpoint} is damaged. Remove it to train afresh.") from error

    @contextmanager
    def logging(self, history: list[dict[str, float]], steps_done: int) -> Iterator[Any]:
        """Yield `log(record)`. What a killed run logged after its last checkpoint is dropped."""
        from torch.utils.tensorboard import SummaryWriter

        write_atomically(self.metrics, "".join(json.dumps(record) + "\n" for record in history))
        with (
            SummaryWriter(self.path / "tensorboard", purge_step=steps_done + 1) as events,
            open(self.metrics, "a", buffering=1) as lines,
        ):

            def log(record: dict[str, float]) -> None:
                lines.write(json.dumps(record) + "\n")
                for name in record.keys() - {"step"}:
                    events.add_scalar(name, record[name], record["step"])

            yield log
