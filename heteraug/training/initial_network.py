"""Build a recipe's network, with its ImageNet weights."""

from pathlib import Path

import torch
from torch import nn

from heteraug.recipe import Recipe
from human_parsers.models.checkpoints import Card, read_checkpoint, unwrapped
from human_parsers.models.foreign import HUB_NAME, build_from_factory, is_factory
from human_parsers.models.published import load_imagenet
from human_parsers.networks import ARCHITECTURES
from human_parsers.networks.config import NetworkConfig
from human_parsers.networks.resnet import ResNet
from manifests.sources.datasets import Dataset
from manifests.support.console import note
from manifests.support.errors import InputError, check_choice


def card_of(recipe: Recipe, dataset: Dataset) -> Card:
    network = recipe.network
    if not is_factory(network.architecture):
        check_choice("architecture", network.architecture, [*ARCHITECTURES, "file.py:factory"])
    sizes = network.model_dump(include={"depth", "stem", "output_stride", "head_width"})
    return Card(
        architecture=Path(network.architecture).name,
        shape=NetworkConfig(classes=len(dataset.classes), input_size=recipe.frame, **sizes),
        class_names=dataset.classes,
        preprocessing=recipe.preprocessing,
    )


def initial_network(recipe: Recipe, card: Card, *, pretrained: bool) -> nn.Module:
    """A resumed run needs no `pretrained` weights, and so no network connection."""
    torch.manual_seed(recipe.seed)
    architecture, source = recipe.network.architecture, recipe.network.pretrained
    if is_factory(architecture):
        if source:
            raise InputError(
                'A factory loads its own initial weights: set network.pretrained = "".'
            )
        return build_from_factory(architecture, card.shape.classes)
    network = ARCHITECTURES[architecture].build(card.shape)
    if source and pretrained:
        backbone = network.get_submodule("backbone")
        assert isinstance(backbone, ResNet)
        origin = f"{source} (network.depth and network.stem must describe it)"
        load_imagenet(backbone, unwrapped(read_checkpoint(_weights_file(source)).state), origin)
    return network


def _weights_file(source: str) -> Path:
    if Path(source).is_file():
        return Path(source)
    if not HUB_NAME.fullmatch(source) or source.endswith((".pth", ".safetensors")):
        raise InputError(f"The ImageNet weights {source} do not exist.")
    from huggingface_hub import hf_hub_download

    note(f"Taking the ImageNet weights {source} from the Hugging Face hub, or its cache.")
    try:
        return Path(hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # its errors come from whichever HTTP library it uses
        raise InputError(
            f"{source} could not be fetched from the Hugging Face hub ({type(error).__name__}). "
            "Download the weights elsewhere, and pass --set network.pretrained=FILE."
        ) from error
