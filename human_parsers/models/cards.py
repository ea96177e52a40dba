"""Our own checkpoints: safetensors files whose metadata holds a card that describes the weights."""

import json
from pathlib import Path
from typing import Self

import safetensors.torch
from pydantic import model_validator
from torch import nn

from human_parsers.network_config import NetworkConfig
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.weights.checkpoints import Checkpoint
from human_parsers.weights.pickles import DAMAGED
from manifests.support.atomic import write_atomically
from manifests.support.errors import InputError
from manifests.support.formats import Format, Table, VersionedRecord
from manifests.support.records import validated

METADATA_KEY = "human-parsing-c"
BACKBONE_PREFIX = "backbone."
FACTORY_KEY = "factory-sha256"  # before version 3, this hash lay beside the card


def _with_backbone_and_head(card: Table) -> Table:
    """Before version 3, one flat `shape` described every network, as if it were a ResNet."""
    card = dict(card)
    architecture = card.pop("architecture")
    shape = card.pop("shape")
    if ":" in architecture:
        return card | {"factory": architecture}
    # Some files of version 1 have neither key.
    backbone = {
        "name": shape.get("backbone", "resnet"),
        "output_stride": shape.get("output_stride"),
    }
    if backbone["name"] == "resnet":
        backbone |= {"depth": shape["depth"], "stem": shape["stem"]}
    network = {
        "backbone": backbone,
        "head": {"name": architecture, "head_width": shape["head_width"]},
        "classes": shape["classes"],
        "input_size": shape["input_size"],
    }
    return card | {"network": network}


class Card(VersionedRecord):
    FORMAT = Format(3, {2: _with_backbone_and_head})

    network: NetworkConfig | None = None  # one of ours, or else a user's:
    factory: str | None = None  # file.py:function
    factory_sha256: str | None = None
    recipe_sha256: str | None = None  # of all that decided its training, but the seed
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    trained_on_test_corruptions: bool = False
    extra_data: str = ""  # that its pretrained weights saw, beyond ImageNet
    backbone_sha256: str | None = None  # of the published file, if this one holds only the head

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.network is None) == (self.factory is None):
            raise ValueError("a card names either a network or a factory")
        return self


def read_card(checkpoint: Checkpoint) -> Card | None:
    """None for a checkpoint that is not ours."""
    path, _, metadata = checkpoint
    if METADATA_KEY not in metadata:
        return None
    try:
        stored = {"factory_sha256": metadata.get(FACTORY_KEY)} | json.loads(metadata[METADATA_KEY])
        card = Card.FORMAT.upgraded(stored, path)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} {DAMAGED}") from error
    return validated(Card, card, path)


def write_checkpoint(network: nn.Module, card: Card, path: Path) -> None:
    state = {
        key: tensor.detach().cpu().contiguous().clone()
        for key, tensor in network.state_dict().items()
        if not (card.backbone_sha256 and key.startswith(BACKBONE_PREFIX))
    }
    write_atomically(path, safetensors.torch.save(state, {METADATA_KEY: card.model_dump_json()}))
