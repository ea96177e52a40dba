"""Our DINOv2 against Hugging Face's own, on the published weights."""

import pytest
import torch

from human_parsers.backbones import DINOV2_SIZES, Dinov2Backbone
from human_parsers.network_config import NetworkConfig
from manifests import InputError
from tests.support import dinov2_or_skip, photo

NAME = "dinov2-small"
SOURCE = f"facebook/{NAME}", DINOV2_SIZES[NAME].revision


@pytest.mark.slow
@pytest.mark.parametrize("size", [(70, 98), (518, 518)])
def test_its_stages_are_the_normed_tokens_of_transformers_model(size):
    from transformers import Dinov2Model

    dinov2_or_skip(NAME)
    backbone = Dinov2Backbone(name=NAME, blocks=(1, 2) if size[0] > 100 else (3, 12))
    ours = backbone.build(size, None)
    backbone.load_pretrained(ours, None, size)
    theirs = Dinov2Model.from_pretrained(SOURCE[0], revision=SOURCE[1])
    theirs.encoder.layer = theirs.encoder.layer[: backbone.blocks[-1]]
    images = torch.tensor(photo(*size)).permute(2, 0, 1)[None] / 64 - 2
    with torch.no_grad():
        states = theirs(images, output_hidden_states=True).hidden_states
        for block, stage in zip(backbone.blocks, ours(images), strict=True):
            assert stage.shape[2:] == (size[0] // 14, size[1] // 14)
            expected = theirs.layernorm(states[block])[:, 1:]
            assert torch.allclose(stage.flatten(2).mT, expected, atol=1e-3)


def network(head, blocks):
    backbone = {"name": NAME, "blocks": blocks}
    return NetworkConfig(backbone=backbone, head={"name": head}, classes=3).build().eval()


def test_any_size_is_taken_to_whole_patches():
    assert network("patch", [1])(torch.zeros(1, 3, 33, 5))["logits"].shape == (1, 3, 8, 4)


def test_a_published_head_takes_four_of_its_blocks():
    assert network("ce2p", [1, 2, 3, 4])(torch.zeros(1, 3, 28, 28))["logits"].shape == (1, 3, 2, 2)
    with pytest.raises(InputError, match="4 stages"):
        network("ce2p", [1])
    with pytest.raises(ValueError, match="rising order"):
        network("patch", [2, 1])
