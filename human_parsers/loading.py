"""Load a parser from whatever form the user has it in."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from human_parsers.adaptation import Function, parse_method
from human_parsers.models.adapter import Adapter
from human_parsers.models.cards import PROGRAM_FILES, Card, read_card
from human_parsers.models.exported import ExportedAdapter, TorchScriptAdapter
from human_parsers.models.hub_files import is_hugging_face_folder
from human_parsers.models.hugging_face import HuggingFaceAdapter
from human_parsers.models.modules import ModuleAdapter
from human_parsers.models.onnx_file import OnnxAdapter, automatic_device
from human_parsers.models.ours import MISPLACED_WEIGHTS, BuiltinNetworkAdapter, open_network
from human_parsers.parser import Parser
from human_parsers.runtime.devices import PRECISIONS, choose_device, computing_on
from human_parsers.transforms.preprocessing import Preprocessing, settings_table
from human_parsers.weights.checkpoints import (
    HUB_NAME,
    LATEST_NAME,
    checkpoint_in,
    read_checkpoint,
    refuse_lfs_pointer,
)
from human_parsers.weights.hashing import weights_hash
from human_parsers.weights.pickles import is_torchscript
from human_parsers.zoo import (
    ModelEntry,
    check_bare_name,
    entry_named,
    preprocessing_of,
)
from manifests.support.errors import InputError, check_choice, recording_warnings, warn_about_scores
from manifests.support.records import validated
from manifests.support.user_code import code_hash, file_of, names_function

FILE_SUFFIXES = (".pth", ".pt", ".pt2", ".tar", ".bin", ".ckpt", ".safetensors", ".onnx", ".py")


def load(
    model: str | Path | nn.Module,
    *,
    weights: str | Path | None = None,
    weights_key: str | None = None,
    preprocessing: str | Path | Mapping[str, Any] | None = None,
    classes: int | None = None,
    device: str | torch.device = "auto",
    precision: str = "fp32",
    compile: bool = False,
    adapt: str | Function | None = None,
) -> Parser:
    """Load a model, with its preprocessing.

    Args:
        model: A name from `list_models`, a published checkpoint, a training's folder,
            `file.py:factory`, a TorchScript, `.pt2` or ONNX file, a Hugging Face folder or name, or
            a module, which is copied.
        weights: The checkpoint for a factory or a module. For a model by name, or a head on a
            frozen DINOv2, the file that would be downloaded, or its folder.
        weights_key: Where the weights are in the checkpoint: a key, or a prefix such as `ema.`. By
            default, the one entry that fits the network.
        preprocessing: A TOML file or its table, which adds to and overrides what the model says.
        classes: The class count, for a factory that asks for it.
        device: `auto`, `cpu`, `cuda`, `cuda:1` or `mps`.
        precision: `fp32`, `bf16` or `fp16`.
        compile: Use `torch.compile`.
        adapt: Adapt the network to each image at test time, with `norm`, `norm=SHARE`, `tent`,
            `tent=RATE`, `file.py:function`, or such a function itself.

    Returns:
        A parser, ready to call on an RGB array.

    Example:
        >>> parser = human_parsers.load("dinov2-small-pascal")
        >>> parser = human_parsers.load("net.py:build", weights="w.pth", preprocessing="in.toml")
    """
    method = None if adapt is None else parse_method(adapt)
    if method and compile:
        raise InputError("An adapted network cannot be compiled. Leave out --compile.")
    if method and method.name == "tent" and precision == "fp16":
        raise InputError("The gradients of tent would vanish in fp16. Choose bf16 or fp32.")
    adapter = open_model(
        model,
        weights=weights,
        weights_key=weights_key,
        preprocessing=preprocessing,
        classes=classes,
        device=device,
        precision=precision,
        compile=compile,
        to_change_for="Adaptation" if method else None,
    )
    if method:
        if not isinstance(adapter, BuiltinNetworkAdapter | ModuleAdapter | HuggingFaceAdapter):
            raise InputError(
                f"Adaptation needs a network's layers, which a {adapter.title} file does not show. "
                "Give the model that it was exported from."
            )
        adapter.adapt_with(method)
    with computing_on(adapter.device, fixed_shapes=False):
        return Parser(adapter)


def open_model(
    model: str | Path | nn.Module,
    *,
    weights: str | Path | None = None,
    weights_key: str | None = None,
    preprocessing: str | Path | Mapping[str, Any] | None = None,
    classes: int | None = None,
    device: str | torch.device = "auto",
    precision: str = "fp32",
    compile: bool = False,
    to_change_for: str | None = None,
) -> Adapter:
    """Open a model and prepare it. The options are those of `load`, except for the last.

    With `to_change_for`, such as "Fine-tuning", the network stays as it was trained, and a model
    whose weights cannot be changed is refused with those words.
    """
    check_choice("precision", precision, PRECISIONS)
    if isinstance(model, nn.Module) and device == "auto":
        device = next((p.device for p in model.parameters() if p.is_cuda), device)
    chosen = choose_device(device)
    given = settings_table(preprocessing)
    if entry := entry_named(model):
        given = preprocessing_of(entry) | given
    if device == "auto" and is_onnx(model):
        chosen = automatic_device(chosen)
    if isinstance(given.get("class_map"), list | tuple):
        classes = len(given["class_map"])
    weights = None if weights is None else Path(weights)
    with computing_on(chosen, fixed_shapes=False), recording_warnings() as warnings:
        if entry:
            adapter = _from_entry(entry, weights, weights_key, chosen)
        elif isinstance(model, nn.Module) or names_function(str(model)):
            adapter = _from_code(model, weights, weights_key, classes)
        else:
            adapter = _from_file(str(model), weights, weights_key, chosen)
        if to_change_for:
            adapter.require_trainable(to_change_for)
            adapter.keeps_network = True
        origin = f"The preprocessing of {adapter.title} (give it with --preprocessing or --set)"
        settings = validated(Preprocessing, adapter.preprocessing_with(given), origin)
        if adapter.card:
            _honour(adapter.card, settings)
        adapter.prepare(settings, chosen, precision, compile=compile)
    adapter.weights_key = weights_key
    adapter.warnings = warnings
    if settings.postprocess:
        adapter.code[file_of(settings.postprocess).name] = code_hash(settings.postprocess)
    return adapter


def is_onnx(model: object) -> bool:
    """Tell whether `load` would open this model as an ONNX file."""
    entry = entry_named(model)
    file = entry.download.file if entry and entry.download else model
    return isinstance(file, str | Path) and Path(file).suffix.lower() == ".onnx"


def _honour(card: Card, settings: Preprocessing) -> None:
    """Repeat a model's inherited warnings, and ask for the code that its file cannot hold."""
    for warning in card.warnings:
        warn_about_scores(warning)
    if card.needs_postprocess and not settings.postprocess:
        raise InputError(
            "This model was fine-tuned with a postprocess, and a file of weights never runs code. "
            "Name that function again, with --set postprocess=file.py:function."
        )


