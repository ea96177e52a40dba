"""Load weights strictly, so that no tensor is missing, unexpected or of the wrong shape."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import nn

from human_parsers.weights.checkpoints import State
from manifests.support.errors import InputError, first_few


def load_strictly(
    network: nn.Module, state: State, origin: object, key_in_state: Callable[[str], str] = str
) -> None:
    """Load `state` into the network, or raise `InputError` if any tensor does not match.

    The error names `origin`, and lists the tensors that are missing, unexpected or of the wrong
    shape. `num_batches_tracked` may be missing. `key_in_state` maps each of the network's keys to
    its key in `state`.
    """
    wanted = network.state_dict()
    keys = {key: key_in_state(key) for key in wanted}
    counters = {key: torch.tensor(0) for key in wanted if key.endswith("num_batches_tracked")}
    found = counters | {ours: state[theirs] for ours, theirs in keys.items() if theirs in state}
    problems = {
        "missing": [keys[key] for key in wanted if key not in found],
        "unexpected": sorted(state.keys() - keys.values()),
        "of another shape": [
            f"{keys[key]} is {list(tensor.shape)}, not {list(wanted[key].shape)}"
            for key, tensor in found.items()
            if tensor.shape != wanted[key].shape
        ],
    }
    if lines := [f"\n  {len(v)} {kind}: {first_few(v)}" for kind, v in problems.items() if v]:
        raise InputError(f"The tensors of {origin} do not fit the network:{''.join(lines)}")
    on_meta = any(tensor.is_meta for tensor in wanted.values())
    network.load_state_dict({k: v.to(wanted[k].dtype) for k, v in found.items()}, assign=on_meta)


def load_renamed(
    network: nn.Module, state: State, origin: object, names: Mapping[str, str]
) -> None:
    """Load `state` strictly into a network whose layers have different names from the checkpoint's.

    `names` maps each of the network's layers, or individual tensors, to its name in `state`.
    """
    load_strictly(network, state, origin, partial(renamed_key, names))


def renamed_key(names: Mapping[str, str], key: str) -> str:
    """Return the name that one of the network's tensors has in the checkpoint."""
    layer, _, tensor = key.rpartition(".")
    return names.get(key) or f"{names[layer]}.{tensor}"


def has_batch_counters(state: State) -> bool:
    """Return whether a state dict has any `num_batches_tracked` buffer.

    BatchNorm has saved that buffer since PyTorch 0.4.1 and InPlaceABN does not, so it helps to tell
    their checkpoints apart.
    """
    return any(key.endswith("num_batches_tracked") for key in state)
