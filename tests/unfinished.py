"""A run and a training to interrupt. `python -m tests.unfinished FOLDER` stores them half done."""

import lzma
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import evaluator
import heteraug
from tests.heteraug.tiny import CYCLES, TINY, write_training
from tests.support import ROOT

FIRST, SECOND = ROOT / "tests/fixtures/0.1.0", ROOT / "tests/fixtures/0.2.0"
PLACE = "<the samples' folder>"  # stands for a path in the stored files


def run(folder):
    model = folder / "model.safetensors"
    model.write_bytes(lzma.decompress((FIRST / "schp.safetensors.xz").read_bytes()))
    options = {"set": {"class_map": [0, 1, 2]}, "flip": True, "attack": "pgd", "iterations": [1]}
    options |= {"out": folder / "run/result.h5", "save_predictions": folder / "run/masks"}
    return evaluator.run(FIRST / "folders", model, device="cpu", **options)


def train(folder):
    settings = TINY | CYCLES | {"steps": 8, "loss.decoder": 0, "loss.edge": 0}
    settings["network.architecture"] = f"{SECOND}/unfinished/network.py:build"
    source = write_training(folder / "source")
    return heteraug.train(
        "schp-lip-heteraug", source=source, out=folder / "training", set=settings, device="cpu"
    )


def move_paths(training, old, new):
    for file in (training / "recipe.toml", training / "code.json"):
        file.write_text(file.read_text().replace(str(old), str(new)))


def interrupted(method, after):
    """Patch a method, named by its path, so that Ctrl-C comes after so many calls."""
    patch, calls = mock.patch(method, autospec=True), iter(range(after - 1))
    real = patch.get_original()[0]

    def counting(*arguments):
        outcome = real(*arguments)
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return outcome

    return mock.patch(method, counting)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        with (
            interrupted("evaluator.inference.journal.Journal.write", 1),
            suppress(KeyboardInterrupt),
        ):
            run(scratch)
        with (
            mock.patch("heteraug.training.loop.SECONDS_BETWEEN_CHECKPOINTS", 0),
            interrupted("heteraug.training.learner.Learner.step", 5),
            suppress(KeyboardInterrupt),
        ):
            train(scratch)
        shutil.rmtree(scratch / "training/tensorboard")  # its file is named after the host
        move_paths(scratch / "training", SECOND, PLACE)
        for part in ("run", "training"):
            shutil.copytree(scratch / part, Path(sys.argv[1], part))
