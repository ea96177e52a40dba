"""A new backbone or head is one class and one registration."""

import pytest
import torch
from torch import nn

import human_parsers
from heteraug.network_settings import shared_fields
from human_parsers.backbones import BACKBONES, Backbone, InputNormalisation
from human_parsers.heads import HEADS, Head
from human_parsers.network_config import NetworkConfig
from human_parsers.networks.blocks import Stages
from human_parsers.transforms.preprocessing import Preprocessing
from manifests import InputError
from manifests.support.records import validated
from tests import models
from tests.models import logits_of


class Convolution(Stages):
    def __init__(self, kernel):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, kernel)
        self.channels = [8] * 4

    def forward(self, images):
        return [self.conv(images)] * 4


class OneLayer(Backbone):
    kernel: int = 1

    def build(self, input_size, published):
        return Convolution(self.kernel)

    def load_pretrained(self, module, file, input_size):
        return InputNormalisation()


class Probe(nn.Module):
    def __init__(self, backbone, stage, classes):
        super().__init__()
        self.backbone = backbone
        self.stage = stage
        self.out = nn.Conv2d(backbone.channels[stage], classes, 1)

    def forward(self, images):
        return {"logits": self.out(self.backbone(images)[self.stage])}


class Linear(Head):
    TITLE = "Linear"

    stage: int = 3

    def build(self, backbone, classes, input_size):
        return Probe(backbone.build(input_size, None), self.stage, classes)


@pytest.fixture(autouse=True)
def registration(monkeypatch):
    monkeypatch.setitem(BACKBONES, "one-layer", OneLayer)
    monkeypatch.setitem(HEADS, "linear", Linear)


@pytest.mark.parametrize("head", [{"name": "linear", "stage": 0}, {"name": "pspnet"}])
def test_a_checkpoint_keeps_the_settings_of_a_new_backbone_and_head(head, tmp_path):
    config = NetworkConfig(backbone={"name": "one-layer", "kernel": 3}, head=head, classes=2)
    network = config.build().eval()
    models.save(network, config, "ab", tmp_path / "m", Preprocessing(**models.PLAIN))
    parser = human_parsers.load(tmp_path / "m", device="cpu")
    inputs = torch.randn(1, 3, 9, 9)
    assert torch.allclose(logits_of(parser, inputs), network(inputs)["logits"], atol=1e-4)


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        ({"name": "one-layer", "depth": 18}, "backbone.depth: unknown key"),
        ({"name": "resnet", "depth": 34}, "backbone.depth: Input should be 18, 50 or 101"),
        ({"name": "vgg"}, "resnet, timm"),
        ({"name": "resnet:50"}, "backbone must be named like resnet, not 'resnet:50'"),
        ({"name": "timm"}, "backbone must be named like timm:convnext_tiny, not 'timm'"),
    ],
)
def test_each_backbone_takes_only_its_own_settings(backbone, message):
    table = {"backbone": backbone, "head": {"name": "linear"}, "classes": 2}
    with pytest.raises(InputError, match=message):
        validated(NetworkConfig, table, "card")


def test_a_new_kind_cannot_change_the_default_of_anothers_key():
    class Shallow(OneLayer):
        depth: int = 2

    assert {"kernel", "depth"} < shared_fields([*BACKBONES.values(), *HEADS.values()]).keys()
    with pytest.raises(TypeError, match=r"Shallow\.depth"):
        shared_fields([*BACKBONES.values(), Shallow])
