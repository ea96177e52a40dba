"""Load a parser from whatever form the user has it in."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from human_parsers.models import foreign
from human_parsers.models.checkpoints import MODEL_NAME, load_strictly, read_checkpoint, unwrapped
from human_parsers.models.foreign import HUB_NAME
from human_parsers.models.model import Model
from human_parsers.models.published import Loaded, counts_batches, load_published
from human_parsers.networks import ARCHITECTURES, FINAL_HEAD
from human_parsers.parser import Parser
from human_parsers.pipeline import Pipeline
from human_parsers.runtime.devices import PRECISIONS, choose_device
from human_parsers.transforms.preprocessing import Preprocessing, settings_table
from manifests.support.errors import InputError, check_choice, warn
from manifests.support.hashes import file_sha256
from manifests.support.records import validated

FILE_SUFFIXES = (".pth", ".pt", ".pt2", ".tar", ".bin", ".ckpt", ".safetensors", ".onnx", ".py")


def load(
    model: str | Path | nn.Module,
    *,
    weights: str | Path | None = None,
    preprocessing: str | Path | Mapping[str, Any] | None = None,
    classes: int | None = None,
    device: str | torch.device = "auto",
    precision: str = "fp32",
    compile: bool = False,
) -> Parser:
    """A parser, ready to call on an RGB array.

    `model` is a published checkpoint or one of ours, `file.py:factory` (with `weights`, and
    `classes` if it asks), a TorchScript, `.pt2` or ONNX file, a Hugging Face folder or name, or a
    module, which is copied. `preprocessing`, a TOML file or its table, adds to and overrides what
    the model says.
    """
    check_choice("precision", precision, PRECISIONS)
    if isinstance(model, nn.Module) and device == "auto":
        device = next((p.device for p in model.parameters() if p.is_cuda), device)
    chosen, given = choose_device(device), settings_table(preprocessing)
    if isinstance(given.get("class_map"), list | tuple):
        classes = len(given["class_map"])
    if isinstance(model, nn.Module):
        network = _with_weights(type(model).__name__, copy.deepcopy(model), weights)
    elif foreign.is_factory(str(model)):
        if weights is None:
            warn(f"With no --weights, {model} is untrained unless it loads its own.")
        network = _with_weights(
            str(model), foreign.build_from_factory(str(model), classes), weights
        )
    elif weights is not None:
        raise InputError(
            "--weights goes with --model file.py:factory. Give a checkpoint as --model."
        )
    else:
        network = _from_file(str(model), chosen)
    if not network.has_gradients and (precision != "fp32" or compile):
        raise InputError(
            "An ONNX model runs as it was exported: leave out --precision and --compile."
        )
    origin = f"The preprocessing of {network.title} (give it with --preprocessing or --set)"
    settings = validated(Preprocessing, network.settings | given, origin)
    return Parser(Pipeline(network, settings, chosen, precision, compile=compile))


def _with_weights(title: str, module: nn.Module, weights: str | Path | None) -> Model:
    card = None
    if weights is not None:
        state, card = read_checkpoint(Path(weights))
        load_strictly(module, unwrapped(state, module.state_dict()), weights)
        if not counts_batches(state) and _has_negative_scales(module):
            warn(
                f"{weights} has negative norm scales and no batch counts, as InPlaceABN leaves "
                "them. If it was trained with that, its scores here are too low: replace each "
                "norm's weight by abs(weight) + 1e-5."
            )
    settings = card.preprocessing.model_dump() if card else {}
    sha256 = file_sha256(weights) if weights else None
    names = card.class_names if card else None
    return Model(Path(title).name, module.eval(), sha256, settings, class_names=names, is_code=True)


def _has_negative_scales(module: nn.Module) -> bool:
    norms = (m for m in module.modules() if isinstance(m, nn.BatchNorm2d | nn.SyncBatchNorm))
    return any(norm.affine and bool((norm.weight < 0).any()) for norm in norms)


def _from_file(model: str, device: torch.device) -> Model:
    path = Path(model)
    if path.is_dir():
        if (path / "config.json").is_file():
            return foreign.load_hugging_face(model)
        path /= MODEL_NAME  # a training run's folder
    elif (
        HUB_NAME.fullmatch(model) and path.suffix not in FILE_SUFFIXES and not path.parent.exists()
    ):
        return foreign.load_hugging_face(model)
    if not path.is_file():
        raise InputError(f"The model {path} does not exist.")
    if path.suffix == ".py":
        raise InputError(f"Name the function that builds the network: --model {path}:FUNCTION.")
    sha256 = file_sha256(path)
    if path.suffix.lower() == ".onnx":
        return foreign.load_onnx(path, sha256, device)
    if foreign.is_torchscript(path):
        return foreign.load_torchscript(path, sha256, device)
    if path.suffix.lower() == ".pt2":
        return foreign.load_exported(path, sha256, device)
    return _from_checkpoint(path, sha256)


def _from_checkpoint(path: Path, sha256: str) -> Model:
    state, card = read_checkpoint(path)
    if card is None:
        loaded = load_published(unwrapped(state), path)
    elif card.architecture in ARCHITECTURES:
        with torch.device("meta"):
            module = ARCHITECTURES[card.architecture].build(card.shape)
        load_strictly(module, state, path)
        loaded = Loaded(card.architecture, card.shape, module, card.preprocessing)
    else:  # a file of weights must not be able to make us run code
        raise InputError(
            f"{path} holds weights for your own network. "
            f"Pass --model {card.architecture} --weights {path}."
        )
    backbone = f"ResNet-{loaded.shape.depth}" + (", InPlaceABN" if loaded.is_abn else "")
    return Model(
        f"{ARCHITECTURES[loaded.architecture].title} ({backbone})",
        loaded.network.eval(),
        sha256,
        loaded.preprocessing.model_dump() | {"output": FINAL_HEAD},
        loaded.shape.classes,
        card.class_names if card else None,
        is_ours=True,
    )
