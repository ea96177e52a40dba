"""Recognise the published checkpoints, and convert their names and norms to ours."""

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
    """One of our networks with its weights. The fields from the fourth on are a `Blueprint`'s."""

    architecture: str  # its key in `FAMILIES` or `HEADS`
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
        """The weights that must stay above zero, because InPlaceABN drops their sign."""
        named = self.network.named_parameters() if self.abn_scales else ()
        return [p for key, p in named if renamed_key(self.names, key) in self.abn_scales]


def published_state(checkpoint: Checkpoint, key: str | None) -> State:
    """Find a published parser's tensors in its checkpoint."""
    return checkpoint.state(key=key, beginnings=[family.telltale for family in FAMILIES.values()])


def state_for_authors(loaded: LoadedNetwork, original: State) -> State:
    """Return the `original` state with the network's present weights. It undoes the loading."""
    ours = {renamed_key(loaded.names, key): t for key, t in loaded.network.state_dict().items()}
    scales = {key: (ours[key] - ABN_EPSILON).clamp(min=0) for key in loaded.abn_scales}
    return {key: scales.get(key, ours.get(key, tensor)) for key, tensor in original.items()}


def recognise(state: State, origin: object) -> str:
    """Return the key in `FAMILIES` of the architecture that these tensors belong to."""

    def has(beginning: str) -> bool:
        return any(key.startswith(beginning) for key in state)

    for name, family in FAMILIES.items():
        if has(family.telltale):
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
    """Build the network of a published checkpoint, and load every tensor that its test reads."""
    name = recognise(state, origin)
    family = FAMILIES[name]
    with torch.device("meta"):  # no time is spent on drawing weights that are then replaced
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
    """Return the keys of the weights that InPlaceABN wrote. It scales by abs(weight) + ε.

    Batch norm has counted its batches since PyTorch 0.4.1, and InPlaceABN does not.
    """
    norms = {theirs for ours, theirs in blueprint.names.items() if ours.endswith(".norm")}
    norms -= set(blueprint.plain_norms)
    if not blueprint.has_abn or any(f"{norm}.num_batches_tracked" in state for norm in norms):
        return set()
    return {f"{norm}.weight" for norm in norms}
