"""Chooses the images on which an exported model is calibrated and checked."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from manifests.imaging.fingerprints import count_known
from manifests.imaging.shrinking import shrunk_image
from manifests.imaging.viewing import read_photograph
from manifests.sources.photographs import DEFAULT_MAX_SIDE, find_photographs
from manifests.support.errors import InputError

CHECKED_PHOTOGRAPHS = 16
CALIBRATION_PHOTOGRAPHS = 32
FEWEST_PHOTOGRAPHS = 6  # for int8: some to calibrate with, and others to check the file on
MOST_SEARCHED_PHOTOGRAPHS = 500  # limits the time spent looking for the training photographs
PATTERN_SIZES = ((384, 256), (300, 400), (320, 320))


def checked_photographs(folder: Path) -> list[np.ndarray]:
    """Return the photographs on which to check an export that needs no calibration."""
    return list(islice(_spread(folder, CHECKED_PHOTOGRAPHS), CHECKED_PHOTOGRAPHS))


def int8_photographs(
    folder: Path, fingerprints: Sequence[str]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the photographs to check an int8 export on, and separate ones to calibrate it.

    `fingerprints` are the perceptual hashes of the photographs that the model was fine-tuned on.
    If the folder has enough of those photographs, only they are used, because its other
    photographs may be the user's test images.
    """
    most = CHECKED_PHOTOGRAPHS + CALIBRATION_PHOTOGRAPHS
    searched = islice(_spread(folder, most), MOST_SEARCHED_PHOTOGRAPHS if fingerprints else 0)
    images = list(islice((i for i in searched if count_known([i], fingerprints)), most))
    if len(images) < FEWEST_PHOTOGRAPHS:
        images = list(islice(_spread(folder, most), most))
    if len(images) < FEWEST_PHOTOGRAPHS:
        raise InputError(
            f"int8 needs at least {FEWEST_PHOTOGRAPHS} photographs here: some to find the range of "
            f"the activations, and others to check the file. {folder} has {len(images)}."
        )
    return images[::3], [image for place, image in enumerate(images) if place % 3]


def patterns() -> list[np.ndarray]:
    """Return generated test images of several sizes, for a check without photographs."""
    patches = Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 9, 3), dtype="uint8"))
    return [np.array(patches.resize(size[::-1])) for size in PATTERN_SIZES]


def _spread(folder: Path, count: int) -> Iterator[np.ndarray]:
    """Yield a folder's photographs, starting with `count` that are evenly spread through it."""
    examples = find_photographs(folder)
    step = max(1, len(examples) // count)
    for start in range(step):
        for example in examples[start::step]:
            yield np.array(shrunk_image(read_photograph(example.image), DEFAULT_MAX_SIDE))
