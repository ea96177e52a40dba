"""Turn one prediction file into class ids at its label's size."""

import io
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from human_parsers.transforms.letterbox import Letterbox
from manifests.imaging.images import MAX_SIDE, TOO_LARGE, is_grey, mask_channels
from manifests.imaging.palettes import PALETTES, UNKNOWN, ids_of_colours
from manifests.support.errors import FileFault, InputError

VOC_GREY_ID, VOC_GREY_LEVEL = 7, 128
UNKNOWN_COLOUR = "colours outside the palette; save class ids, or pass --palette NAME or FILE"


class PaletteNeededError(Exception):
    """A prediction is in colour, and no palette has been chosen yet."""


@dataclass(frozen=True)
class MaskReader:
    classes: int
    resize: str | None = None
    palette: np.ndarray | None = None

    def ids(self, data: bytes, name: str, label: np.ndarray) -> np.ndarray:
        mask = self.values(data, name, label)
        if mask.ndim == 2:
            return mask
        if self.palette is None:
            raise PaletteNeededError
        ids = ids_of_colours(mask, self.palette)
        if (unknown := (ids == UNKNOWN) & (label < self.classes)).any():
            raise FileFault(UNKNOWN_COLOUR, name, f"RGB {mask[unknown][0].tolist()}")
        return ids

    def values(self, data: bytes, name: str, label: np.ndarray) -> np.ndarray:
        """Ids (height, width), or colours (height, width, 3)."""
        is_array = data.startswith(np.lib.format.MAGIC_PREFIX)
        mask = _load_array(data, name) if is_array else mask_channels(data, name)
        if mask.shape[:2] != label.shape:
            mask = self._resized(mask, name, *label.shape)
        if mask.ndim == 3 and is_grey(mask) and not self._is_grey_colour(mask[..., 0], label):
            return mask[..., 0]
        return mask

    def _is_grey_colour(self, levels: np.ndarray, label: np.ndarray) -> bool:
        """Equal channels are ids, unless they are greys of the palette, as VOC's class 7 is."""
        present = np.flatnonzero(np.bincount(levels[label < self.classes]))
        if self.palette is None:
            return self.classes > VOC_GREY_ID and set(present) - {0} == {VOC_GREY_LEVEL}
        return all((self.palette == level).all(1).any() for level in present)

    def _resized(self, mask: np.ndarray, name: str, height: int, width: int) -> np.ndarray:
        if self.resize is None:
            sizes = f"{mask.shape[1]}×{mask.shape[0]}, label {width}×{height}"
            cause = "not its label's size; pass --resize stretch|letterbox to undo the parser's"
            raise FileFault(cause, name, sizes)
        if self.resize.startswith("letterbox"):
            box = Letterbox.fit((height, width), mask.shape[:2], ce2p=self.resize.endswith("ce2p"))
            rows, columns = box.nearest(height, width)
            rows, columns = rows.clip(0, len(mask) - 1), columns.clip(0, mask.shape[1] - 1)
        else:  # the pixel under each centre
            rows = (2 * np.arange(height) + 1) * mask.shape[0] // (2 * height)
            columns = (2 * np.arange(width) + 1) * mask.shape[1] // (2 * width)
        return mask[rows][:, columns]


def _load_array(data: bytes, name: str) -> np.ndarray:
    try:
        array = np.load(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise FileFault("not a whole .npy array of numbers; save it again", name) from error
    found = f"{array.dtype} {array.shape}"
    if array.dtype == bool:
        raise FileFault("a boolean mask; save the integer class ids instead", name, found)
    if array.dtype.kind not in "iu" or array.ndim < 2 or math.prod(array.shape[:-2]) != 1:
        cause = "logits or other values; save their argmax as integers (height, width) instead"
        raise FileFault(cause, name, found)
    if not 0 < min(array.shape) <= max(array.shape) <= MAX_SIDE:
        raise FileFault(TOO_LARGE if array.size else "an empty array", name, found)
    return array.reshape(array.shape[-2:])


def choose_palette(
    reader: MaskReader, files: Iterable[tuple[bytes, str, np.ndarray]]
) -> np.ndarray:
    """The one built-in palette that the colour predictions fit. Reads only as far as it must."""
    fitting = {name: colours[: reader.classes] for name, colours in PALETTES.items()}
    differ = False
    for data, name, label in files:
        try:
            mask = reader.values(data, name, label)
        except FileFault:
            continue  # scoring reports it
        if mask.ndim == 2:
            continue
        readings = {p: ids_of_colours(mask, c)[label < reader.classes] for p, c in fitting.items()}
        fitting = {p: c for p, c in fitting.items() if UNKNOWN not in readings[p]}
        if not fitting:
            raise InputError(f"{name}: {UNKNOWN_COLOUR}. Tried: {', '.join(PALETTES)}.")
        if len(fitting) == 1:
            break
        differ |= len({readings[palette].tobytes() for palette in fitting}) > 1
    if differ and len(fitting) > 1:
        raise InputError(
            f"The predictions' colours fit the palettes {' and '.join(fitting)}, as different "
            "classes. Say which with --palette."
        )
    return next(iter(fitting.values()))
