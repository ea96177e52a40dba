import copy

import pytest
import torch

from human_parsers.heads import PUBLISHED_HEADS
from human_parsers.networks.folding import fold
from tests import models


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED_HEADS)
@pytest.mark.parametrize("size", [(33, 49), (113, 130)])  # maps smaller and larger than the pools
def test_folding_keeps_the_logits_and_their_gradient(name, size):
    torch.manual_seed(0)
    config = models.config(name, 3, width=1 / 16, size=size)
    network = config.build().double()
    inputs = torch.randn(2, 3, *size, dtype=torch.float64, requires_grad=True)
    network(inputs)  # moves the norms' statistics
    folded = copy.deepcopy(network.eval())
    fold(folded)
    logits = [model(inputs)["logits"] for model in (network, folded)]
    torch.testing.assert_close(*logits, rtol=0, atol=1e-12)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), inputs)[0] for x in logits), rtol=0, atol=1e-12
    )
