"""Batch norms on several GPUs, and in a frozen backbone."""

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from heteraug.recipes import load_recipe
from heteraug.training.initial_network import card_of, initial_network
from heteraug.training.norms import synchronised
from manifests import InputWarning
from manifests.sources.datasets import load_dataset
from tests.heteraug.tiny import CYCLES, TINY
from tests.support import TIMM_SETUP, python

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

TIMM_NETWORKS = """
import timm
from heteraug.training.norms import synchronised

for name in ("mobilenetv3_small_050", "regnetx_002", "resnet10t"):
    network, images = timm.create_model(name, features_only=True), torch.randn(2, 3, 32, 32)
    expected = network(images)[-1]
    network = synchronised(network)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())
    torch.testing.assert_close(network(images)[-1], expected)
"""


@pytest.mark.slow
def test_timms_networks_are_the_same_once_their_norms_are_synchronised():
    python("-c", TIMM_SETUP + TIMM_NETWORKS)


def test_a_norm_with_a_forward_of_its_own_is_kept():
    class Rectifying(nn.BatchNorm2d):
        def forward(self, inputs):
            return super().forward(inputs).relu()

    with pytest.warns(InputWarning, match="Rectifying has its own forward"):
        network = synchronised(nn.Sequential(nn.BatchNorm2d(3), Rectifying(3)))
    assert list(map(type, network)) == [nn.SyncBatchNorm, Rectifying]


@pytest.mark.slow
def test_a_frozen_backbone_stays_whole_also_through_self_correction(train):
    settings = CYCLES | {"steps": 8, "network.frozen": True}
    recipe = load_recipe("schp-lip-baseline", TINY | settings)
    first = initial_network(recipe, card_of(recipe, load_dataset("lip")), pretrained=False)
    last = load_file(train("schp-lip-baseline", **settings))
    moved = {key for key, value in first.state_dict().items() if not torch.equal(value, last[key])}
    assert not any(key.startswith("backbone.") for key in moved)
    assert any(key.endswith("running_mean") for key in moved)


def test_a_rate_of_zero_names_the_way_to_freeze(train):
    with pytest.warns(InputWarning, match=r"network\.frozen = true"):
        train(**{"optimizer.backbone_learning_rate": 0})
