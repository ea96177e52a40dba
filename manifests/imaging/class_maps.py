"""The one reader of class maps, for labels and predictions alike.

A palette PNG holds two things: indices, and the colours that they show. A parser writes its class
ids as indices. An optimiser keeps the colours and renumbers the indices. One file cannot tell which
happened, so readers gather `Evidence` from all files of a set, and `choose_reading`
finds the `Reading`.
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
    """A decoded file. Colours are packed as 0xRRGGBB."""

    values: np.ndarray  # (height, width): numbers as stored, or positions in `colours`
    colours: np.ndarray | None = None  # None for a grey file or an array
    is_indexed: bool = False  # whether the file itself stores those positions


def decode_class_map(data: bytes, name: object) -> ClassMap:
    """Alpha is dropped. A grey PNG of fewer than 8 bits gives the levels that it shows."""
    if _is_plain_grey(data):
        with suppress(imagecodecs.PngError):  # Pillow words the fault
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
        raise FileError("a 16-bit PNG with several channels; save class ids in one", name)
    if values.shape[2] == 2 or (values[..., 1:3] == values[..., :1]).all():
        return ClassMap(np.ascontiguousarray(values[..., 0]))
    pixels = packed(values).ravel()
    starts = np.flatnonzero(np.diff(pixels, prepend=-1))  # each run is looked up once
    colours, places = np.unique(pixels[starts], return_inverse=True)
    places = places.astype(np.uint8 if len(colours) <= 256 else np.int32)
    runs = np.diff(starts, append=len(pixels))
    return ClassMap(np.repeat(places, runs).reshape(values.shape[:2]), colours)


def _is_plain_grey(data: bytes) -> bool:
    """Whether it is an 8-bit grey PNG within the limit, whose pixels follow its header."""
    if not data.startswith(PNG_SIGNATURE) or data[37:41] != b"IDAT":
        return False
    sides = int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
    return (data[PNG_BIT_DEPTH_AT], data[PNG_COLOUR_TYPE_AT]) == (8, 0) and max(sides) <= MAX_SIDE


def present_values(values: np.ndarray, label: np.ndarray | None = None) -> list[int]:
    """The different values, leaving out the pixels that `label` ignores."""
    if values.dtype != np.uint8:
        return np.unique(values if label is None else values[label != IGNORE]).tolist()
    truth = np.zeros(values.size, np.uint8) if label is None else label.ravel()
    return np.flatnonzero(_mark_present(values.ravel(), truth)).tolist()


@kernel
def _mark_present(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Maps are mostly long runs, so eight pixels that repeat the eight before are skipped."""
    present = np.zeros(256, np.bool_)
    words = len(values) // 8
    ours, theirs = values[: 8 * words].view(np.uint64), truth[: 8 * words].view(np.uint64)
    for word in range(words + 1):
        if 0 < word < words and ours[word] == ours[word - 1] and theirs[word] == theirs[word - 1]:
            continue
        for pixel in range(8 * word, min(8 * word + 8, len(values))):
            if truth[pixel] != IGNORE:
                present[values[pixel]] = True
    return present


@dataclass
class Evidence:
    """What the files of one set show, on the pixels that count."""

    pairs: set[tuple[int, int]] = field(default_factory=set)  # (index, colour) of palette files
    palette_colours: set[int] = field(default_factory=set)  # of those that are not greys of ids
    plain_colours: set[int] = field(default_factory=set)  # likewise, of files with no indices
    example: str = ""  # a file whose indices are not its greys

    @property
    def is_two_tone(self) -> bool:
        """Whether the palette files show black at index 0, white at 1, and nothing else."""
        return self.pairs == {(0, 0), (1, WHITE)}

    def merge(self, other: "Evidence") -> None:
        self.pairs |= other.pairs
        self.palette_colours |= other.palette_colours
        self.plain_colours |= other.plain_colours
        self.example = self.example or other.example


