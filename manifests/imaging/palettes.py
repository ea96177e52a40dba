"""The colours in which parsers draw their classes."""

import re
from pathlib import Path

import numpy as np

from manifests.support.errors import InputError, unknown_choice
from manifests.support.records import read_text

UNKNOWN = 255


def _voc_colour(index: int) -> list[int]:
    """The id's bits are dealt to red, green and blue in turn, from each one's highest bit."""
    return [sum((index >> (3 * k + c) & 1) << (7 - k) for k in range(3)) for c in range(3)]


# fmt: off
PALETTES = {
    "voc": np.array([_voc_colour(index) for index in range(UNKNOWN)], np.uint8),
    "lip": np.array([
        (0, 0, 0), (128, 0, 0), (255, 0, 0), (0, 85, 0), (170, 0, 51), (255, 85, 0), (0, 0, 85),
        (0, 119, 221), (85, 85, 0), (0, 85, 85), (85, 51, 0), (52, 86, 128), (0, 128, 0),
        (0, 0, 255), (51, 170, 221), (0, 255, 255), (85, 255, 170), (170, 255, 85), (255, 255, 0),
        (255, 170, 0),
    ], np.uint8),
    "mman": np.array([
        (0, 0, 0), (0, 255, 255), (255, 0, 255), (255, 255, 0), (255, 170, 255), (255, 255, 170),
        (170, 255, 255), (85, 255, 255), (85, 170, 255), (105, 45, 190), (170, 105, 255),
        (170, 255, 85), (255, 170, 85), (255, 85, 170), (85, 255, 85), (0, 255, 85), (255, 0, 85),
        (255, 85, 85), (0, 85, 255), (85, 85, 255),
    ], np.uint8),
}
# fmt: on


def load_palette(palette: str | Path, classes: int) -> np.ndarray:
    """A built-in palette by name, or a file with one `R,G,B` line for each class."""
    if str(palette) in PALETTES:
        return PALETTES[str(palette)][:classes]
    path = Path(palette)
    if not path.is_file():
        raise unknown_choice("palette", str(palette), [*PALETTES, "a file of R,G,B lines"])
    colours = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if values := re.findall(r'[^\s,;"]+', line):
            if len(values) != 3 or not all(v.isdecimal() and int(v) < 256 for v in values):
                raise InputError(f"{path}, line {number} is not R,G,B with values from 0 to 255.")
            colours.append(tuple(map(int, values)))
    if len(colours) != classes or len(set(colours)) != classes:
        raise InputError(
            f"{path} must have {classes} different colours, a line for each class. It has "
            f"{len(set(colours))} on {len(colours)} lines."
        )
    return np.array(colours, np.uint8)


def ids_of_colours(colours: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """uint8 (height, width), with `UNKNOWN` for a colour that the palette lacks."""
    pixels, known = _packed(colours).ravel(), _packed(palette)
    starts = np.flatnonzero(np.diff(pixels, prepend=-1))  # each run is looked up once
    matches = pixels[starts, None] == known
    ids = np.where(matches.any(1), matches.argmax(1), UNKNOWN).astype(np.uint8)
    return np.repeat(ids, np.diff(starts, append=len(pixels))).reshape(colours.shape[:2])


def _packed(colours: np.ndarray) -> np.ndarray:
    red, green, blue = (colours[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue
