"""The files of a Hugging Face model: what is wrong with them, and their hash."""

import importlib.util
import json
import re
from pathlib import Path

from human_parsers.weights.checkpoints import check_whole
from manifests.support.errors import InputError
from manifests.support.hashes import file_sha256, pairs_digest, sha256
from manifests.support.records import read_text

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
SETTINGS = (CONFIG, ADAPTER_CONFIG, "preprocessor_config.json", "processor_config.json")
WRITERS_KEYS = ("transformers_version", "peft_version", "_name_or_path")
MERGE_ADAPTER = (
    "Merge it with peft, `PeftModel.from_pretrained(base, FOLDER).merge_and_unload()`, and save "
    "that model and its image processor in a new folder."
)


def is_hugging_face_folder(path: Path) -> bool:
    return (path / CONFIG).is_file() or (path / ADAPTER_CONFIG).is_file()


def checked_folder(model: str) -> Path:
    """The model's folder, which for a name is in the hub's cache. It may lack the weights yet."""
    import transformers

    if adapter := transformers.utils.find_adapter_config_file(model):
        if not transformers.utils.has_file(model, CONFIG):
            raise InputError(f"{model} is a LoRA or other adapter, with no base. {MERGE_ADAPTER}")
        if not importlib.util.find_spec("peft"):
            raise InputError(
                f"{adapter} describes an adapter, which would be left out. Install peft."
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
        check_whole(file)
    return folder


def folder_hash(folder: Path) -> str:
    """Of the files, since what Transformers makes of them varies with its version."""
    hashes = {file.name: file_sha256(file) for file in _weights_in(folder)}
    for file in (folder / name for name in SETTINGS if (folder / name).is_file()):
        stated = json.loads(read_text(file), object_hook=_without_writer)
        hashes[file.name] = sha256(json.dumps(stated, sort_keys=True).encode())
    return pairs_digest(hashes.items())


def _without_writer(table: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in table.items() if key not in WRITERS_KEYS}


def _weights_in(folder: Path) -> list[Path]:
    """Transformers reads a pickle only where there is no safetensors file."""
    is_safe = any(folder.glob("model*.safetensors"))
    patterns = ["*.safetensors", "adapter_model.bin", *([] if is_safe else ["pytorch_model*.bin"])]
    return [file for pattern in patterns for file in folder.glob(pattern)]
