"""Build a recipe's network, with its ImageNet weights or those of a parser to fine-tune."""

from pathlib import Path

import torch
from torch import nn

from heteraug.recipe import Recipe
from heteraug.training.imagenet import load_pretrained
from human_parsers.models.checkpoints import Card, checkpoint_in, load_strictly, read_checkpoint
from human_parsers.models.modules import build_from_factory
from human_parsers.models.ours import read_network
from human_parsers.network_config import NetworkConfig
from human_parsers.networks import ARCHITECTURES, CLASSIFIERS
from manifests.sources.datasets import Dataset
from manifests.support.console import note
from manifests.support.errors import InputError, check_choice, first_few, warn
from manifests.support.user_code import code_hash, names_function


def card_of(recipe: Recipe, dataset: Dataset) -> Card:
    network = recipe.network
    is_factory = names_function(network.architecture)
    if not is_factory:
        check_choice("architecture", network.architecture, [*ARCHITECTURES, "file.py:factory"])
    sizes = network.model_dump(include={"backbone", "depth", "stem", "output_stride", "head_width"})
    parent = read_checkpoint(checkpoint_in(Path(network.init))).card if network.init else None
    inherits_the_test = parent is not None and parent.trained_on_test_corruptions
    return Card(
        architecture=Path(network.architecture).name,
        shape=NetworkConfig(classes=len(dataset.classes), input_size=recipe.frame, **sizes),
        class_names=dataset.classes,
        preprocessing=recipe.preprocessing,
        factory_sha256=code_hash(network.architecture) if is_factory else None,
        trained_on_test_corruptions=recipe.augment.test_corruptions > 0 or inherits_the_test,
    )


def initial_network(recipe: Recipe, card: Card, *, pretrained: bool) -> nn.Module:
    """A resumed run needs no `pretrained` weights, and so no network connection."""
    torch.manual_seed(recipe.seed)
    plan = recipe.network
    if not names_function(plan.architecture):
        network = ARCHITECTURES[plan.architecture].build(card.shape)
    elif plan.pretrained and not plan.init:
        raise InputError('A factory loads its own initial weights: set network.pretrained = "".')
    else:
        network = build_from_factory(plan.architecture, card.shape.classes)
    if pretrained and plan.init:
        _load_parser(network, recipe, card)
    elif pretrained and plan.pretrained:
        load_pretrained(network.get_submodule("backbone"), plan, card.shape, recipe.preprocessing)
    return network


def _load_parser(network: nn.Module, recipe: Recipe, card: Card) -> None:
    """Every tensor must fit, but for the classifiers, which stay new if the classes differ."""
    path, fresh = checkpoint_in(Path(recipe.network.init)), network.state_dict()
    checkpoint = read_checkpoint(path)
    if names_function(recipe.network.architecture):
        state = checkpoint.state(fresh)
        settings = checkpoint.card and checkpoint.card.preprocessing
        classifiers = [
            key for key, value in fresh.items() if value.shape[:1] == (card.shape.classes,)
        ]
    else:
        loaded = read_network(checkpoint)
        state, settings = loaded.network.state_dict(), loaded.preprocessing
        classifiers = [key for key in fresh if key.startswith(CLASSIFIERS)]
    has_other_names = checkpoint.card and checkpoint.card.class_names != card.class_names
    same_count = checkpoint.card and len(checkpoint.card.class_names) == len(card.class_names)
    renewed = [
        key
        for key in classifiers
        if key in state
        and (state[key].shape != fresh[key].shape or (has_other_names and same_count))
    ]
    origin = f"{path} (the recipe's [network] must describe it)"
    load_strictly(network, state | {key: fresh[key] for key in renewed}, origin)
    anew = f" Made anew for other classes: {first_few(renewed)}." if renewed else ""
    note(f"Starting from {path}.{anew}")
    colours = {"channels", "pixel_range", "mean", "std"}
    if settings and settings.model_dump(include=colours) != card.preprocessing.model_dump(
        include=colours
    ):
        warn(f"{path} was trained on other colours than the recipe gives it: {settings}.")
