"""Construction of a recipe's network, initialised from pretrained weights or an existing parser."""

from pathlib import Path

import torch
from torch import nn

from heteraug.recipe import Recipe
from heteraug.training.imagenet import has_imagenet_colours, load_pretrained
from human_parsers.models.builtin import read_network
from human_parsers.models.cards import Card, read_card
from human_parsers.models.history import History
from human_parsers.models.modules import build_from_factory
from human_parsers.networks import CLASSIFIERS
from human_parsers.weights.checkpoints import checkpoint_in, read_checkpoint
from human_parsers.weights.strict import load_strictly
from human_parsers.zoo import entry_named
from manifests.sources.datasets import Dataset
from manifests.support.console import note
from manifests.support.errors import InputError, first_few, warn
from manifests.support.user_code import code_hash


def init_file(recipe: Recipe) -> Path:
    """Return the path of the checkpoint that `network.init` gives by path or by model name.

    This is for recipes that also set `network.architecture`.
    """
    entry = entry_named(recipe.network.init)
    if entry is None:
        return checkpoint_in(Path(recipe.network.init))
    given = Path(recipe.network.weights) if recipe.network.weights else None
    return entry.download.checked_file(given) if entry.download else entry.head


def card_of(recipe: Recipe, dataset: Dataset) -> Card:
    """Return the model card for the network that a recipe describes.

    The card is the metadata saved with the weights, such as the architecture, classes,
    preprocessing and earlier training data.
    """
    network = recipe.network
    is_factory = network.is_factory
    parent = read_card(read_checkpoint(init_file(recipe))) if network.init else None
    backbone = network.backbone_settings
    extra_data = backbone.EXTRA_DATA if network.pretrained else ""
    history = History.stated_by(parent, entry_named(network.init))
    return Card(
        network=None if is_factory else network.config(len(dataset.classes), recipe.frame),
        factory=Path(network.architecture).name if is_factory else None,
        class_names=dataset.classes,
        preprocessing=recipe.preprocessing,
        factory_sha256=code_hash(network.architecture) if is_factory else None,
        backbone_sha256=_unchanged_backbone(recipe),
        **(history if parent else history.plus(History(extra_data=extra_data)))._asdict(),
    )


def _unchanged_backbone(recipe: Recipe) -> str | None:
    """Return the hash of the backbone's published weights, or None if the training alters them."""
    network = recipe.network
    backbone = network.backbone_settings
    is_kept = network.frozen and not network.init and network.pretrained == backbone.DEFAULT_WEIGHTS
    if is_kept and backbone.download and has_imagenet_colours(recipe.preprocessing):
        return backbone.download.sha256
    return None


def initial_network(recipe: Recipe, card: Card, *, pretrained: bool) -> nn.Module:
    """Build the recipe's network and, if `pretrained` is true, load its initial weights.

    A resumed run passes False, because its checkpoint has the weights. It then downloads nothing.
    """
    torch.manual_seed(recipe.seed)
    settings = recipe.network
    if card.network:
        network = card.network.build()
    elif settings.pretrained and not settings.init:
        raise InputError('A factory loads its own initial weights: set network.pretrained = "".')
    else:
        network = build_from_factory(settings.architecture, len(card.class_names))
    if pretrained and settings.init:
        _load_parser(network, recipe, card)
    elif pretrained and settings.pretrained and card.network:
        backbone = network.get_submodule("backbone")
        load_pretrained(backbone, settings, card.network, recipe.preprocessing)
    return network


def _load_parser(network: nn.Module, recipe: Recipe, card: Card) -> None:
    """Load the weights of the parser in `network.init` into the network.

    Every tensor must match, except that classifiers keep their random weights if the classes
    differ.
    """
    fresh = network.state_dict()
    path = init_file(recipe)
    checkpoint = read_checkpoint(path)
    parent = read_card(checkpoint)
    key = recipe.network.weights_key or None
    if recipe.network.is_factory:
        state = checkpoint.state(fresh, key=key)
        settings = parent and parent.preprocessing
        classifiers = [
            key for key, value in fresh.items() if value.shape[:1] == (len(card.class_names),)
        ]
    else:
        loaded = read_network(checkpoint, key)
        state = loaded.network.state_dict()
        settings = loaded.preprocessing
        classifiers = [key for key in fresh if key.startswith(CLASSIFIERS)]
    has_other_names = parent and parent.class_names != card.class_names
    same_count = parent and len(parent.class_names) == len(card.class_names)
    renewed = [
        key
        for key in classifiers
        if key in state
        and (state[key].shape != fresh[key].shape or (has_other_names and same_count))
    ]
    origin = f"{path} (the recipe's [network] must describe it)"
    load_strictly(network, state | {key: fresh[key] for key in renewed}, origin)
    remark = f" Reinitialised because the classes differ: {first_few(renewed)}." if renewed else ""
    note(f"Starting from {path}.{remark}")
    colours = {"channels", "pixel_range", "mean", "std"}
    if settings and settings.model_dump(include=colours) != card.preprocessing.model_dump(
        include=colours
    ):
        warn(
            f"{path} was trained with a different channel order or normalisation than the recipe "
            f"uses. Its own preprocessing is: {settings}."
        )
