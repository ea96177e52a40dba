"""The reader of class maps (images of class ids), used for both labels and predicted masks.

A palette PNG stores an index for each pixel, and a colour for each index. A parser writes its class
ids as the indices, but a PNG optimiser keeps the colours and renumbers the indices. One file does
not show which of the two happened. So callers gather `Evidence` from all the files of a set, and
`choose_reading` returns the `Reading` that says whether to trust indices or colours.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import imagecodecs
import numpy as np

from manifests.imaging.images import (
    IGNORE,
    MAX_SIDE,
    PNG_BIT_DEPTH_AT,
    PNG_COLOUR_TYPE_AT,
    PNG_SIGNATURE,
    opened,
)
from manifests.imaging.palettes import GREY, PALETTES, WHITE, Palette, is_grey, packed, rgb_of
from manifests.support.errors import FileError, InputError, advice
from manifests.support.jit import kernel

UNKNOWN_COLOUR = "colours outside the palette; save class ids"


class ClassMap(NamedTuple):
    """A decoded label or mask file, before its values are interpreted as class ids.

    Attributes:
        values: The (height, width) numbers as stored, or indices into `colours` if that is set.
        colours: The colour of each index, packed as 0xRRGGBB. None for a grey file or an array.
        is_indexed: Whether the file is a palette PNG, which stores the indices itself. For an RGB
            file, the decoder numbers the colours.
    """

    values: np.ndarray
    colours: np.ndarray | None = None
    is_indexed: bool = False


def decode_class_map(data: bytes, name: object) -> ClassMap:
    """Decode the bytes of a label or mask PNG. `name` identifies the file in error messages.

    Other image formats are refused, and alpha is dropped. A grey PNG of fewer than 8 bits gives the
    grey levels that it displays, from 0 to 255.
    """
    if _is_plain_grey(data):
        with suppress(imagecodecs.PngError):  # Pillow, below, gives the error message
            return ClassMap(imagecodecs.png_decode(data))
    with opened(data, name) as image:
        if image.format != "PNG":
            cause = f"a {image.format} file cannot be trusted to keep class ids; save them as PNG"
            raise FileError(cause, name)
        values = np.asarray(image.convert("L") if image.mode == "1" else image)
        if image.mode == "P":
            table = bytes(image.getpalette() or ()).ljust(768, b"\0")
            return ClassMap(values, packed(np.frombuffer(table, np.uint8).reshape(256, 3)), True)
    if values.ndim == 2:
        return ClassMap(values)
    if data[PNG_BIT_DEPTH_AT] == 16:  # Pillow keeps only the high bytes, which would all be 0
        raise FileError("a 16-bit PNG with several channels; save class ids in one channel", name)
    if values.shape[2] == 2 or (values[..., 1:3] == values[..., :1]).all():
        return ClassMap(np.ascontiguousarray(values[..., 0]))
    pixels = packed(values).ravel()
    starts = np.flatnonzero(np.diff(pixels, prepend=-1))  # one lookup per run of equal pixels
    colours, places = np.unique(pixels[starts], return_inverse=True)
    places = places.astype(np.uint8 if len(colours) <= 256 else np.int32)
    runs = np.diff(starts, append=len(pixels))
    return ClassMap(np.repeat(places, runs).reshape(values.shape[:2]), colours)


def _is_plain_grey(data: bytes) -> bool:
    """Return whether `data` is an 8-bit grey PNG that imagecodecs can decode without Pillow.

    Its sides must be within `MAX_SIDE`, and its pixel data must directly follow its header.
    """
    if not data.startswith(PNG_SIGNATURE) or data[37:41] != b"IDAT":
        return False
    sides = int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
    return (data[PNG_BIT_DEPTH_AT], data[PNG_COLOUR_TYPE_AT]) == (8, 0) and max(sides) <= MAX_SIDE


def present_values(values: np.ndarray, label: np.ndarray | None = None) -> list[int]:
    """Return the sorted distinct values of a class map, skipping pixels that `label` ignores."""
    if values.dtype != np.uint8:
        return np.unique(values if label is None else values[label != IGNORE]).tolist()
    truth = np.zeros(values.size, np.uint8) if label is None else label.ravel()
    return np.flatnonzero(_mark_present(values.ravel(), truth)).tolist()


@kernel
def _mark_present(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return 256 flags that say which values occur at pixels whose label is not `IGNORE`.

    Class maps are mostly long runs, so eight pixels that repeat the previous eight are skipped.
    """
    present = np.zeros(256, np.bool_)
    words = len(values) // 8
    ids, labels = values[: 8 * words].view(np.uint64), truth[: 8 * words].view(np.uint64)
    for word in range(words + 1):
        if 0 < word < words and ids[word] == ids[word - 1] and labels[word] == labels[word - 1]:
            continue
        for pixel in range(8 * word, min(8 * word + 8, len(values))):
            if truth[pixel] != IGNORE:
                present[values[pixel]] = True
    return present


