"""The backbone's own rate, and SGD under the gradient scaler."""

import pytest
import torch
from safetensors.torch import load_file

from heteraug.recipes import load_recipe
from heteraug.training.initial_network import card_of, initial_network
from heteraug.training.optimizers import build_optimizer, settle_fusion
from manifests.sources.datasets import load_dataset
from tests.heteraug.tiny import (
    PLAIN,
    TINY,
)

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def test_the_backbone_has_a_rate_of_its_own(train):
    frozen = {"optimizer.backbone_learning_rate": 0}
    recipe = load_recipe(PLAIN, TINY | frozen)
    before = initial_network(recipe, card_of(recipe, load_dataset("lip")), pretrained=False)
    after = load_file(train(PLAIN, **frozen))
    moved = {
        name.split(".")[0]
        for name, value in before.named_parameters()
        if not torch.equal(value, after[name])
    }
    assert ("backbone" in moved, "fusion" in moved) == (False, True)


@pytest.mark.parametrize("begun_in", ["fp16", "fp32"])
def test_sgd_under_the_scaler_survives_a_skipped_first_step_and_a_change_of_precision(begun_in):
    network, cpu = torch.nn.Linear(64, 64, bias=False), torch.device("cpu")
    settings = {"optimizer.weight_decay": 0, "optimizer.learning_rate": 0.5}
    begun, optimizer = (
        build_optimizer(load_recipe("schp-lip-baseline", settings | {"precision": p}), network, cpu)
        for p in (begun_in, "fp16")
    )
    optimizer.load_state_dict(begun.state_dict())
    settle_fusion(optimizer)
    scaler, before = torch.amp.GradScaler("cpu"), network.weight.detach().clone()
    for slope in (torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale(slope * network.weight.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert torch.allclose(network.weight, before - 0.5)