def _from_entry(
    entry: ModelEntry, weights: Path | None, key: str | None, device: torch.device
) -> Adapter:
    if entry.download is None:
        adapter = _from_file(str(entry.head), weights, key, device)
    else:
        file = entry.download.checked_file(weights)
        adapter = _from_file(str(file.parent if entry.download.beside else file), None, key, device)
    adapter.entry = entry
    adapter.class_names = adapter.class_names or entry.class_names
    return adapter


def _from_code(
    model: str | Path | nn.Module, weights: Path | None, key: str | None, classes: int | None
) -> Adapter:
    if key is not None and weights is None:
        raise InputError("--weights-key says where the weights are in --weights. Give that too.")
    checkpoint = None if weights is None else read_checkpoint(checkpoint_in(weights))
    if isinstance(model, nn.Module):
        adapter = ModuleAdapter.of_module(model)
    else:
        if checkpoint is None:
            warn_about_scores(
                f"{Path(model).name} was given no weights, so it is untrained unless it loads its "
                "own."
            )
        elif card := read_card(checkpoint):
            classes = len(card.class_names) or classes
        adapter = ModuleAdapter.of_factory(str(model), classes)
    if checkpoint is not None:
        adapter.load_weights(checkpoint, key)
    else:
        adapter.weights_sha256 = weights_hash(adapter.network)
    return adapter


def _from_file(model: str, weights: Path | None, key: str | None, device: torch.device) -> Adapter:
    path = Path(model)
    suffix = path.suffix.lower() if path.is_file() else None
    is_hub_name = HUB_NAME.fullmatch(model) and path.suffix not in FILE_SUFFIXES
    adapter: Adapter
    if path.is_file():
        refuse_lfs_pointer(path)
    if is_hugging_face_folder(path) or (is_hub_name and not path.parent.exists()):
        adapter = HuggingFaceAdapter(model)
    elif suffix == ".py":
        raise InputError(f"Name the function that builds the network: --model {path}:FUNCTION.")
    elif suffix == ".onnx":
        adapter = OnnxAdapter(path, device)
    elif path.is_file() and is_torchscript(path):
        adapter = TorchScriptAdapter(path, device)
    elif suffix == ".pt2":
        adapter = ExportedAdapter(path, device)
    else:
        check_bare_name(model)
        return _from_checkpoint(checkpoint_in(path), weights, key, device)
    if weights is not None:
        raise InputError(MISPLACED_WEIGHTS)
    if key is not None:
        raise InputError(f"{model} is a whole model, with nothing for --weights-key to choose.")
    return adapter


def _from_checkpoint(
    path: Path, backbone: Path | None, key: str | None, device: torch.device
) -> Adapter:
    if path.name == LATEST_NAME:
        run = path.absolute().parent.name
        warn_about_scores(f"The training in {run} has not ended. These are its latest weights.")
    checkpoint = read_checkpoint(path)
    card = read_card(checkpoint)
    if card is None or card.form not in PROGRAM_FILES:
        return open_network(checkpoint, key, backbone)
    adapter = _from_file(str(path.with_name(PROGRAM_FILES[card.form])), backbone, key, device)
    adapter.take_card(card)
    return adapter
