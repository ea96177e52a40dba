"""Draw a model's masks of photographs."""

import io
import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from evaluator.inference.models import load_model
from evaluator.inference.options import Loading
from evaluator.inference.saved_predictions import is_free_for
from evaluator.results.replacing import are_same_masks
from human_parsers.photographs import mask_of, working_pixels
from manifests.imaging import overlays
from manifests.imaging.images import read_file
from manifests.imaging.viewing import opened_photograph, read_photograph
from manifests.sources.photographs import RUN_KEY_FILE, find_photographs
from manifests.sources.splits import Example
from manifests.support.atomic import write_atomically
from manifests.support.console import note, progress
from manifests.support.errors import FileError, InputError, Problems
from manifests.support.hashes import sha256
from manifests.support.locks import exclusive

# In a mask's PNG, the hashes of its photograph's bytes and of its path.
SOURCE_KEY = "source-sha256"
PATH_KEY = "path-sha256"
# Masks without this mark came of photographs that were read otherwise, and are made again.
READING_KEY, READING = "reading", "as viewed"


def predict(
    photos: str | Path,
    model: Any,
    *,
    out: str | Path,
    weights: str | Path | None = None,
    weights_key: str | None = None,
    preprocessing: str | Path | Mapping[str, Any] | None = None,
    set: Iterable[str] | Mapping[str, Any] = (),
    adapt: str | Callable[[Any], Any] | None = None,
    device: str = "auto",
    precision: str = "fp32",
) -> dict[Path, Path]:
    """Write each photograph's mask and overlay, upright and at its size.

    The same call continues, and adds new photographs. The options are the command's flags.

    Args:
        photos: A file, or a folder that is searched at any depth.
        model: As for `run`.
        out: A folder, for `masks/<id>.png` with the class ids as palette indices,
            `overlays/<id>.jpg`, and `classes.json` with each id's name.
        weights: As for `run`.
        weights_key: As for `run`.
        preprocessing: A TOML file, or its table.
        set: Single settings of it, such as `{"size": 473}` or `["size=473"]`.
        adapt: As for `run`. The network is adapted to each photograph alone.
        device: `auto`, `cpu`, `cuda`, `cuda:1` or `mps`.
        precision: `fp32`, `bf16` or `fp16`.

    Returns:
        Each photograph's mask file.

    Example:
        >>> masks = evaluator.predict("photos", "dinov2-small-ccp", out="parsed")
    """
    examples = find_photographs(Path(photos))
    folder = Path(out)
    loading = Loading(
        weights=weights,
        weights_key=weights_key,
        preprocessing=preprocessing,
        set=set,
        device=device,
        precision=precision,
        adapt=adapt,
    )
    loaded = load_model(model, loading)
    key = loaded.info.folder_key()
    problems = Problems()
    with exclusive(folder):
        _check_folder(folder, key)
        left = [s for s in examples if not (_is_done(s, folder) and loaded.info.is_identified)]
        if done := len(examples) - len(left):
            note(f"Continuing: {folder} has {done:,} of the {len(examples):,} masks.")
        names: tuple[str, ...] = ()
        is_claimed = False
        with progress("Parsing", len(left)) as advance:
            for example in left:
                try:
                    picture = read_photograph(example.image)
                except FileError as error:
                    problems.add(error)
                else:
                    names = names or loaded.class_names(working_pixels(picture))
                    mask = mask_of(picture, loaded.parse)
                    if not loaded.info.is_identified and _is_done(example, folder):
                        _check_same_mask(example, mask, folder)
                    if not is_claimed:  # only now, so that a failed attempt leaves it free
                        _claim(folder, key, names)
                        is_claimed = True
                    _write(example, picture, mask, names, folder)
                    done += 1
                advance(1)
    problems.refuse(f"{folder} has {done:,} of the {len(examples):,} masks. These cannot be read")
    return {example.image: _files_of(example, folder)[0] for example in examples}


def _check_folder(folder: Path, key: str) -> None:
    """A folder holds the masks of one model."""
    if not is_free_for(folder, key):
        raise InputError(
            f"{folder} holds other files, or the masks of another model or setting. Choose a new "
            "folder for --out."
        )


def _claim(folder: Path, key: str, names: tuple[str, ...]) -> None:
    write_atomically(folder / RUN_KEY_FILE, key)
    listed = json.dumps(names, indent=1, ensure_ascii=False)
    write_atomically(folder / "classes.json", listed + "\n")


def _files_of(example: Example, folder: Path) -> tuple[Path, Path]:
    return folder / "masks" / f"{example.id}.png", folder / "overlays" / f"{example.id}.jpg"


def _hashes_of(example: Example) -> dict[str, str]:
    path = os.fsencode(example.image.resolve())
    return {SOURCE_KEY: sha256(read_file(example.image)), PATH_KEY: sha256(path)}


def _is_done(example: Example, folder: Path) -> bool:
    """A photograph may have moved, or have changed. If both, the mask is another one's."""
    mask, overlay = _files_of(example, folder)
    try:
        with opened_photograph(read_file(mask), mask) as stored:
            is_current = stored.info.get(READING_KEY) == READING
            same = [key for key, own in _hashes_of(example).items() if stored.info.get(key) == own]
    except FileError:
        return False
    if not same:
        raise InputError(
            f"{mask} is the mask of another photograph than {example.image}. Choose a new folder "
            "for --out, or give the folder that holds both."
        )
    return SOURCE_KEY in same and is_current and overlay.is_file()


def _check_same_mask(example: Example, mask: np.ndarray, folder: Path) -> None:
    """No hash tells two functions apart, so only an equal mask may replace an earlier one."""
    file = _files_of(example, folder)[0]
    with opened_photograph(read_file(file), file) as stored:
        earlier = np.asarray(stored)
    if not are_same_masks(earlier, mask):
        raise InputError(f"{file} is the mask of another model. Choose a new folder for --out.")


def _write(
    example: Example, picture: Image.Image, mask: np.ndarray, names: tuple[str, ...], folder: Path
) -> None:
    """The mask comes last, since it says that both are done."""
    mask_file, overlay_file = _files_of(example, folder)
    drawn = overlays.overlay(picture, mask)
    drawn = overlays.with_legend(drawn, overlays.classes_in(mask), names)
    write_atomically(overlay_file, overlays.as_jpeg(drawn), durable=False)
    text = PngInfo()
    text.add_text(READING_KEY, READING)
    for key, digest in _hashes_of(example).items():
        text.add_text(key, digest)
    buffer = io.BytesIO()
    overlays.coloured(mask).save(buffer, "PNG", pnginfo=text)
    write_atomically(mask_file, buffer.getvalue(), durable=False)
