"""A training's folder: who owns it, its checkpoint, and its logs."""

import io
import json
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from heteraug.recipe import Recipe, differences
from human_parsers.models.checkpoints import MODEL_NAME
from manifests.support.atomic import is_temporary, write_atomically
from manifests.support.errors import InputError, first_few
from manifests.support.records import format_toml, read_text, read_toml, validated

# The ways out of a full GPU and of an overflow, which must not cost the epochs so far.
MAY_CHANGE = ("accumulate:", "precision:")
RESUMED = "# Changed on resuming: "


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe, self.data = path / "recipe.toml", path / "data.sha256"
        self.checkpoint, self.metrics = path / "checkpoint.pt", path / "metrics.jsonl"
        self.model, self.result = path / MODEL_NAME, path / "result.h5"

    def _allowed_changes(self, recipe: Recipe, data_digest: str) -> list[str]:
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
        found = differences(validated(Recipe, read_toml(self.recipe), self.recipe), recipe)
        allowed = [] if self.model.exists() else [c for c in found if c.startswith(MAY_CHANGE)]
        changes = [change for change in found if change not in allowed]
        if self.data.is_file() and read_text(self.data).strip() != data_digest:
            changes.append("the training images or labels")
        if changes:
            raise InputError(
                f"{self.path} holds a training that differs in: {'; '.join(changes)}. "
                "Choose another --out, or repeat that command to continue it."
            )
        earlier = [line for line in read_text(self.recipe).split("\n") if line.startswith(RESUMED)]
        return earlier + [RESUMED + change for change in allowed]

    def claim(self, recipe: Recipe, data_digest: str, departures: list[str]) -> None:
        lines = [f"# Set for this run: {' '.join(line.split())}" for line in departures]
        comments = "".join(
            f"{line}\n" for line in lines + self._allowed_changes(recipe, data_digest)
        )
        write_atomically(self.recipe, comments + format_toml(recipe.model_dump(mode="json")))
        write_atomically(self.data, f"{data_digest}\n")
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
