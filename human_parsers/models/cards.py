"""This project's checkpoint format: a safetensors file with a card in its metadata.

The card is a JSON record of the model's architecture, classes, preprocessing and training data.
"""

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
PROGRAM_FILES = {"torchscript": "model.pt", "pt2": "model.pt2"}  # stored next to the card's file
FACTORY_KEY = "factory-sha256"  # before format version 3, this hash had its own metadata key


def _with_backbone_and_head(card: RawRecord) -> RawRecord:
    """Upgrade a card to format version 3, which describes the backbone and head separately.

    Earlier versions describe every network with one flat `shape`, as if it were a ResNet.
    """
    card = dict(card)
    architecture = card.pop("architecture")
    shape = card.pop("shape")
    if ":" in architecture:
        return card | {"factory": architecture}
    # Some files of version 1 have neither `backbone` nor `output_stride`.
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
    """The description of a model that is stored in a checkpoint or ONNX file from this project.

    Exactly one of `network`, `factory` and `form` is set, and says how to rebuild the network.

    Attributes:
        network: The backbone and head, for a built-in network that a recipe describes.
        factory: The user's `file.py:function`, or the class name of a module given in memory.
        form: The format of any other network. A `published` parser is recognised by its keys. A
            Transformers configuration, or a TorchScript or `.pt2` file, is stored next to the
            checkpoint. An ONNX file contains its own graph.
        given_keys: For a Transformers model, the `preprocessing` keys that override its processor.
        factory_sha256: The hash of the factory's source file at the time of training.
        recipe_sha256: A hash of everything that determined the training, except the seed.
        class_names: The names of the model's classes, or empty if they have no names.
        preprocessing: How an image is resized and normalised for the model.
        tuned_from: The name of the zoo model that this model derives from, whose class maps apply.
        trained_on_test_corruptions: Whether the model was trained on a benchmark's corruptions.
        trained_on_corruptions: The names of the corruptions that were used as augmentation.
        trained_on_test_images: The datasets whose test images the model or a teacher may have seen.
        tuned_on_datasets: The datasets whose labels the model was fine-tuned on.
        fingerprints: The perceptual hashes of the unlabelled photographs that it was trained on.
        warnings: Warnings inherited from the original model that may affect this model's scores.
        needs_postprocess: Whether training used a postprocess, which the user must name again.
        extra_data: A description of any training data beyond ImageNet and the model's dataset.
        backbone_sha256: The hash of the published backbone, if the file holds only the head.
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
            raise ValueError(
                "a checkpoint's metadata must set exactly one of network, factory and form"
            )
        if self.preprocessing.postprocess:
            raise ValueError(
                "a weights file may not name a postprocess function, because that would run code"
            )
        return self


def read_card(checkpoint: Checkpoint) -> Card | None:
    """Return the model description (card) in a checkpoint, or None for a third-party file."""
    return card_in(checkpoint.metadata, checkpoint.path)


def card_in(metadata: Mapping[str, str], path: Path) -> Card | None:
    """Return the model description (card) in a safetensors or ONNX file's metadata, or None."""
    if METADATA_KEY not in metadata:
        return None
    try:
        stored = {"factory_sha256": metadata.get(FACTORY_KEY)} | json.loads(metadata[METADATA_KEY])
        card = Card.FORMAT.upgraded(stored, path)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} {DAMAGED}") from error
    return validated(Card, card, path)


def write_checkpoint(network: nn.Module, card: Card, path: Path) -> None:
    """Write a network's weights and its description (card) to a safetensors file.

    The backbone's weights are left out if the card identifies them as unchanged published weights.
    """
    state = {
        key: tensor
        for key, tensor in network.state_dict().items()
        if not (card.backbone_sha256 and key.startswith(BACKBONE_PREFIX))
    }
    write_state(state, card, path)


def write_state(state: State, card: Card, path: Path) -> None:
    """Write a state dict atomically to a safetensors file, with the card in its metadata."""
    copies = {key: tensor.detach().cpu().contiguous().clone() for key, tensor in state.items()}
    write_atomically(path, safetensors.torch.save(copies, {METADATA_KEY: card.model_dump_json()}))
