"""Contact sheets: grids of captioned pictures, saved as one PNG or PDF file."""

import io
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from manifests.support.atomic import write_atomically
from manifests.support.errors import InputError

GAP = 6
PDF_DOTS_PER_INCH = 150
CAPTION_HEIGHT = 20
SWATCH_SIDE = 14

Tile = tuple[str, np.ndarray]  # a caption and an RGB picture
Swatch = tuple[str, tuple[int, ...]]  # a name and its colour


def check_sheet_name(out: Path) -> None:
    """Raise `InputError` unless the output path of a contact sheet ends in `.png` or `.pdf`."""
    if out.suffix.lower() not in (".png", ".pdf"):
        raise InputError(
            f"The picture is written as PNG or PDF, so {out} must end in .png or .pdf."
        )


def draw_sheet(
    rows: Sequence[Sequence[Tile]], *, side: int, legend: Sequence[Swatch] = ()
) -> Image.Image:
    """Return one image that shows rows of captioned pictures, with an optional colour legend below.

    A picture with a side over `side` px is shrunk to fit. Smaller pictures are not resized.
    """
    pictures = [[Image.fromarray(pixels) for _, pixels in row] for row in rows]
    for picture in (picture for row in pictures for picture in row):
        picture.thumbnail((side, side))
    font = ImageFont.load_default(13)
    widths = [font.getlength(caption) for row in rows for caption, _ in row]
    width = GAP + int(max(*widths, *(picture.width for row in pictures for picture in row)))
    heights = (GAP + CAPTION_HEIGHT + max(picture.height for picture in row) for row in pictures)
    tops = [0, *itertools.accumulate(heights)]
    sheet_width = GAP + width * max(map(len, rows))
    entry = 2 * CAPTION_HEIGHT + int(max((font.getlength(name) for name, _ in legend), default=0))
    per_line = max(1, sheet_width // entry)
    legend_height = CAPTION_HEIGHT * math.ceil(len(legend) / per_line)

    sheet = Image.new("RGB", (sheet_width, tops[-1] + legend_height), "white")
    draw = ImageDraw.Draw(sheet)
    for y, row in enumerate(rows):
        for x, (caption, _) in enumerate(row):
            draw.text((GAP + x * width, tops[y] + 3), caption, "black", font)
            sheet.paste(pictures[y][x], (GAP + x * width, tops[y] + CAPTION_HEIGHT))
    for index, (name, colour) in enumerate(legend):
        left, top = GAP + index % per_line * entry, tops[-1] + index // per_line * CAPTION_HEIGHT
        draw.rectangle((left, top, left + SWATCH_SIDE, top + SWATCH_SIDE), colour, "grey")
        draw.text((left + CAPTION_HEIGHT, top), name, "black", font)
    return sheet


def save_sheet(sheet: Image.Image, out: Path) -> None:
    """Write a contact sheet to `out` atomically, as PNG or PDF according to the file's suffix."""
    check_sheet_name(out)
    write_atomically(out, encode_sheet(sheet, out.suffix))


def encode_sheet(sheet: Image.Image, suffix: str) -> bytes:
    """Return a contact sheet as the bytes of a PDF file if `suffix` is `.pdf`, or else of a PNG."""
    buffer = io.BytesIO()
    if suffix.lower() == ".pdf":
        sheet.save(buffer, "PDF", resolution=PDF_DOTS_PER_INCH, quality=98, subsampling=0)
    else:
        sheet.save(buffer, "PNG")
    return buffer.getvalue()
