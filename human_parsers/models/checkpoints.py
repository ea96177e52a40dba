"""Read checkpoint files without running anything in them, and write our own."""

import argparse
import json
import pickle
import re
import struct
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from human_parsers.networks.config import NetworkConfig
from human_parsers.transforms.preprocessing import Preprocessing
from manifests.support.atomic import write_atomically
from manifests.support.errors import InputError, first_few
from manifests.support.records import Record, check_format_version, validated

State = dict[str, Tensor]

MODEL_NAME = "model.safetensors"
METADATA_KEY = "human-parsing-c"
FORMAT_VERSION = 1
WRAPPING_KEYS = ("state_dict", "model_state_dict", "model")
WRAPPING_PREFIXES = ("module.", "_orig_mod.", "model.")
DAMAGED = "is truncated, damaged or not a checkpoint. Download it again."


class Card(Record):
    """What our own checkpoints carry beside their weights."""

    format_version: Literal[1] = 1
    architecture: str  # a built-in one, or file.py:factory
    shape: NetworkConfig
    class_names: tuple[str, ...]
    preprocessing: Preprocessing


class Checkpoint(NamedTuple):
    state: State
    card: Card | None


def write_checkpoint(network: nn.Module, card: Card, path: Path) -> None:
    state = {key: v.detach().cpu().contiguous().clone() for key, v in network.state_dict().items()}
    write_atomically(path, safetensors.torch.save(state, {METADATA_KEY: card.model_dump_json()}))


def read_checkpoint(path: Path) -> Checkpoint:
    with open(path, "rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"  # a JSON header, after its length
    return _read_safetensors(path) if is_safetensors else Checkpoint(_read_pickle(path), None)


def _read_safetensors(path: Path) -> Checkpoint:
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(METADATA_KEY)
            state = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        values = json.loads(text) if text else None
    except (safetensors.SafetensorError, ValueError) as error:
        raise InputError(f"{path} {DAMAGED}") from error
    if values is None:
        return Checkpoint(state, None)
    check_format_version(values.get("format_version"), FORMAT_VERSION, path)
    return Checkpoint(state, validated(Card, values, path))


def _harmless_globals() -> list[Any]:
    """NumPy's numbers and argparse's namespace, which training scripts save beside weights."""
    scalar = np.float64(0).__reduce__()[0]
    spellings = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    return [
        argparse.Namespace,
        np.dtype,
        *spellings,
        *{type(np.dtype(c)) for c in "?bhilqBHILQefd"},
    ]


def _read_pickle(path: Path) -> State:
    try:
        with torch.serialization.safe_globals(_harmless_globals()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with open(path, "rb") as file:
                content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(
                f"{path} holds an object, {named[1]}, that could run code, so it is not opened. "
                "In an environment that trusts it, save its state_dict alone."
            ) from error
        raise InputError(f"{path} {DAMAGED}") from error
    except (RuntimeError, EOFError, OSError, ValueError, LookupError, struct.error) as error:
        raise InputError(f"{path} {DAMAGED}") from error
    if isinstance(content, Mapping):
        inner = (content[key] for key in WRAPPING_KEYS if isinstance(content.get(key), Mapping))
        state = {k: v for k, v in next(inner, content).items() if isinstance(v, Tensor)}
        if state:
            return state
        if "learner" in content:
            raise InputError(
                f"{path} is a training's state. Its model is {MODEL_NAME}, once it ends."
            )
    raise InputError(f"{path} holds no weights, either bare or under state_dict.")


def unwrapped(state: State, expected: Mapping[str, object] | None = None) -> State:
    """Without the prefixes that wrappers add, unless the `expected` keys have them too."""
    for prefix in WRAPPING_PREFIXES * 2:
        if all(key.startswith(prefix) for key in state) and not state.keys() & (expected or ()):
            state = {key.removeprefix(prefix): tensor for key, tensor in state.items()}
    return state


def load_strictly(
    network: nn.Module, state: State, origin: object, key_in_state: Callable[[str], str] = str
) -> None:
    """Every tensor must be there, in its shape, and no other. Batch counters are optional."""
    wanted = network.state_dict()
    keys = {key: key_in_state(key) for key in wanted}
    counters = {key: torch.tensor(0) for key in wanted if key.endswith("num_batches_tracked")}
    found = counters | {ours: state[theirs] for ours, theirs in keys.items() if theirs in state}
    faults = {
        "missing": [keys[key] for key in wanted if key not in found],
        "unexpected": sorted(state.keys() - keys.values()),
        "of another shape": [
            f"{keys[key]} is {list(tensor.shape)}, not {list(wanted[key].shape)}"
            for key, tensor in found.items()
            if tensor.shape != wanted[key].shape
        ],
    }
    if lines := [f"\n  {len(v)} {kind}: {first_few(v)}" for kind, v in faults.items() if v]:
        raise InputError(f"The tensors of {origin} do not fit the network:{''.join(lines)}")
    on_meta = any(tensor.is_meta for tensor in wanted.values())
    network.load_state_dict({k: v.to(wanted[k].dtype) for k, v in found.items()}, assign=on_meta)
