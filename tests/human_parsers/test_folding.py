import copy

import pytest
import torch

from human_parsers.network_config import NetworkConfig
from human_parsers.networks import ARCHITECTURES
from human_parsers.networks.folding import fold


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize("size", [(33, 49), (113, 130)])  # maps smaller and larger than the pools
def test_folding_keeps_the_logits_and_their_gradient(name, size):
    torch.manual_seed(0)
    shape = NetworkConfig(classes=3, depth=18, head_width=1 / 16, input_size=size)
    network = ARCHITECTURES[name].build(shape).double()
    inputs = torch.randn(2, 3, *size, dtype=torch.float64, requires_grad=True)
    network(inputs)  # moves the norms' statistics
    folded = copy.deepcopy(network.eval())
    fold(folded)
    logits = [model(inputs)["logits"] for model in (network, folded)]
    torch.testing.assert_close(*logits, rtol=0, atol=1e-12)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), inputs)[0] for x in logits), rtol=0, atol=1e-12
    )
