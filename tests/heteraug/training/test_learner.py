"""What one step does, and how it is run."""

import math
from contextlib import nullcontext

import pytest
import torch

from heteraug.recipes import load_recipe
from heteraug.training import lovasz
from heteraug.training.initial_network import card_of, initial_network
from heteraug.training.learner import Learner
from heteraug.training.losses import consistency
from manifests.sources.datasets import load_dataset
from tests.heteraug.tiny import (
    OWN,
    PLAIN,
    TINY,
    log_of,
    same_weights,
)
from tests.operations import Operations

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def test_consistency_is_the_mean_divergence_from_the_views_mean_on_labelled_pixels(train):
    views = [torch.tensor([[[[a, 9.0]], [[1 - a, 1.0]]]]).log() for a in (0.5, 0.25, 0.75)]
    expected = 2 / 3 * (0.25 * math.log(0.5) + 0.75 * math.log(1.5))
    assert consistency(views, torch.tensor([[[0, 255]]])).item() == pytest.approx(expected)
    assert (
        log_of(train("ce2p-lip-heteraug", **OWN, **{"loss.consistency": 12}))[-1]["consistency"] > 0
    )


@pytest.mark.parametrize("cycles", [0, 1])
def test_a_step_reads_no_value_back(cycles, monkeypatch):
    """This matters on a GPU, so the step takes the Lovász routine that a GPU does."""
    monkeypatch.setattr(lovasz, "_slopes_class_by_class", lovasz._slopes_in_one_sort)
    augment = {"prime": 1, "waves": 1, "grid_mask": 1, "model_aware": 1}
    recipe = load_recipe("schp-lip-heteraug", TINY | {"augment": augment, "loss.consistency": 1})
    network = initial_network(recipe, card_of(recipe, load_dataset("lip")), pretrained=False)
    learner = Learner(recipe, network, 20, torch.device("cpu"))
    learner.cycles = cycles
    batch = torch.randint(256, (2, 33, 33, 3), dtype=torch.uint8), torch.randint(20, (2, 33, 33))
    with Operations() as operations:
        learner.step(iter([batch]), 1e-3)
    assert (operations.reads, operations.by_name["sort"]) == ({}, 2)


def test_compile_is_used_and_trains_the_same_weights(train, monkeypatch):
    graphs, real = [], torch.compile
    monkeypatch.setattr(
        torch,
        "compile",
        lambda model: real(model, backend=lambda g, _: graphs.append(g) or g.forward),
    )
    assert same_weights(train(PLAIN, **OWN, compile=True), train(PLAIN, "plain", **OWN))
    assert graphs


@pytest.mark.parametrize("in_callers_autocast", [False, True])
def test_mixed_precision_learns_as_fp32_does(train, in_callers_autocast):
    settings = OWN | {"steps": 20, "optimizer.learning_rate": 0.2}
    exact = log_of(train(PLAIN, "exact", **settings))
    with torch.autocast("cpu") if in_callers_autocast else nullcontext():
        mixed = log_of(train(PLAIN, "mixed", precision="bf16", **settings))
    assert exact[-1]["loss"] < exact[0]["loss"] - 0.5
    assert mixed[-1]["loss"] == pytest.approx(exact[-1]["loss"], abs=0.05)
