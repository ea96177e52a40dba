"""Read checkpoint files without executing any code that they contain."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch
from torch import Tensor

from human_parsers.weights.pickles import DAMAGED, Placeholder, read_pickle
from manifests.support.console import note
from manifests.support.errors import InputError, advice

State = dict[str, Tensor]

MODEL_NAME = "model.safetensors"
LATEST_NAME = "latest.safetensors"  # the weights in the folder of an unfinished training
WRAPPING_KEYS = ("state_dict", "model_state_dict", "model")
WRAPPING_PREFIXES = ("module.", "_orig_mod.", "model.")
LOSS_PREFIXES = ("loss.", "loss_fn.", "criterion.")  # trainers save the loss's weights here
DEEPEST_ENTRY = 4
LFS_POINTER = b"version https://git-lfs"
HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")


class Checkpoint(NamedTuple):
    """A checkpoint file that has been read: its path, its content and any safetensors metadata."""

    path: Path
    content: Any
    metadata: Mapping[str, str] = {}  # only a safetensors file has metadata

    def state(
        self,
        expected: State | None = None,
        *,
        key: str | None = None,
        beginnings: Collection[str] = (),
    ) -> State:
        """Return the state dict to load from this checkpoint, which may contain several.

        `key` selects one by its key or prefix. Without `key`, the one that fits the network is
        chosen. A state dict fits if it has all the tensor names in `expected` or, if those are not
        known, a name that starts with one of `beginnings`. Those with the expected shapes are
        preferred.

        If several different ones fit, the one in a conventional place such as `state_dict` is
        chosen. If none of them is in such a place, `InputError` is raised.
        """
        entries = dict(_state_dicts(self.content))
        if not entries:
            raise InputError(f"{self.path} {self._why_empty()}")
        if key is not None:
            return unwrapped(self._weights_under(key, entries), expected)
        fitting = {
            ".".join(filter(None, [place, prefix])): part
            for place, entry in entries.items()
            for prefix, part in _fitting_parts(entry, expected, beginnings)
        }
        fitting = {
            name: part for name, part in fitting.items() if _has_shapes(part, expected or {})
        } or fitting
        usual_place = next((place for place in (*WRAPPING_KEYS, "") if place in entries), None)
        usual = unwrapped(entries[usual_place], expected) if usual_place is not None else {}
        same = [name for name, part in fitting.items() if _are_same(part, usual)]
        if not fitting:  # return the likeliest, so that strict loading reports the mismatch
            return usual or unwrapped(max(entries.values(), key=len), expected)
        chosen = (same or list(fitting))[0]
        others = [name for name, part in fitting.items() if not _are_same(part, fitting[chosen])]
        if others and not same:
            raise InputError(
                f"Several sets of weights in {self.path} fit the network: {', '.join(fitting)}. "
                + advice("Choose one with --weights-key.", "Save one of them in a file of its own.")
            )
        if others or not same:
            also = (
                f" Other weights in it also fit{advice(', and --weights-key can select them')}: "
                f"{', '.join(others)}."
            )
            also = also if others else ""
            note(f"Using the weights under {chosen or 'the top-level keys'} in {self.path}.{also}")
        return fitting[chosen]

    def _weights_under(self, key: str, entries: dict[str, State]) -> State:
        start = f"{key.removesuffix('.')}."
        flattened = {
            f"{place}.{name}".lstrip("."): v
            for place, e in entries.items()
            for name, v in e.items()
        }
        for state in (flattened, *entries.values()):
            if found := _without(start, state):
                return found
        starts = (
            f"{place}.{name.partition('.')[0]}".lstrip(".")
            for place, e in entries.items()
            for name in e
        )
        listed = ", ".join(list(dict.fromkeys(starts))[:20])
        raise InputError(f"{self.path} has no weights under {key!r}. It has: {listed}.")

    def _why_empty(self) -> str:
        values = self.content.values() if isinstance(self.content, Mapping) else [self.content]
        if objects := [type(value).__name__ for value in values if isinstance(value, Placeholder)]:
            return (
                f"has no plain weights, only a pickled object, {objects[0]}, that could run code. "
                "If you trust the file, load it yourself and save its state_dict alone."
            )
        return "holds no weights."


def _state_dicts(content: Any, route: tuple[str, ...] = ()) -> Iterator[tuple[str, State]]:
    """Yield each dict of tensors nested in a checkpoint, with the dotted path of keys to it.

    Optimiser state is skipped.
    """
    if not isinstance(content, Mapping | list | tuple) or len(route) > DEEPEST_ENTRY:
        return
    items = list(content.items() if isinstance(content, Mapping) else enumerate(content))
    if state := {k: v for k, v in items if isinstance(k, str) and isinstance(v, Tensor)}:
        yield ".".join(route), state
    for key, inner in items:
        if not str(key).startswith("optim"):
            yield from _state_dicts(inner, (*route, str(key)))


def _fitting_parts(
    entry: State, expected: Collection[str] | None, beginnings: Collection[str]
) -> Iterator[tuple[str, State]]:
    """Yield each prefix under which a state dict fits the network, with the tensors under it."""
    needed = [name for name in expected or () if not name.endswith("num_batches_tracked")]
    marks = [f".{mark}" for mark in needed[:1] or beginnings]
    places = ((name, f".{name}".rfind(mark)) for name in entry for mark in marks)
    for prefix in dict.fromkeys(name[:place] for name, place in places if place >= 0):
        part = _without(prefix, entry)
        if part.keys() >= set(needed):
            dropped = {k for k in part if k.startswith(LOSS_PREFIXES) and k not in needed}
            yield prefix, {k: v for k, v in part.items() if k not in dropped}


def _without(prefix: str, state: State) -> State:
    return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}


def _has_shapes(state: State, expected: State) -> bool:
    return all(state[key].shape == expected[key].shape for key in expected.keys() & state.keys())


def _are_same(first: State, second: State) -> bool:
    return first.keys() == second.keys() and all(
        value is second[name] or torch.equal(value, second[name]) for name, value in first.items()
    )


def checkpoint_in(path: Path) -> Path:
    """Return the checkpoint file that a path refers to.

    A file is returned as it is. For a training's folder, return the final weights if they exist,
    and otherwise the latest.
    """
    files = [path / MODEL_NAME, path / LATEST_NAME] if path.is_dir() else [path]
    if found := next((file for file in files if file.is_file()), None):
        return found
    if (path / "recipe.toml").is_file():
        raise InputError(f"The training in {path} has saved no weights yet.")
    raise InputError(f"The model {files[0]} does not exist.")


def refuse_lfs_pointer(path: Path) -> None:
    """Raise `InputError` if the file is a Git LFS pointer instead of the actual weights."""
    with open(path, "rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise InputError(
                f"{path} is a Git LFS pointer, and not the weights. Install git-lfs, and run "
                "`git lfs pull` in its repository."
            )


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a safetensors or PyTorch checkpoint onto the CPU, without executing any code in it."""
    refuse_lfs_pointer(path)
    with open(path, "rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"  # a JSON header, after its length
    if is_safetensors:
        return _read_safetensors(path)
    content = read_pickle(path)
    if isinstance(content, Mapping) and {"learner", "history"} == content.keys():
        raise InputError(
            f"{path} is the state for resuming a training, not a model. Pass the training's "
            f"folder, {path.parent}, instead."
        )
    return Checkpoint(path, content)


def check_complete(path: Path) -> None:
    """Raise `InputError` if a weights file is a Git LFS pointer or a truncated safetensors file.

    The tensors themselves are not read.
    """
    refuse_lfs_pointer(path)
    try:
        if path.suffix == ".safetensors":
            safetensors.safe_open(path, "pt")
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} {DAMAGED}") from error


def read_metadata(path: Path) -> Mapping[str, str]:
    """Return a safetensors file's metadata. Check the file with `check_complete` first."""
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata() or {}


def _read_safetensors(path: Path) -> Checkpoint:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            state = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, ValueError) as error:
        raise InputError(f"{path} {DAMAGED}") from error
    return Checkpoint(path, state, metadata)


def unwrapped(state: State, expected: Collection[str] | None = None) -> State:
    """Return a state dict without the key prefixes that wrappers add, such as `module.`.

    A prefix is kept if the keys already match any of the network's `expected` keys.
    """
    for prefix in WRAPPING_PREFIXES * 2:
        if all(key.startswith(prefix) for key in state) and state.keys().isdisjoint(expected or ()):
            state = {key.removeprefix(prefix): tensor for key, tensor in state.items()}
    return state
