"""Loading of a backbone's pretrained weights, adapted to the recipe's input normalisation."""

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
    """Load pretrained weights into a backbone, and adapt its stem to the recipe's preprocessing.

    Weights that expect BGR input were made for the published parsers' own preprocessing, so they
    are not adapted.
    """
    is_default = network.pretrained == config.backbone.DEFAULT_WEIGHTS
    file = None if is_default else _weights_file(network.pretrained)
    colours = config.backbone.load_pretrained(module, file, config.input_size)
    channels = network.pretrained_channels
    if channels == "rgb" or (channels == "auto" and not colours.is_bgr):
        match_stem(module, colours.mean, colours.std, settings)


def has_imagenet_colours(settings: Preprocessing) -> bool:
    """Return whether the preprocessing is ImageNet's: RGB from 0 to 1, with its mean and std.

    If it is, `match_stem` does not change weights that were pretrained with those statistics.
    """
    colours = settings.channels, settings.pixel_range, settings.mean, settings.std
    return colours == ("rgb", 1, IMAGENET_MEAN, IMAGENET_STD)


@torch.no_grad()
def match_stem(
    backbone: nn.Module, mean: Sequence[float], std: Sequence[float], settings: Preprocessing
) -> None:
    """Adapt a backbone's stem, in place, to the channel order and normalisation in `settings`.

    The stem was pretrained on RGB (x − mean) / std, and afterwards gives the same features for the
    new input. If the two means differ, the features differ at the border, because of zero padding.
    """
    order = [2, 1, 0] if settings.channels == "bgr" else [0, 1, 2]
    expected = torch.tensor([mean, std])[:, order]
    actual = torch.tensor([settings.mean, settings.std]) / settings.pixel_range
    if order[0] == 0 and torch.equal(actual, expected):
        return
    layers = [
        module for module in backbone.modules() if not list(module.children()) or _is_norm(module)
    ]
    place = next(i for i, layer in enumerate(layers) if getattr(layer, "in_channels", 0) == 3)
    conv, after = layers[place : place + 2]
    assert isinstance(conv, nn.Conv2d)
    weight = conv.weight[:, order]
    offset = weight.sum((2, 3)) @ ((actual[0] - expected[0]) / expected[1])
    gains = actual[1] / expected[1]
    if isinstance(after, nn.BatchNorm2d) and conv.bias is None:
        assert after.running_mean is not None and after.running_var is not None
        # Fold the gain that all channels share into the batch norm. Scaling the convolution's
        # weights by it would change their effective learning rate.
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
    return isinstance(module, nn.BatchNorm2d)  # timm's subclass has an activation as a child


def _weights_file(source: str) -> Path:
    """Return the path of pretrained weights that are a local file or on the Hugging Face hub."""
    if Path(source).is_file():
        return Path(source)
    if not HUB_NAME.fullmatch(source) or source.endswith((".pth", ".safetensors")):
        raise InputError(f"The ImageNet weights {source} do not exist.")
    from huggingface_hub import hf_hub_download

    note(f"Loading the pretrained weights {source} from the Hugging Face hub, or its cache.")
    try:
        return Path(hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # the type depends on the HTTP library that the hub client uses
        raise not_fetched(source, error) from error