@dataclass
class Evidence:
    """The palette indices and colours found in a set of label or mask files.

    `choose_reading` uses them to decide whether indices or colours give the class ids. Pixels that
    the label ignores are left out. Colours are packed as 0xRRGGBB.

    Attributes:
        pairs: Each (index, colour) that occurs in a palette PNG.
        palette_colours: The colours in palette PNGs. A file is left out if all its colours are
            greys whose levels are valid ids.
        plain_colours: The same for files with no palette, such as RGB PNGs.
        example: The name of a file whose indices differ from its grey levels, for error messages.
    """

    pairs: set[tuple[int, int]] = field(default_factory=set)
    palette_colours: set[int] = field(default_factory=set)
    plain_colours: set[int] = field(default_factory=set)
    example: str = ""

    @property
    def is_two_tone(self) -> bool:
        """Return whether the palette PNGs use exactly two entries: black at 0 and white at 1."""
        return self.pairs == {(0, 0), (1, WHITE)}

    def merge(self, other: "Evidence") -> None:
        """Add the indices and colours that `other` found in further files to this object."""
        self.pairs |= other.pairs
        self.palette_colours |= other.palette_colours
        self.plain_colours |= other.plain_colours
        self.example = self.example or other.example


@dataclass(frozen=True)
class Reading:
    """The rule that converts the pixels of a set of label or mask files to class ids.

    Attributes:
        valid: The ids that the files are allowed to contain.
        by_index: Whether a palette PNG's ids are its indices. If not, its colours give the ids.
        palette: The id of each colour. Without it, a colour must be a grey, whose level is the id.
    """

    valid: frozenset[int]
    by_index: bool = True
    palette: Palette | None = None

    def numbers(
        self,
        found: ClassMap,
        name: object,
        label: np.ndarray | None = None,
        evidence: Evidence | None = None,
    ) -> np.ndarray:
        """Return the (height, width) ids that the decoded file `found` encodes under this rule.

        The caller must check the ids against `valid`. Pixels that `label` ignores may have any
        value in the result. If `evidence` is given, the file's indices and colours are added to it.
        A colour that cannot be converted raises a `FileError` for the file `name`.
        """
        values, colours, is_indexed = found
        if colours is None:
            if not self._may_show_colours(values):
                return values
            colours = GREY
        present = present_values(values, label)
        shown = colours[present].tolist()
        are_ids = all(is_grey(colour) and colour & 255 in self.valid for colour in shown)
        if evidence is not None:
            self._gather(evidence, found, dict(zip(present, shown, strict=True)), are_ids, name)
        if is_indexed and self.by_index:
            return values
        table = np.zeros(max(len(colours), 256), np.uint8)
        if self.palette is not None and self.palette.keys() >= set(shown):
            table[present] = [self.palette[colour] for colour in shown]
        elif all(map(is_grey, shown)):
            table[present] = [colour & 255 for colour in shown]
        else:
            stray = (c for c in shown if not is_grey(c) and c not in (self.palette or ()))
            cause = UNKNOWN_COLOUR + advice(", or pass --palette NAME or FILE")
            raise FileError(cause, name, f"RGB {rgb_of(next(stray, shown[-1]))}")
        return table[values]

    def _may_show_colours(self, levels: np.ndarray) -> bool:
        """Return whether a grey file's levels might be palette colours rather than class ids.

        Some palette colours are grey, such as VOC's class 7, so a colour mask can be entirely grey.
        """
        if levels.dtype != np.uint8:
            return False
        # If a label_map has a `default`, every level is a valid id. Then only the palette that the
        # other files needed can show that the levels are colours.
        any_is_valid = len(self.valid) >= len(GREY)
        return bool(self.palette) if any_is_valid else int(levels.max()) not in self.valid

    @staticmethod
    def _gather(
        evidence: Evidence, found: ClassMap, shown: dict[int, int], are_ids: bool, name: object
    ) -> None:
        if found.is_indexed:
            evidence.pairs.update(shown.items())
        if not are_ids:
            pile = evidence.palette_colours if found.is_indexed else evidence.plain_colours
            pile.update(shown.values())
        if found.colours is not None and any(GREY[i & 255] != c for i, c in shown.items()):
            evidence.example = evidence.example or str(name)


