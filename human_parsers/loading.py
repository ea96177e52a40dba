"""Loading of a parser from any supported source: a name, a file, a folder, or Python code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from human_parsers.adaptation import Function, parse_method
from human_parsers.models.adapter import Adapter
from human_parsers.models.builtin import MISPLACED_WEIGHTS, BuiltinNetworkAdapter, open_network
from human_parsers.models.cards import PROGRAM_FILES, Card, read_card
from human_parsers.models.exported import ExportedAdapter, TorchScriptAdapter
from human_parsers.models.hub_files import is_hugging_face_folder
from human_parsers.models.hugging_face import HuggingFaceAdapter
from human_parsers.models.modules import ModuleAdapter
from human_parsers.models.onnx_file import OnnxAdapter, automatic_device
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
from manifests.support.user_code import code_hash, file_of, is_function_reference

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
    """Load a model together with its preprocessing, and return it as a parser.

    Args:
        model: A name from `list_models`, a published checkpoint, the output folder of a training
            run, `file.py:factory`, a TorchScript, `.pt2` or ONNX file, a Hugging Face folder or hub
            name, or a `torch.nn.Module`. A module is copied, so the original is not changed.
        weights: The checkpoint to load into a factory's network or a module. For a named model, or
            a head on a frozen DINOv2, this is a local copy of the file that would otherwise be
            downloaded, or the folder that contains it.
        weights_key: The key of the weights in the checkpoint, or their prefix, such as `ema.`. By
            default, the only entry that fits the network is used.
        preprocessing: A TOML file of preprocessing settings, or the same settings as a mapping.
            They add to and override the settings that come with the model.
        classes: The number of classes, for a factory with a `classes` or `num_classes` parameter.
        device: Where the model runs: `auto`, `cpu`, `cuda`, `cuda:1` or `mps`.
        precision: The floating-point precision of inference: `fp32`, `bf16` or `fp16`.
        compile: Whether to compile the network with `torch.compile`.
        adapt: A test-time adaptation method, which adapts the network to each image: `norm`,
            `norm=SHARE`, `tent`, `tent=RATE`, `file.py:function`, or such a function itself.

    Returns:
        A parser, ready to call on an RGB array.

    Raises:
        InputError: The model cannot be found or read, its preprocessing is missing or invalid, or
            it does not support one of the options.

    Examples:
        >>> parser = human_parsers.load("dinov2-small-pascal")
        >>> parser = human_parsers.load(
        ...     "network.py:build", weights="network.pth", preprocessing="network.toml"
        ... )
    """
    method = None if adapt is None else parse_method(adapt)
    if method and compile:
        raise InputError(
            "Test-time adaptation does not work on a compiled network. Leave out --compile."
        )
    if method and method.name == "tent" and precision == "fp16":
        raise InputError(
            "The gradients of the adaptation method tent would underflow in fp16. Choose the "
            "precision bf16 or fp32."
        )
    adapter = open_model(
        model,
        weights=weights,
        weights_key=weights_key,
        preprocessing=preprocessing,
        classes=classes,
        device=device,
        precision=precision,
        compile=compile,
        trainable_for="Adaptation" if method else None,
    )
    if method:
        if not isinstance(adapter, BuiltinNetworkAdapter | ModuleAdapter | HuggingFaceAdapter):
            raise InputError(
                f"Adaptation needs a network's layers, which a {adapter.title} file does not "
                "expose. Give the model that the file was exported from."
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
    trainable_for: str | None = None,
) -> Adapter:
    """Open a model, and return its adapter, ready to be called. Most options are those of `load`.

    `trainable_for` names a task that will change the weights, such as "Fine-tuning". The network
    then keeps its trainable form, with no batch norm folding. A model whose weights cannot be
    changed is refused, in a message that begins with the task's name.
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
        elif isinstance(model, nn.Module) or is_function_reference(str(model)):
            adapter = _from_code(model, weights, weights_key, classes)
        else:
            adapter = _from_file(str(model), weights, weights_key, chosen)
        if trainable_for:
            adapter.require_trainable(trainable_for)
            adapter.stays_trainable = True
        origin = f"The preprocessing of {adapter.title} (give it with --preprocessing or --set)"
        settings = validated(Preprocessing, adapter.preprocessing_with(given), origin)
        if adapter.card:
            _enforce_card(adapter.card, settings)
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


def _enforce_card(card: Card, settings: Preprocessing) -> None:
    """Repeat the warnings in a model's card, and require any postprocess it was trained with."""
    for warning in card.warnings:
        warn_about_scores(warning)
    if card.needs_postprocess and not settings.postprocess:
        raise InputError(
            "This model was fine-tuned with a postprocess function, but a weights file is never "
            "allowed to run code. Name that function again, with --set "
            "postprocess=file.py:function."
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
        raise InputError(
            "--weights-key selects the weights inside the --weights checkpoint. Give --weights too."
        )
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
        raise InputError(
            f"{model} is a complete model with one set of weights. Leave out --weights-key."
        )
    return adapter


def _from_checkpoint(
    path: Path, backbone: Path | None, key: str | None, device: torch.device
) -> Adapter:
    if path.name == LATEST_NAME:
        run = path.absolute().parent.name
        warn_about_scores(f"The training in {run} has not ended, so its latest weights are used.")
    checkpoint = read_checkpoint(path)
    card = read_card(checkpoint)
    if card is None or card.form not in PROGRAM_FILES:
        return open_network(checkpoint, key, backbone)
    adapter = _from_file(str(path.with_name(PROGRAM_FILES[card.form])), backbone, key, device)
    adapter.take_card(card)
    return adapter
