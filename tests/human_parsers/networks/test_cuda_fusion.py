"""cuDNN's fused kernels need a GPU, so tests/test_gpu.py has them. This checks the rewriting."""

import copy

import pytest
import torch

from human_parsers.heads import PUBLISHED_HEADS
from human_parsers.networks.cuda_fusion import can_fuse, fuse
from human_parsers.networks.folding import fold
from human_parsers.networks.resnet import Residual
from tests import models


@pytest.mark.parametrize("name", PUBLISHED_HEADS)
def test_a_fused_network_gives_the_same_logits_and_gradients(name):
    torch.manual_seed(0)
    network = models.config(name, 3, width=1 / 16, size=33).build().double()
    inputs = torch.randn(2, 3, 33, 33, dtype=torch.float64, requires_grad=True)
    network(inputs)  # moves the norms' statistics
    fold(network)
    fused = copy.deepcopy(network)
    fuse(fused)
    assert not any(isinstance(module, Residual) for module in fused.modules())
    logits = [model(inputs)["logits"] for model in (network, fused)]
    torch.testing.assert_close(*logits)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), inputs)[0] for x in logits))


def test_only_half_precision_on_cuda_is_fused(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "is_available", lambda: True)
    assert can_fuse(torch.device("cuda"), torch.float16)
    assert not can_fuse(torch.device("cuda"), torch.float32)
    assert not can_fuse(torch.device("cpu"), torch.bfloat16)
