"""Trainings that are scaled down to take a moment."""

import json

import pytest
import torch
from safetensors.torch import load_file

from heteraug.training.learner import Learner
from tests import models
from tests.support import write_split

TINY = {
    "network.depth": 18,
    "network.head_width": 0.0625,
    "network.pretrained": "",
    "preprocessing.size": 33,
    "geometry.crop": [33, 33],
    "batch_size": 2,
    "steps": 2,
}
CYCLES = {"schedule.warmup": 1, "schedule.cycles_start": 2, "schedule.cycle_length": 1}
PLAIN = "ce2p-lip-baseline"
OWN = {"network.architecture": f"{models.__file__}:small", "loss.decoder": 0, "loss.edge": 0}


def flags(settings):
    return [
        word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")
    ]


def write_training(
    root, count=5, layout=("train_images", "train_segmentations", "train_id.txt"), first_seed=120
):
    """By default, the pictures are others than any benchmark's."""
    images, labels, listing = layout
    return write_split(
        root,
        [f"t{n}" for n in range(count)],
        images=images,
        labels=labels,
        listing=listing,
        classes=7,
        first_seed=first_seed,
    )


def log_of(model):
    return [json.loads(line) for line in model.with_name("metrics.jsonl").read_text().splitlines()]


def same_weights(first, second):
    first, second = load_file(first), load_file(second)
    return all(torch.equal(first[key], second[key]) for key in first)


def stopping_at(step, monkeypatch):
    stops, real = [step], Learner.step

    def stopping(self, *arguments):
        if self.steps_done in stops:
            raise KeyboardInterrupt(stops.pop())
        return real(self, *arguments)

    monkeypatch.setattr(Learner, "step", stopping)
    return pytest.raises(KeyboardInterrupt)
