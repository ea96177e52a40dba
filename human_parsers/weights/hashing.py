"""Hash the weights of a network in memory, which has no file to hash."""

import hashlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn


def weights_hash(network: nn.Module) -> str:
    """Return the SHA-256 of the network's parameters and buffers, in their order."""
    digest = hashlib.sha256()
    for tensor in _tensors_in(list(network.state_dict().values())):
        values = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        flat = values.cpu().flatten().clone(memory_format=torch.contiguous_format)
        digest.update(flat.view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _tensors_in(state: Any) -> Iterator[Tensor]:
    """Yield the tensors among a state dict's values.

    Tuples are searched too, because quantised layers store their tensors in them. A lazy layer's
    uninitialised parameters are skipped.
    """
    if isinstance(state, list | tuple):
        for part in state:
            yield from _tensors_in(part)
    elif isinstance(state, Tensor) and not nn.parameter.is_lazy(state):
        yield state
