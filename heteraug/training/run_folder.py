"""The output folder of a training: its checkpoint, its logs, and the checks before resuming."""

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

# These keys may change on resuming, so that fixing an out-of-memory error, an overflow or a slow
# run does not lose the epochs so far.
MAY_CHANGE = ("accumulate", "precision", "compile", "validation")
SAMPLE_KEY = "evaluation.sample"  # may change even after training, which extends the result
RESUMED = "# Changed on resuming: "


class RunFolder:
    """The output folder of a training, with the paths of its recipe, checkpoint, model and logs.

    With `resume`, the user confirms that any in-memory functions, which cannot be hashed, are the
    same as in the earlier run.
    """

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
        """Create and return the folder that caches this training's frozen backbone features.

        Features that were cached with other settings are deleted. If the hash `method` is None, no
        cache can be verified, so all are deleted.
        """
        own = self.views / f"{method}-{recipe.seed}-{recipe.accumulate}-{recipe.precision}"
        for folder in self.views.glob("*"):
            if folder != own or method is None:
                shutil.rmtree(folder)
        own.mkdir(parents=True, exist_ok=True)
        for name in filter(is_temporary, os.listdir(own)):  # left by a run that was killed
            (own / name).unlink()
        return own

    def _allowed_changes(self, recipe: Recipe, data_digest: str, code: dict[str, str]) -> list[str]:
        """Return comment lines for `recipe.toml` that record the settings changed on resuming.

        Raise `InputError` if the folder holds unrelated files, or a training with another recipe,
        other data or other code.
        """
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
                "Choose another --out, or resume it with its original settings."
            )
        earlier = [line for line in read_text(self.recipe).split("\n") if line.startswith(RESUMED)]
        return earlier + [RESUMED + change for change in allowed]

    def _code_changes(self, code: dict[str, str]) -> list[str]:
        """Return a phrase for each user function or model that may differ from the last run's."""
        before = json.loads(read_text(self.code)) if self.code.is_file() else {}
        # Files are compared by name and not by path, so that their folder may move.
        old, new = ([(Path(name).name, h) for name, h in found.items()] for found in (before, code))
        unhashed = [
            "the module" if name == IN_MEMORY else name
            for name, digest in new
            if digest == IN_MEMORY
        ]
        if unhashed and not self.resume:
            return [
                f"{', '.join(unhashed)}, which may have changed, because a function or module in "
                "memory cannot be checked (if it is unchanged, pass resume=True)"
            ]
        names = dict.fromkeys(name for name, _ in sorted({*old} ^ {*new}))
        changes = [f"{name}, which has changed" for name in names]
        return changes or (["the order of the custom functions"] if old != new else [])

    def claim(
        self, recipe: Recipe, data_digest: str, code: dict[str, str], departures: list[str]
    ) -> None:
        """Record this training's recipe and hashes in the folder, unless it holds other work.

        In that case, raise `InputError`. `code` has the hash of each user-supplied function and
        model. `departures` lists the overridden settings, which are saved as comments in the
        recipe.
        """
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
        for name in filter(is_temporary, os.listdir(self.path)):  # left by a run that was killed
            (self.path / name).unlink()

    def save(self, state: dict[str, Any]) -> None:
        """Write the training state to the checkpoint file atomically."""
        buffer = io.BytesIO()  # torch reports a full disk as an internal error
        torch.save(state, buffer)
        write_atomically(self.checkpoint, buffer.getvalue())

    def load(self) -> dict[str, Any] | None:
        """Return the training state from the checkpoint file, or None if there is no checkpoint."""
        if not self.checkpoint.exists():
            return None
        try:
            return torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise InputError(
                f"{self.checkpoint} is damaged. Remove it to train from scratch."
            ) from error

    @contextmanager
    def logging(self, history: list[dict[str, float]], steps_done: int) -> Iterator[Any]:
        """Yield a function `log(record)` that writes metrics to `metrics.jsonl` and TensorBoard.

        Anything that an interrupted run logged after its last checkpoint is discarded first.
        """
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