def choose_reading(
    evidence: Evidence, valid: frozenset[int], given: Palette | str | None
) -> Reading:
    """Decide whether a set of label or mask files gives class ids by palette index or by colour.

    `evidence` has the indices and colours found in the files, and `valid` has the allowed ids.
    `given` is the user's choice: a palette, "indices", "grey", or None to try the built-in
    palettes. An `InputError` is raised if the files are ambiguous, or if neither interpretation
    fits them.
    """
    if given == "grey":
        return Reading(valid, by_index=False)
    known = {"the given": given} if isinstance(given, dict) else PALETTES
    palettes = {n: {c: i for c, i in p.items() if i in valid} for n, p in known.items()}
    by_colour = _palettes_containing(evidence.palette_colours | evidence.plain_colours, palettes)
    agreeing = {n: p for n, p in by_colour.items() if _agree(evidence.pairs, p)}
    if given == "indices" or agreeing or _only_indices_fit(evidence, valid, bool(by_colour)):
        fitting = agreeing or _palettes_containing(evidence.plain_colours, palettes)
        # Keep the user's palette even if it does not fit, so each file reports its unknown colour.
        fallback = given if isinstance(given, dict) else None
        return Reading(
            valid, True, _unambiguous_palette(fitting, evidence.plain_colours) or fallback
        )
    if not by_colour:
        raise InputError(
            "The same index has different colours in different palette PNGs, as happens after a "
            "PNG optimiser, so the indices do not look like class ids. The colours match no known "
            f"palette either (see {evidence.example}). Pass --palette FILE with each class's "
            "R,G,B, or --palette indices to use the indices anyway."
        )
    if not isinstance(given, dict) and _indices_fit(evidence.pairs, valid):
        matched = next(iter(by_colour))
        raise InputError(
            f"The palette PNGs give different classes by their indices than by their {matched} "
            f"colours (see {evidence.example}). If a tool re-saved them, pass --palette {matched}. "
            "If the indices are the class ids, pass --palette indices."
        )
    return Reading(
        valid,
        False,
        _unambiguous_palette(by_colour, evidence.palette_colours | evidence.plain_colours),
    )


def _palettes_containing(colours: set[int], palettes: dict[str, Palette]) -> dict[str, Palette]:
    """Return the palettes that contain all of `colours`. With no colours, return only "grey"."""
    if not colours:
        return {"grey": {}}
    return {name: palette for name, palette in palettes.items() if palette.keys() >= colours}


def _agree(pairs: set[tuple[int, int]], palette: Palette) -> bool:
    """Return whether each (index, colour) pair has the index's colour in `palette`, or its grey."""
    return all(palette.get(colour) == i or GREY[i] == colour for i, colour in pairs)


def _indices_fit(pairs: set[tuple[int, int]], valid: frozenset[int]) -> bool:
    """Return whether every palette index is a valid id and has only one colour across the files."""
    indices = {index for index, _ in pairs}
    return len(indices) == len(pairs) and indices <= valid


def _only_indices_fit(evidence: Evidence, valid: frozenset[int], colours_fit: bool) -> bool:
    """Return whether the palette indices are the only plausible source of the class ids.

    `colours_fit` says whether the files' colours match a known palette.
    """
    pairs = evidence.pairs
    colours = {colour for _, colour in pairs}
    black_indices = {index for index, colour in pairs if colour == 0} - {0, IGNORE}
    has_moved_black = black_indices and any(colour for index, colour in pairs if index == 0)
    if has_moved_black and not colours_fit:
        raise InputError(
            "The palette PNGs have black at another index than 0, as an adaptive palette does, so "
            f"their indices may not be class ids (see {evidence.example}). Save class ids, or pass "
            "--palette FILE with each class's R,G,B. Pass --palette indices only if black really "
            "is not class 0."
        )
    if not colours_fit:  # an index that equals its grey level does not count as a conflict
        own = {(index, colour) for index, colour in pairs if GREY[index] != colour}
        return len(dict(own)) == len(own)
    return _indices_fit(pairs, valid) and (len(colours) < len(pairs) or evidence.is_two_tone)


def _unambiguous_palette(palettes: dict[str, Palette], colours: set[int]) -> Palette | None:
    """Return one of the palettes that fit `colours`, or None if there is no palette or no colour.

    An `InputError` is raised if the palettes map the colours to different classes.
    """
    if len({tuple(palette[colour] for colour in colours) for palette in palettes.values()}) > 1:
        raise InputError(
            f"The files' colours match the palettes {' and '.join(palettes)}, which map them to "
            "different classes. Choose one with --palette."
        )
    return next(iter(palettes.values())) if palettes and colours else None
