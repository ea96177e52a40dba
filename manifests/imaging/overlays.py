"""Draw a mask: as a palette PNG, and over its photograph with a legend."""

import colorsys
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

# The first ones are far apart, also for neighbouring ids, which are often neighbouring parts.
FIRST_COLOURS = (
    "#000000 #ffc21a #1f7bff #19c37d #ff4fa3 #9b5cff #ff6a1f #21d4e8 #c6e82a #e0243c #ffe9b0 "
    "#0b8a8f #8a4b14 #b8c8ff #156b1e #ffb3c7 #3a2fa8 #9a9a00 #a8ffd4 #8c1d6b"
)
GOLDEN_TURN = 0.381966
TINT = 0.62
BACKGROUND_LIGHT = 0.75
LINES_OF_TEXT = 36  # that would fill the picture's shorter side
SMALLEST_TEXT = 9


def _colours() -> np.ndarray:
    first = [ImageColor.getrgb(name) for name in FIRST_COLOURS.split()]
    others = (colorsys.hsv_to_rgb(GOLDEN_TURN * n % 1, 0.7, 240) for n in range(256 - len(first)))
    return np.array([*first, *others]).astype(np.uint8)


CLASS_COLOURS = _colours()


def colour_name(class_id: int) -> str:
    return f"#{CLASS_COLOURS[class_id].tobytes().hex()}"


def coloured(mask: np.ndarray) -> Image.Image:
    """Its palette indices are the class ids."""
    picture = Image.fromarray(mask)
    picture.putpalette(CLASS_COLOURS.tobytes())
    return picture


def classes_in(mask: np.ndarray) -> list[int]:
    """But for the background."""
    return [
        index for index, count in enumerate(Image.fromarray(mask).histogram()) if index and count
    ]


def overlay(photograph: Image.Image, mask: np.ndarray) -> Image.Image:
    """The subject is made grey before it is tinted, so that a class has one hue on any garment."""
    tinted = Image.blend(
        photograph.convert("L").convert("RGB"), coloured(mask).convert("RGB"), TINT
    )
    drawn = photograph.point(lambda level: round(BACKGROUND_LIGHT * level))
    drawn.paste(tinted, mask=Image.fromarray(mask > 0))
    return drawn


def draw_legend(picture: Image.Image, classes: Sequence[int], names: Sequence[str]) -> None:
    """In its lower left corner, in proportion to its size."""
    lines = [names[index] for index in classes] or ["Only background"]
    size = min(min(picture.size) / LINES_OF_TEXT, picture.height / (1.5 * len(lines) + 2))
    size = max(SMALLEST_TEXT, round(size))
    font = ImageFont.load_default(size)
    pad = size // 2
    step = size + size // 3
    indent = step if classes else 0
    right = 3 * pad + indent + max(font.getlength(line) for line in lines)
    top = picture.height - 3 * pad - step * (len(lines) - 1) - size
    draw = ImageDraw.Draw(picture, "RGBA")
    draw.rounded_rectangle((pad, top, right, picture.height - pad), pad, (16, 18, 22, 200))
    for place, line in enumerate(lines):
        y = top + pad + place * step
        if classes:
            swatch = 2 * pad, y, 2 * pad + size - 1, y + size - 1
            draw.rounded_rectangle(swatch, size // 5, colour_name(classes[place]))
        draw.text((2 * pad + indent, y + size / 2), line, "white", font, "lm")


def as_jpeg(picture: Image.Image, quality: int = 88) -> bytes:
    """With none of the photograph's metadata, such as where it was taken."""
    picture.info.clear()
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
