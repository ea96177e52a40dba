"""Shrinking of images and labels to a maximum side, with the same pixels on every machine."""

import numpy as np
from PIL import Image

Size = tuple[int, int]


def size_within(size: tuple[int, ...], max_side: int | None) -> Size:
    """Return the (height, width) scaled down so that neither exceeds `max_side`.

    The aspect ratio is kept. A size that already fits, or a `max_side` of None, changes nothing.
    """
    height, width = size[:2]
    longer = max(height, width)
    if max_side is None or longer <= max_side:
        return height, width
    height, width = (max(1, (2 * side * max_side + longer) // (2 * longer)) for side in size[:2])
    return height, width


def shrunk_image(image: Image.Image, max_side: int | None) -> Image.Image:
    """Return a copy of the image, shrunk if necessary so that neither side exceeds `max_side`.

    Pillow's bicubic filter is antialiased and fixed-point, so every machine gives the same pixels.
    """
    width, height = size_within(image.size, max_side)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def resized_ids(ids: np.ndarray, size: Size) -> np.ndarray:
    """Resize a map of class ids to `size` (height, width) by nearest neighbour.

    Each output pixel gets the class of the input pixel under its centre.
    """
    if ids.shape == size:
        return ids
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(ids.shape, size, strict=True)
    )
    return ids.take(rows, 0).take(columns, 1)


def shrunk_label(label: np.ndarray, max_side: int | None) -> np.ndarray:
    """Return a label shrunk by nearest neighbour so that neither side exceeds `max_side`."""
    return resized_ids(label, size_within(label.shape, max_side))
