"""A key that would have no effect is named."""

import pytest
import torch

from heteraug.recipes import load_recipe
from manifests import InputWarning
from tests.heteraug.tiny import (
    OWN,
    PLAIN,
)

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


class WithSide(torch.nn.Conv2d):
    def __init__(self, classes):
        super().__init__(3, classes, 1)

    def forward(self, images):
        return {"out": super().forward(images), "aux": super().forward(-images)}


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        (PLAIN, {"schedule.cycle_length": 3}, "cycle_length has no effect under poly"),
        (PLAIN, {"augment.mix": False}, "mix has no effect without image_aware"),
        ("schp-lip-baseline", {}, "no self-correction cycle.*shrink_from"),
        (
            PLAIN,
            {"network.architecture": f"{__file__}:WithSide"},
            "ignores the network's outputs .'aux'",
        ),
    ],
)
def test_what_would_have_no_effect_is_said(train, recipe, changes, message):
    with pytest.warns(InputWarning, match=message):
        train(recipe, **OWN | changes)


@pytest.mark.parametrize(
    ("network", "unread"),
    [
        ({}, []),
        ({"backbone": "timm:resnet18"}, ["depth", "stem"]),
        ({"architecture": "net.py:build"}, ["depth", "stem", "output_stride", "head_width"]),
    ],
)
def test_the_keys_of_other_backbones_and_heads_are_unread(network, unread):
    of_dinov2 = ["blocks", "head_channels", "head_depth"]
    found = load_recipe(PLAIN, {"network": network}).network.unread_keys
    assert sorted(found) == sorted(unread + of_dinov2)
