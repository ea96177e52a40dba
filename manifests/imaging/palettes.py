"""The palettes in which parsers colour their masks, either built in or read from a user's file."""

import re
from pathlib import Path

import numpy as np

from manifests.support.errors import InputError, unknown_choice
from manifests.support.records import read_text

Palette = dict[int, int]  # maps a colour, packed as 0xRRGGBB, to its class id

WHITE = 0xFFFFFF
GREY = np.arange(256, dtype=np.int32) * 0x010101  # the packed colour of each grey level


def _voc_colour(index: int) -> list[int]:
    """Return the [red, green, blue] of a class id in the PASCAL VOC palette.

    The id's bits, lowest first, go to red, green and blue in rotation. Each channel is filled from
    its highest bit down.
    """
    return [sum((index >> (3 * k + c) & 1) << (7 - k) for k in range(3)) for c in range(3)]


# fmt: off
COLOURS = {
    "voc": np.array([_voc_colour(index) for index in range(256)], np.uint8),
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


def packed(colours: np.ndarray) -> np.ndarray:
    """Pack an array of RGB colours, with channels on the last axis, into int32 0xRRGGBB values."""
    wide = colours.astype(np.int32)
    return wide[..., 0] << 16 | wide[..., 1] << 8 | wide[..., 2]


def rgb_of(colour: int) -> list[int]:
    """Unpack a 0xRRGGBB colour into [red, green, blue]."""
    return list(colour.to_bytes(3))


def is_grey(colour: int) -> bool:
    """Return whether a 0xRRGGBB colour has equal red, green and blue."""
    return colour % 0x010101 == 0


def _palette_of(colours: np.ndarray) -> Palette:
    return {colour: index for index, colour in enumerate(packed(colours).tolist())}


PALETTES = {name: _palette_of(colours) for name, colours in COLOURS.items()}
READING_NAMES = ("indices", "grey")


def load_palette(palette: str | Path | None, classes: int | None) -> Palette | str | None:
    """Resolve the `palette` option to a mapping from packed colours to class ids.

    The option is a built-in palette's name, or a file with an `R,G,B` line for each class. The
    file's colours must all differ, and there must be `classes` of them if that is given. The values
    None, "indices" and "grey" name no palette, and are returned unchanged.
    """
    if palette is None or palette in READING_NAMES:
        return None if palette is None else str(palette)
    if str(palette) in PALETTES:
        return PALETTES[str(palette)]
    path = Path(palette)
    if not path.is_file():
        choices = [*PALETTES, *READING_NAMES, "a file of R,G,B lines"]
        raise unknown_choice("palette", str(palette), choices)
    colours = []
    text = read_text(path)
    if re.search(r"(?m)^[^:#]+:\d+,\d+,\d+:", text):
        raise InputError(
            f"{path} is a CVAT label map, and its lines are in no fixed order. Copy each "
            "class's R,G,B from it to a line of a new file, in the order of the dataset's classes."
        )
    for number, line in enumerate(text.split("\n"), 1):
        if values := re.findall(r'[^\s,;"]+', line):
            if len(values) != 3 or not all(v.isdecimal() and int(v) < 256 for v in values):
                raise InputError(f"{path}, line {number} is not R,G,B with values from 0 to 255.")
            colours.append(tuple(map(int, values)))
    wanted = classes or len(colours)
    if not len(colours) == len(set(colours)) == wanted > 0:
        raise InputError(
            f"{path} must have {wanted} different colours, a line for each class. It has "
            f"{len(set(colours))} on {len(colours)} lines."
        )
    return _palette_of(np.array(colours, np.uint8))
