"""Saving of a fine-tuned model in the same format that it was loaded from."""

import io
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from human_parsers.models.adapter import Adapter
from human_parsers.models.builtin import BuiltinNetworkAdapter
from human_parsers.models.cards import (
    METADATA_KEY,
    PROGRAM_FILES,
    Card,
    write_checkpoint,
    write_state,
)
from human_parsers.models.exported import ExportedAdapter, TorchScriptAdapter
from human_parsers.models.hugging_face import HuggingFaceAdapter
from human_parsers.models.modules import ModuleAdapter, TorchAdapter
from human_parsers.models.published import published_state, state_for_authors
from human_parsers.weights.checkpoints import MODEL_NAME, State, read_checkpoint
from manifests.support.atomic import write_atomically

ORIGINAL_LAYOUT_NAME = "weights.pth"


def form_of(adapter: Adapter) -> dict[str, Any]:
    """Return the `Card` fields that say how to rebuild this model's network from a checkpoint."""
    if isinstance(adapter, BuiltinNetworkAdapter):
        config = adapter.card and adapter.card.network
        return {"network": config} if config else {"form": "published"}
    if isinstance(adapter, ModuleAdapter):
        return {"factory": adapter.title, "factory_sha256": adapter.factory_sha256}
    if isinstance(adapter, HuggingFaceAdapter):
        return {"form": "transformers", "given_keys": adapter.given_keys}
    return {"form": "torchscript" if isinstance(adapter, TorchScriptAdapter) else "pt2"}


class OriginalWeights(NamedTuple):
    """An original checkpoint's complete `content`, and the `state` dict that was loaded from it."""

    content: Any
    state: State


def original_weights(adapter: Adapter) -> OriginalWeights | None:
    """Read the checkpoint that a model was loaded from, so `write_model` can copy its layout.

    Return None unless the model is a published parser, or a user's module with a weights file.
    """
    if isinstance(adapter, BuiltinNetworkAdapter) and "form" in form_of(adapter):
        checkpoint = read_checkpoint(adapter.file)
        return OriginalWeights(checkpoint.content, published_state(checkpoint, adapter.weights_key))
    if isinstance(adapter, ModuleAdapter) and adapter.file:
        checkpoint = read_checkpoint(adapter.file)
        state = checkpoint.state(adapter.network.state_dict(), key=adapter.weights_key)
        return OriginalWeights(checkpoint.content, state)
    return None


def write_model(
    adapter: TorchAdapter, card: Card, path: Path, original: OriginalWeights | None
) -> None:
    """Write a model's checkpoint to `path`, with any other files that its format needs.

    The checkpoint is written last, because its presence marks the model as complete. For an
    intermediate checkpoint, only formats that fit in that one file are written. So a Transformers,
    TorchScript or `.pt2` model is saved only at the end of training.
    """
    is_final = path.name == MODEL_NAME
    if original:
        state = adapter.network.state_dict()
        if isinstance(adapter, BuiltinNetworkAdapter):
            state = state_for_authors(adapter.loaded, original.state)
        if is_final:
            _write_like(original, state, path.with_name(ORIGINAL_LAYOUT_NAME))
        write_state(state, card, path)
    elif card.form is None:
        write_checkpoint(adapter.network, card, path)
    elif is_final and isinstance(adapter, HuggingFaceAdapter):
        _write_transformers(adapter, card, path)
    elif is_final and card.form:
        write_atomically(path.with_name(PROGRAM_FILES[card.form]), _program_bytes(adapter))
        write_state({}, card, path)


def _write_like(original: OriginalWeights, after: State, path: Path) -> None:
    """Write the new tensors under the keys and prefixes that they had in the original file.

    Everything else is left out, such as the optimiser's state, which does not match these weights.
    """
    new = {id(tensor): after[key].detach().cpu().clone() for key, tensor in original.state.items()}

    def replaced(part: Any) -> Any:
        if isinstance(part, Tensor):
            return new.get(id(part))
        if isinstance(part, list | tuple):
            items = list(map(replaced, part))
            return items if any(item is not None for item in items) else None
        pairs = part.items() if isinstance(part, Mapping) else ()
        return {key: kept for key, value in pairs if (kept := replaced(value)) is not None} or None

    buffer = io.BytesIO()
    torch.save(replaced(original.content), buffer)
    write_atomically(path, buffer.getvalue())


def _write_transformers(adapter: HuggingFaceAdapter, card: Card, path: Path) -> None:
    """Write a folder that `from_pretrained` can load, with the card in the weights' metadata."""
    with tempfile.TemporaryDirectory(dir=path.parent) as name:
        draft = Path(name)
        adapter.save_pretrained(draft)
        for file in draft.glob("*.json"):
            write_atomically(path.with_name(file.name), file.read_bytes())
        metadata = {"format": "pt", METADATA_KEY: card.model_dump_json()}
        weights = safetensors.torch.save(safetensors.torch.load_file(draft / MODEL_NAME), metadata)
    write_atomically(path, weights)


def _program_bytes(adapter: TorchAdapter) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # torch calls TorchScript deprecated
        if isinstance(adapter, ExportedAdapter):
            torch.export.save(adapter.program, buffer)  # the program shares the network's tensors
        else:
            torch.jit.save(adapter.network, buffer)
    return buffer.getvalue()
