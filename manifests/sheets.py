"""Lay out captioned pictures as one PNG sheet."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from manifests.atomic import write_atomically
from manifests.errors import InputError
from manifests.images import encode_png

GAP = 6
CAPTION_HEIGHT = 20

Tile = tuple[str, np.ndarray]  # a caption and an RGB picture


def check_png_name(out: Path) -> None:
    if out.suffix.lower() != ".png":
        raise InputError(f"The picture is written as PNG: end {out} in .png.")


def write_sheet(rows: Sequence[Sequence[Tile]], out: Path, *, side: int) -> None:
    """Pictures larger than `side` px are shrunk to fit; smaller ones keep their pixels."""
    check_png_name(out)
    pictures = [[Image.fromarray(pixels) for _, pixels in row] for row in rows]
    for picture in (picture for row in pictures for picture in row):
        picture.thumbnail((side, side))
    font = ImageFont.load_default(13)
    widths = [font.getlength(caption) for row in rows for caption, _ in row]
    width = GAP + int(max(*widths, *(picture.width for row in pictures for picture in row)))
    height = GAP + CAPTION_HEIGHT + max(picture.height for row in pictures for picture in row)
    sheet = Image.new("RGB", (GAP + width * max(map(len, rows)), height * len(rows)), "white")
    draw = ImageDraw.Draw(sheet)
    for y, row in enumerate(rows):
        for x, (caption, _) in enumerate(row):
            draw.text((GAP + x * width, y * height + 3), caption, "black", font)
            sheet.paste(pictures[y][x], (GAP + x * width, y * height + CAPTION_HEIGHT))
    write_atomically(out, encode_png(np.asarray(sheet)))
