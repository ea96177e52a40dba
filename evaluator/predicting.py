"""Predicts masks for a user's photographs, and saves them with coloured overlays."""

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

# PNG text keys under which a mask stores the hashes of its photograph's bytes and path.
SOURCE_KEY = "source-sha256"
PATH_KEY = "path-sha256"
# This PNG text says that the photograph was decoded as an image viewer shows it. A mask without
# it comes from a different decoding, and is predicted again.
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
    """Predict a mask for each photograph, and save it with a coloured overlay.

    Each mask is upright and has its photograph's size. Repeating the call resumes interrupted work,
    and adds any new photographs. The keyword arguments match the flags of `evaluator predict`.

    Args:
        photos: One photograph, or a folder that is searched recursively.
        model: Any model that `run` accepts, such as a model's name, a checkpoint or a function.
        out: The output folder. It gets `masks/<id>.png` with the class ids as palette indices,
            `overlays/<id>.jpg`, and `classes.json` with the name of each class id.
        weights: The checkpoint to load into a factory's network or a module, as in `run`.
        weights_key: The state-dict key or prefix of the weights in the checkpoint.
        preprocessing: The model's preprocessing settings, as a TOML file or a dictionary.
        set: Overrides of single preprocessing settings, such as `{"size": 473}` or `["size=473"]`.
        adapt: A method of test-time adaptation, as in `run`. The network is adapted to each
            photograph separately.
        device: The device to run on: `auto`, `cpu`, `cuda`, `cuda:1` or `mps`.
        precision: The floating-point precision: `fp32`, `bf16` or `fp16`.

    Returns:
        A dictionary from each photograph's path to the path of its mask.

    Raises:
        InputError: If `out` contains other files or another model's masks, or if some photographs
            cannot be read. The readable photographs are still processed.

    Examples:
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
                    if not is_claimed:  # claim late, so that an early failure leaves `out` free
                        _claim(folder, key, names)
                        is_claimed = True
                    _write(example, picture, mask, names, folder)
                    done += 1
                advance(1)
    problems.refuse(
        f"{folder} has {done:,} of the {len(examples):,} masks. These photographs cannot be read"
    )
    return {example.image: _files_of(example, folder)[0] for example in examples}


def _check_folder(folder: Path, key: str) -> None:
    """Raise `InputError` unless the folder is unused, or holds this model's masks."""
    if not is_free_for(folder, key):
        raise InputError(
            f"{folder} holds other files, or the masks of another model or setting. Choose a new "
            "folder for --out."
        )


def _claim(folder: Path, key: str, names: tuple[str, ...]) -> None:
    """Mark the output folder as this model's by writing its key, and write `classes.json`."""
    write_atomically(folder / RUN_KEY_FILE, key)
    listed = json.dumps(names, indent=1, ensure_ascii=False)
    write_atomically(folder / "classes.json", listed + "\n")


def _files_of(example: Example, folder: Path) -> tuple[Path, Path]:
    return folder / "masks" / f"{example.id}.png", folder / "overlays" / f"{example.id}.jpg"


def _hashes_of(example: Example) -> dict[str, str]:
    path = os.fsencode(example.image.resolve())
    return {SOURCE_KEY: sha256(read_file(example.image)), PATH_KEY: sha256(path)}


def _is_done(example: Example, folder: Path) -> bool:
    """Return whether a photograph already has an up-to-date mask and overlay in the folder.

    A photograph that has only moved is done, and one whose content has changed is not. If both its
    path and its content differ from those recorded in the mask, the mask belongs to another
    photograph, and `InputError` is raised.
    """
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
            "for --out, or run on a folder that contains both photographs."
        )
    return SOURCE_KEY in same and is_current and overlay.is_file()


def _check_same_mask(example: Example, mask: np.ndarray, folder: Path) -> None:
    """Raise `InputError` if a new mask differs from the one already saved for the photograph.

    This protects the masks of a model that no hash identifies, such as a Python function, from
    being overwritten by another model.
    """
    file = _files_of(example, folder)[0]
    with opened_photograph(read_file(file), file) as stored:
        earlier = np.asarray(stored)
    if not are_same_masks(earlier, mask):
        raise InputError(f"{file} is the mask of another model. Choose a new folder for --out.")


def _write(
    example: Example, picture: Image.Image, mask: np.ndarray, names: tuple[str, ...], folder: Path
) -> None:
    """Write a photograph's overlay and then its mask, whose presence marks both as finished."""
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