@dataclass(frozen=True)
class Reading:
    """How the files of one set become the numbers that their writer meant."""

    valid: frozenset[int]  # the numbers that may be meant
    by_index: bool = True  # whether a palette file means its indices, and not its colours
    palette: Palette | None = None

    def numbers(
        self,
        found: ClassMap,
        name: object,
        label: np.ndarray | None = None,
        evidence: Evidence | None = None,
    ) -> np.ndarray:
        """The caller checks them against `valid`. Pixels that `label` ignores may hold anything."""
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
        """A grey file holds ids, unless its greys are a palette's, as VOC's class 7 is."""
        if levels.dtype != np.uint8:
            return False
        # Under a label_map's `default` any level is valid, so only the other files can tell.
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
    """The reading that all the files fit. `given` is a palette, `indices` or `grey`."""
    if given == "grey":
        return Reading(valid, by_index=False)
    known = {"the given": given} if isinstance(given, dict) else PALETTES
    palettes = {n: {c: i for c, i in p.items() if i in valid} for n, p in known.items()}
    by_colour = _fitting(evidence.palette_colours | evidence.plain_colours, palettes)
    agreeing = {n: p for n, p in by_colour.items() if _agree(evidence.pairs, p)}
    if given == "indices" or agreeing or _only_indices_fit(evidence, valid, bool(by_colour)):
        fitting = agreeing or _fitting(evidence.plain_colours, palettes)
        fallback = given if isinstance(given, dict) else None  # each file names its stray colour
        return Reading(valid, True, _only(fitting, evidence.plain_colours) or fallback)
    if not by_colour:
        raise InputError(
            "An index has different colours in different palette PNGs, as after an optimiser, so "
            f"it is no class id; and the colours fit no known palette ({evidence.example}). "
            "Pass --palette FILE with each class's R,G,B, or --palette indices to trust them."
        )
    if not isinstance(given, dict) and _indices_fit(evidence.pairs, valid):
        looks = next(iter(by_colour))
        raise InputError(
            f"The palette PNGs give other classes by their indices than by their {looks} colours "
            f"({evidence.example}). If a tool re-saved them, pass --palette {looks}; if the "
            "indices are the class ids, pass --palette indices."
        )
    return Reading(
        valid, False, _only(by_colour, evidence.palette_colours | evidence.plain_colours)
    )


def _fitting(colours: set[int], palettes: dict[str, Palette]) -> dict[str, Palette]:
    if not colours:
        return {"grey": {}}
    return {name: palette for name, palette in palettes.items() if palette.keys() >= colours}


def _agree(pairs: set[tuple[int, int]], palette: Palette) -> bool:
    return all(palette.get(colour) == i or GREY[i] == colour for i, colour in pairs)


def _indices_fit(pairs: set[tuple[int, int]], valid: frozenset[int]) -> bool:
    indices = {index for index, _ in pairs}
    return len(indices) == len(pairs) and indices <= valid


def _only_indices_fit(evidence: Evidence, valid: frozenset[int], colours_fit: bool) -> bool:
    pairs = evidence.pairs
    colours = {colour for _, colour in pairs}
    black_indices = {index for index, colour in pairs if colour == 0} - {0, IGNORE}
    has_moved_black = black_indices and any(colour for index, colour in pairs if index == 0)
    if has_moved_black and not colours_fit:
        raise InputError(
            "The palette PNGs have black at another index than 0, as an adaptive palette does, so "
            f"their indices may not be class ids ({evidence.example}). Save class ids, or pass "
            "--palette FILE with each class's R,G,B; only if black is not class 0, --palette "
            "indices."
        )
    if not colours_fit:  # files whose indices are their greys say nothing against the others
        own = {(index, colour) for index, colour in pairs if GREY[index] != colour}
        return len(dict(own)) == len(own)
    return _indices_fit(pairs, valid) and (len(colours) < len(pairs) or evidence.is_two_tone)


def _only(palettes: dict[str, Palette], colours: set[int]) -> Palette | None:
    """The palette, if all that fit give the same classes."""
    if len({tuple(palette[colour] for colour in colours) for palette in palettes.values()}) > 1:
        raise InputError(
            f"The colours fit the palettes {' and '.join(palettes)}, as different classes. "
            "Say which with --palette."
        )
    return next(iter(palettes.values())) if palettes and colours else None
