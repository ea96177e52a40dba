"""Validation and hashing of the files in a Hugging Face model's folder."""

import importlib.util
import json
import re
from pathlib import Path

from human_parsers.weights.checkpoints import check_complete
from manifests.support.errors import InputError
from manifests.support.hashes import file_sha256, pairs_digest, sha256
from manifests.support.records import read_text

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
SETTINGS = (CONFIG, ADAPTER_CONFIG, "preprocessor_config.json", "processor_config.json")
PROVENANCE_KEYS = ("transformers_version", "peft_version", "_name_or_path")
MERGE_ADAPTER = (
    "Merge it with peft, `PeftModel.from_pretrained(base, FOLDER).merge_and_unload()`, and save "
    "that model and its image processor in a new folder."
)


def is_hugging_face_folder(path: Path) -> bool:
    """Tell whether a folder has the configuration of a Hugging Face model or a PEFT adapter."""
    return (path / CONFIG).is_file() or (path / ADAPTER_CONFIG).is_file()


def checked_folder(model: str) -> Path:
    """Return the local folder of a Hugging Face model, after checking that it can be loaded.

    For a hub name, the folder is in the hub's cache, and may not contain the weights yet.
    """
    import transformers

    if adapter := transformers.utils.find_adapter_config_file(model):
        if not transformers.utils.has_file(model, CONFIG):
            raise InputError(f"{model} is a LoRA or other adapter, with no base. {MERGE_ADAPTER}")
        if not importlib.util.find_spec("peft"):
            raise InputError(
                f"{adapter} describes a LoRA or other adapter, which would be left out. Install "
                "peft to load it."
            )
    folder = Path(transformers.utils.cached_file(model, CONFIG)).parent
    stated = read_text(folder / CONFIG)
    if kernel := re.search(r'attn_implementation\w*": *[^,]*"([^"]*/[^"]*)"', stated):
        raise InputError(f"{model} asks for remote code, {kernel[1]}. Remove that from {CONFIG}.")
    if "_model_class" in json.loads(stated):
        raise InputError(
            f"{model} was saved by segmentation_models.pytorch, not by Transformers. Write a "
            "function that returns `smp.from_pretrained(FOLDER)`, and pass it as --model "
            "file.py:function, with the --preprocessing of its training."
        )
    for file in _weights_in(folder):
        check_complete(file)
    return folder


def folder_hash(folder: Path) -> str:
    """Return one hash of the weights and configuration files in a Hugging Face model's folder.

    The files are hashed because the loaded model varies with the version of Transformers.
    """
    hashes = {file.name: file_sha256(file) for file in _weights_in(folder)}
    for file in (folder / name for name in SETTINGS if (folder / name).is_file()):
        stated = json.loads(read_text(file), object_hook=_without_provenance)
        hashes[file.name] = sha256(json.dumps(stated, sort_keys=True).encode())
    return pairs_digest(hashes.items())


def _without_provenance(table: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in table.items() if key not in PROVENANCE_KEYS}


def _weights_in(folder: Path) -> list[Path]:
    """List a folder's weight files. Transformers reads pickles only if it finds no safetensors."""
    is_safe = any(folder.glob("model*.safetensors"))
    patterns = ["*.safetensors", "adapter_model.bin", *([] if is_safe else ["pytorch_model*.bin"])]
    return [file for pattern in patterns for file in folder.glob(pattern)]
