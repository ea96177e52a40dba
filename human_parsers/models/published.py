"""Recognise the published checkpoints, and convert their names and norms to ours."""

import re
from typing import NamedTuple

from torch import nn

from human_parsers.heads import PUBLISHED_HEADS
from human_parsers.network_config import NetworkConfig
from human_parsers.networks.published_names import KEY_NAMES, resnet_names
from human_parsers.networks.resnet import BLOCKS, ResNet
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.weights.checkpoints import State
from human_parsers.weights.strict import counts_batches, load_renamed
from manifests.support.errors import InputError, advice
from manifests.support.records import validated

ABN_EPSILON = 1e-5
LIP_CLASSES = 20
SCHP_SIZE_OFF_LIP = (512, 512)
LOOK_ALIKES = {"CorrPM": ("pose_layer.", "nl_SEP."), "the 2018 CE2P": ("edgelayer.",)}


def recognise(state: State, origin: object) -> str:
    def has(beginnings: str | tuple[str, ...]) -> bool:
        return any(key.startswith(beginnings) for key in state)

    found = next((name for name, naming in KEY_NAMES.items() if has(naming.telltale)), None)
    other = next((name for name, beginnings in LOOK_ALIKES.items() if has(beginnings)), None)
    if found is None or other == "CorrPM":
        titles = ", ".join(head.TITLE for head in PUBLISHED_HEADS.values())
        raise InputError(
            f"{origin} is {f'a checkpoint of {other}, ' if other else ''}not one of {titles}. "
            + advice(
                "Give its network as --model file.py:factory, and this file as --weights.",
                "Name its network as a file.py:factory.",
            )
        )
    return found


class Loaded(NamedTuple):
    config: NetworkConfig
    network: nn.Module
    preprocessing: Preprocessing
    is_abn: bool = False


def load_published(state: State, origin: object) -> Loaded:
    name = recognise(state, origin)
    naming = KEY_NAMES[name]
    final = naming.head_names.get("fusion.out") or naming.head_names["head.out"]
    if f"{final}.weight" not in state:
        raise InputError(f"{origin} lacks the tensor {final}.weight. Get the whole checkpoint.")
    blocks = 1 + max((int(m[1]) for k in state if (m := re.search(r"layer3\.(\d+)", k))), default=0)
    depth = next((depth for depth, counts in BLOCKS.items() if counts[2] >= blocks), 101)
    table = {
        "backbone": {"name": "resnet", "depth": depth},
        "head": {"name": name},
        "classes": len(state[f"{final}.weight"]),
    }
    config = validated(NetworkConfig, table, origin)

    network = config.build_for_loading()
    backbone = network.get_submodule("backbone")
    assert isinstance(backbone, ResNet)
    names = dict(resnet_names(backbone, state, "backbone.", naming.backbone_prefix))
    names |= naming.head_names
    is_abn = not naming.backbone_prefix and not counts_batches(state)  # mmsegmentation has no ABN
    load_renamed(network, _as_batch_norm(state, names) if is_abn else state, origin, names)

    preprocessing = PUBLISHED_HEADS[name].PREPROCESSING
    if name == "schp" and config.classes != LIP_CLASSES:
        preprocessing = preprocessing.model_copy(update={"size": SCHP_SIZE_OFF_LIP})
    return Loaded(config, network, preprocessing, is_abn)


def _as_batch_norm(state: State, names: dict[str, str]) -> State:
    """InPlaceABN scales by abs(weight) + ε, where BatchNorm scales by the weight."""
    scales = {f"{theirs}.weight" for ours, theirs in names.items() if ours.endswith(".norm")}
    return state | {key: state[key].float().abs() + ABN_EPSILON for key in scales & state.keys()}
