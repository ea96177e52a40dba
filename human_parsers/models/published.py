"""Recognition of published parsers' checkpoints, and their loading into built-in networks.

Loading renames the tensors, and converts InPlaceABN weights to batch norm weights.
"""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch
from torch import nn

from human_parsers.models.blueprints import FAMILIES, Blueprint
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.weights.checkpoints import Checkpoint, State
from human_parsers.weights.strict import load_renamed, renamed_key
from manifests.support.errors import InputError, advice

ABN_EPSILON = 1e-5
OLD_CE2P_TELLTALE = "edgelayer."


class LoadedNetwork(NamedTuple):
    """A built-in network with its weights loaded, and the details needed to run and save it.

    `Blueprint` documents the fields from `preprocessing` to `names`.
    """

    architecture: str  # the architecture's key in `FAMILIES` or `HEADS`
    title: str
    network: nn.Module
    preprocessing: Preprocessing
    classes: int | None
    datasets: tuple[str, ...] = ()
    is_input_known: bool = True
    names: Mapping[str, str] = {}
    abn_scales: Collection[str] = ()  # the checkpoint's keys that InPlaceABN wrote

    @property
    def positive_scales(self) -> list[nn.Parameter]:
        """Return the batch norm weights that must stay positive, as InPlaceABN drops their sign."""
        named = self.network.named_parameters() if self.abn_scales else ()
        return [p for key, p in named if renamed_key(self.names, key) in self.abn_scales]


def published_state(checkpoint: Checkpoint, key: str | None) -> State:
    """Return the state dict of a published parser from within its checkpoint."""
    return checkpoint.state(key=key, beginnings=[family.key_prefix for family in FAMILIES.values()])


def state_for_authors(loaded: LoadedNetwork, original: State) -> State:
    """Return the network's current weights in the format of the authors' `original` state dict.

    This reverses the renaming and the InPlaceABN conversion. Unused tensors are kept as they were.
    """
    current = {renamed_key(loaded.names, key): t for key, t in loaded.network.state_dict().items()}
    scales = {key: (current[key] - ABN_EPSILON).clamp(min=0) for key in loaded.abn_scales}
    return {key: scales.get(key, current.get(key, tensor)) for key, tensor in original.items()}


def recognise(state: State, origin: object) -> str:
    """Return the key in `FAMILIES` of the architecture that these tensors belong to."""

    def has(beginning: str) -> bool:
        return any(key.startswith(beginning) for key in state)

    for name, family in FAMILIES.items():
        if has(family.key_prefix):
            return name
    known = "a checkpoint of the 2018 CE2P, " if has(OLD_CE2P_TELLTALE) else ""
    titles = ", ".join(dict.fromkeys(family.title for family in FAMILIES.values()))
    raise InputError(
        f"{origin} is {known}not one of {titles}. "
        + advice(
            "Give its network as --model file.py:factory, and this file as --weights.",
            "Name its network as a file.py:factory.",
        )
    )


def load_published(state: State, origin: object) -> LoadedNetwork:
    """Build the network for a published checkpoint, and load every tensor that inference uses."""
    name = recognise(state, origin)
    family = FAMILIES[name]
    with torch.device("meta"):  # skip the random initialisation of weights that are then replaced
        blueprint = family.blueprint({key: tuple(t.shape) for key, t in state.items()}, origin)
    scales = _abn_scales(blueprint, state)
    used = {
        key: tensor.float().abs() + ABN_EPSILON if key in scales else tensor
        for key, tensor in state.items()
        if not (blueprint.unused and re.match(blueprint.unused, key))
    }
    load_renamed(blueprint.network, used, origin, blueprint.names)
    return LoadedNetwork(
        architecture=name,
        title=f"{family.title} ({blueprint.detail}{', InPlaceABN' if scales else ''})",
        network=blueprint.network,
        preprocessing=blueprint.preprocessing,
        classes=blueprint.classes,
        datasets=blueprint.datasets,
        is_input_known=blueprint.is_input_known,
        names=blueprint.names,
        abn_scales=scales,
    )


def _abn_scales(blueprint: Blueprint, state: State) -> set[str]:
    """Return the checkpoint keys of InPlaceABN's weights. That layer scales by abs(weight) + ε.

    InPlaceABN is recognised by its lack of `num_batches_tracked`, which batch norm has stored since
    PyTorch 0.4.1.
    """
    norms = {theirs for ours, theirs in blueprint.names.items() if ours.endswith(".norm")}
    norms -= set(blueprint.plain_norms)
    if not blueprint.has_abn or any(f"{norm}.num_batches_tracked" in state for norm in norms):
        return set()
    return {f"{norm}.weight" for norm in norms}
