"""Our own checkpoints: safetensors files whose metadata holds a card that describes the weights."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

import safetensors.torch
from pydantic import Field, model_validator
from torch import nn

from human_parsers.network_config import NetworkConfig
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.weights.checkpoints import Checkpoint, State
from human_parsers.weights.pickles import DAMAGED
from manifests.support.atomic import write_atomically
from manifests.support.errors import InputError
from manifests.support.formats import Format, RawRecord, VersionedRecord
from manifests.support.records import Text, validated

METADATA_KEY = "human-parsing-c"
BACKBONE_PREFIX = "backbone."
PROGRAM_FILES = {"torchscript": "model.pt", "pt2": "model.pt2"}  # they lie beside the card's file
FACTORY_KEY = "factory-sha256"  # before version 3, this hash lay beside the card


def _with_backbone_and_head(card: RawRecord) -> RawRecord:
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
    """What a file of ours says about its model. It has one of `network`, `factory` and `form`.

    Attributes:
        network: The backbone and head, if the network is one that a recipe describes.
        factory: The user's `file.py:function`, or the class of a module that was in memory.
        form: Otherwise, where the network is described: by the key names of a `published` parser,
            by a Transformers configuration or a program beside this file, or by this ONNX file.
        given_keys: For Transformers, the keys of `preprocessing` that override its own processor.
        recipe_sha256: A hash of all that decided its training, except the seed.
        class_names: They are empty if the model's classes have no names.
        tuned_from: The name of the model that it was fine-tuned from, whose class maps it keeps.
        trained_on_corruptions: The corruptions that were part of its augmentation, by name.
        trained_on_test_images: The datasets whose test images it, or a teacher, may have seen.
        tuned_on_datasets: The datasets whose labels it was fine-tuned on.
        fingerprints: The perceptual hashes of the unlabelled photographs that it learnt from.
        warnings: Those of the model that it came from, if they bear on its scores.
        needs_postprocess: Whether it was trained through a function that the user must name again.
        extra_data: What it has seen beyond ImageNet and its dataset.
        backbone_sha256: The hash of the published backbone, if this file holds only the head.
    """

    FORMAT = Format(4, {2: _with_backbone_and_head})

    network: NetworkConfig | None = None
    factory: str | None = None
    form: Literal["published", "transformers", "torchscript", "pt2", "onnx"] | None = None
    given_keys: tuple[str, ...] = ()
    factory_sha256: str | None = None
    recipe_sha256: str | None = None
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    tuned_from: str | None = None
    trained_on_test_corruptions: bool = False
    trained_on_corruptions: tuple[str, ...] = ()
    trained_on_test_images: tuple[str, ...] = ()
    tuned_on_datasets: tuple[str, ...] = ()
    fingerprints: tuple[Annotated[str, Field(pattern="^[0-9a-f]{16}$")], ...] = ()
    warnings: tuple[Text, ...] = ()
    needs_postprocess: bool = False
    extra_data: str = ""
    backbone_sha256: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.network, self.factory, self.form].count(None) != 2:
            raise ValueError("a card names one of a network, a factory and a form")
        if self.preprocessing.postprocess:
            raise ValueError("a file of weights may not name code to run as its postprocess")
        return self


def read_card(checkpoint: Checkpoint) -> Card | None:
    """None for a checkpoint that is not ours."""
    return card_in(checkpoint.metadata, checkpoint.path)


def card_in(metadata: Mapping[str, str], path: Path) -> Card | None:
    """Return the card in the metadata of a safetensors or ONNX file, if it has one."""
    if METADATA_KEY not in metadata:
        return None
    try:
        stored = {"factory_sha256": metadata.get(FACTORY_KEY)} | json.loads(metadata[METADATA_KEY])
        card = Card.FORMAT.upgraded(stored, path)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} {DAMAGED}") from error
    return validated(Card, card, path)


def write_checkpoint(network: nn.Module, card: Card, path: Path) -> None:
    """Write a network with its card. A published backbone that is unchanged is left out."""
    state = {
        key: tensor
        for key, tensor in network.state_dict().items()
        if not (card.backbone_sha256 and key.startswith(BACKBONE_PREFIX))
    }
    write_state(state, card, path)


def write_state(state: State, card: Card, path: Path) -> None:
    copies = {key: tensor.detach().cpu().contiguous().clone() for key, tensor in state.items()}
    write_atomically(path, safetensors.torch.save(copies, {METADATA_KEY: card.model_dump_json()}))
