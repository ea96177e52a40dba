"""Drawing of masks, either as a palette image or over the photograph with a legend."""

import colorsys
import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageChops, ImageColor, ImageDraw, ImageFilter, ImageFont

# The colours of the first class ids. They are easy to tell apart, even for consecutive ids, which
# are often adjacent body parts.
FIRST_COLOURS = (
    "#000000 #ffc21a #1f7bff #19c37d #ff4fa3 #9b5cff #ff6a1f #21d4e8 #c6e82a #e0243c #ffe9b0 "
    "#0b8a8f #8a4b14 #b8c8ff #156b1e #ffb3c7 #3a2fa8 #9a9a00 #a8ffd4 #8c1d6b"
)
GOLDEN_TURN = 0.381966  # the golden angle as a fraction of a circle; the hue step for later ids
MAX_DETAIL = 16  # the most levels by which the photograph's detail may change a class's colour
DETAILS_ACROSS = 60  # the shorter side divided by this is the radius of the blur that finds detail
LEGEND_BACKGROUND = (16, 18, 22)
BACKGROUND_LIGHT = 0.75
LINES_OF_TEXT = 36  # the picture's shorter side divided by this is the legend's font size
SMALLEST_TEXT = 11


def _colours() -> np.ndarray:
    first = [ImageColor.getrgb(name) for name in FIRST_COLOURS.split()]
    others = (colorsys.hsv_to_rgb(GOLDEN_TURN * n % 1, 0.7, 240) for n in range(256 - len(first)))
    return np.array([*first, *others]).astype(np.uint8)


CLASS_COLOURS = _colours()


def colour_hex(class_id: int) -> str:
    """Return the colour in which a class is drawn, as `#rrggbb`."""
    return f"#{CLASS_COLOURS[class_id].tobytes().hex()}"


def coloured(mask: np.ndarray) -> Image.Image:
    """Return a uint8 mask as a colour palette image whose indices are still the class ids."""
    picture = Image.fromarray(mask)
    picture.putpalette(CLASS_COLOURS.tobytes())
    return picture


def classes_in(mask: np.ndarray) -> list[int]:
    """Return the sorted class ids that occur in a uint8 mask, except the background (0)."""
    return [
        index for index, count in enumerate(Image.fromarray(mask).histogram()) if index and count
    ]


def overlay(photograph: Image.Image, mask: np.ndarray) -> Image.Image:
    """Return the photograph with each class of the mask painted over it, and the background dimmed.

    A class has the same colour as in the legend, on dark and light clothing alike. Only the
    photograph's fine detail shows through, too faintly to make one colour look like another.
    """
    grey = photograph.convert("L")
    blurred = grey.filter(ImageFilter.BoxBlur(max(1, min(grey.size) // DETAILS_ACROSS)))
    detail = ImageChops.subtract(grey, blurred, offset=128).point(
        lambda level: 128 + max(-MAX_DETAIL, min(level - 128, MAX_DETAIL))
    )
    painted = ImageChops.add(coloured(mask).convert("RGB"), detail.convert("RGB"), offset=-128)
    drawn = photograph.point(lambda level: round(BACKGROUND_LIGHT * level))
    drawn.paste(painted, mask=Image.fromarray(mask > 0))
    return drawn


def with_legend(picture: Image.Image, classes: Sequence[int], names: Sequence[str]) -> Image.Image:
    """Return the picture with a legend of `classes` below it, sized in proportion to the picture.

    `classes` are class ids, and `names` is indexed by class id.
    """
    size = max(SMALLEST_TEXT, round(min(picture.size) / LINES_OF_TEXT))
    font = ImageFont.load_default(size)
    pad, step = size // 2, size + size // 2
    texts = [names[index] for index in classes] or ["Only background"]
    indent = step if classes else 0
    column = math.ceil(indent + size + max(map(font.getlength, texts)))
    across = max(1, (picture.width - pad) // column)
    height = picture.height + pad + step * math.ceil(len(texts) / across)
    sheet = Image.new("RGB", (max(picture.width, column), height), LEGEND_BACKGROUND)
    sheet.paste(picture)
    draw = ImageDraw.Draw(sheet)
    for place, text in enumerate(texts):
        x, y = pad + place % across * column, picture.height + pad + place // across * step
        if classes:
            swatch = x, y, x + size - 1, y + size - 1
            draw.rounded_rectangle(swatch, size // 5, colour_hex(classes[place]))
        draw.text((x + indent, y + size / 2), text, "white", font, "lm")
    return sheet


def as_jpeg(picture: Image.Image, quality: int = 88) -> bytes:
    """Return the picture as JPEG bytes with no metadata, such as where the photograph was taken.

    This clears `picture.info` in place.
    """
    picture.info.clear()
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
