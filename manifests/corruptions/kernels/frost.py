"""The frost corruption, which adds a random crop of a photograph of ice to the image."""

import functools
import importlib.util
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from manifests.corruptions.kernels.corruption import Corruption
from manifests.corruptions.kernels.cubic import enlarged_window
from manifests.corruptions.kernels.stream import Stream
from manifests.imaging.images import decode_image, read_file
from manifests.support.errors import InputError
from manifests.support.hashes import sha256
from manifests.support.jit import kernel

# Each texture's file name and SHA-256. imagecorruptions ships six, but uses only the first five.
TEXTURES = (
    ("frost1.png", "ff9f907860bd7a835d459e32f9d588062b7f61ee267343cc7222b56753a14755"),
    ("frost2.png", "fe211a89b336999c207a852ce05818d4545d0b57c5beadd824b4cc9d9a9b6137"),
    ("frost3.png", "2d0d50b4a9bb213f38b024ef7768731bb83cc08d2f26b5766bbc167cdfa0e504"),
    ("frost4.jpg", "3f8b91ca1a9fa7167b09e773da53f5ae60d0a1fd88f02a783f6e328a72887f6e"),
    ("frost5.jpg", "5fc6a19df4a429ba68abdcc8f8a4278d4c9f81c9ccafd2c92ab0c8cf8992ebd2"),
)
SPARE_SCALE = 1.1  # extra enlargement of the texture, so that the crop's position can vary
REINSTALL = "Run: pip install --force-reinstall --no-deps imagecorruptions==1.1.2"


class Window(NamedTuple):
    """The random choices for frost: a texture's index, and the top left corner of the crop.

    The corner is a position in the enlarged texture.
    """

    texture: int
    top: int
    left: int


@dataclass(frozen=True)
class Frost(Corruption):
    """The frost corruption, which blends the image x with a random crop of an ice texture.

    The output is min(⌊(image_percent · x + frost_percent · ice) / 100⌋, 255).
    """

    image_percent: int
    frost_percent: int

    def draw(self, stream: Stream, height: int, width: int) -> Window:
        """Draw a random ice texture, and the position of an image-sized crop in its enlargement."""
        index = stream.below(len(TEXTURES))
        full_height, full_width = _enlarged_size(index, height, width)
        return Window(index, stream.below(full_height - height), stream.below(full_width - width))

    def apply(self, image: np.ndarray, choices: Window) -> np.ndarray:
        """Return the image blended with the crop of the ice texture that `choices` selects."""
        index, top, left = choices
        height, width = image.shape[:2]
        size = _enlarged_size(index, height, width)
        if size == _enlarged_size(index, 1, 1):
            ice = _least_enlarged(index)
        else:
            rows, columns = range(top, top + height), range(left, left + width)
            ice, top, left = enlarged_window(texture(index), size, rows, columns), 0, 0
        image_rows, ice_rows = image.reshape(height, -1), ice.reshape(len(ice), -1)[top:]
        result = _blend(image_rows, self.image_percent, ice_rows, 3 * left, self.frost_percent)
        return result.reshape(image.shape)


@functools.cache
def texture(index: int) -> np.ndarray:
    """Load a frost texture as RGB uint8 from the files of the installed imagecorruptions package.

    The file's hash is verified. The package is not imported, because that fails on current Python.
    """
    name, expected = TEXTURES[index]
    package = importlib.util.find_spec("imagecorruptions")
    if package is None or package.origin is None:
        raise InputError(f"Frost needs the textures of imagecorruptions. {REINSTALL}")
    path = Path(package.origin).parent / "frost" / name
    data = read_file(path)
    if sha256(data) != expected:
        raise InputError(f"{path} is not the texture of imagecorruptions 1.1.2. {REINSTALL}")
    return decode_image(data, path)


def _enlarged_size(index: int, height: int, width: int) -> tuple[int, int]:
    own_height, own_width = texture(index).shape[:2]
    scale = max(1, height / own_height, width / own_width) * SPARE_SCALE
    return math.ceil(own_height * scale), math.ceil(own_width * scale)


@functools.cache
def _least_enlarged(index: int) -> np.ndarray:
    """Return a texture at its smallest enlargement, used for all images that fit the original."""
    height, width = _enlarged_size(index, 1, 1)
    return enlarged_window(texture(index), (height, width), range(height), range(width))


@kernel
def _blend(
    rows: np.ndarray, image_percent: int, ice: np.ndarray, start: int, frost_percent: int
) -> np.ndarray:
    result = np.empty_like(rows)
    for y in range(rows.shape[0]):
        row, frost, target = rows[y], ice[y][start:], result[y]
        for i in range(row.size):
            total = np.uint16(image_percent * row[i] + frost_percent * frost[i])
            target[i] = min(total, np.uint16(25500)) // np.uint16(100)
    return result


SEVERITIES = (
    Frost(image_percent=100, frost_percent=40),
    Frost(image_percent=80, frost_percent=60),
    Frost(image_percent=70, frost_percent=70),
    Frost(image_percent=65, frost_percent=70),
    Frost(image_percent=60, frost_percent=75),
)
