"""Give a backbone its ImageNet weights, and the colours that those were trained on."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from heteraug.network_settings import NetworkSettings
from human_parsers.backbones import not_fetched
from human_parsers.network_config import NetworkConfig
from human_parsers.transforms.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from human_parsers.weights.checkpoints import HUB_NAME
from manifests.support.console import note
from manifests.support.errors import InputError


def load_pretrained(
    module: nn.Module, network: NetworkSettings, config: NetworkConfig, settings: Preprocessing
) -> None:
    """BGR weights were made for the parsers' own input, and stay as they are."""
    is_default = network.pretrained == config.backbone.DEFAULT_WEIGHTS
    file = None if is_default else _weights_file(network.pretrained)
    colours = config.backbone.load_pretrained(module, file, config.input_size)
    channels = network.pretrained_channels
    if channels == "rgb" or (channels == "auto" and not colours.is_bgr):
        match_stem(module, colours.mean, colours.std, settings)


def has_imagenet_colours(settings: Preprocessing) -> bool:
    """Whether `match_stem` leaves alone the weights that expect them."""
    colours = settings.channels, settings.pixel_range, settings.mean, settings.std
    return colours == ("rgb", 1, IMAGENET_MEAN, IMAGENET_STD)


@torch.no_grad()
def match_stem(
    backbone: nn.Module, mean: Sequence[float], std: Sequence[float], settings: Preprocessing
) -> None:
    """Change a stem that expects RGB (x − mean) / std to give the same features for our input.

    They differ only at the border, and only where the means differ, since padding is with zeros.
    """
    order = [2, 1, 0] if settings.channels == "bgr" else [0, 1, 2]
    theirs = torch.tensor([mean, std])[:, order]
    ours = torch.tensor([settings.mean, settings.std]) / settings.pixel_range
    if order[0] == 0 and torch.equal(ours, theirs):
        return
    layers = [
        module for module in backbone.modules() if not list(module.children()) or _is_norm(module)
    ]
    place = next(i for i, layer in enumerate(layers) if getattr(layer, "in_channels", 0) == 3)
    conv, after = layers[place : place + 2]
    assert isinstance(conv, nn.Conv2d)
    weight = conv.weight[:, order]
    offset = weight.sum((2, 3)) @ ((ours[0] - theirs[0]) / theirs[1])
    gains = ours[1] / theirs[1]
    if isinstance(after, nn.BatchNorm2d) and conv.bias is None:
        assert after.running_mean is not None and after.running_var is not None
        # The norm takes the common gain. In the weights it would change their effective rate.
        common = gains.mean()
        after.running_mean.sub_(offset).div_(common)
        after.running_var.add_(after.eps).div_(common**2).sub_(after.eps)
        gains /= common
    elif conv.bias is not None:
        conv.bias += offset
    elif offset.abs().max() > 1e-6:
        raise InputError(f"This backbone needs preprocessing.mean = {list(mean)}, in RGB order.")
    conv.weight.copy_(weight * gains[:, None, None])


def _is_norm(module: nn.Module) -> bool:
    return isinstance(module, nn.BatchNorm2d)  # timm's has its activation inside


def _weights_file(source: str) -> Path:
    if Path(source).is_file():
        return Path(source)
    if not HUB_NAME.fullmatch(source) or source.endswith((".pth", ".safetensors")):
        raise InputError(f"The ImageNet weights {source} do not exist.")
    from huggingface_hub import hf_hub_download

    note(f"Taking the pretrained weights {source} from the Hugging Face hub, or its cache.")
    try:
        return Path(hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # its errors come from whichever HTTP library it uses
        raise not_fetched(source, error) from error
