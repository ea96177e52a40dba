"""Shrink an image, and its label with it, to a longest side. The pixels are the same everywhere."""

import numpy as np
from PIL import Image

Size = tuple[int, int]


def size_within(size: tuple[int, ...], max_side: int | None) -> Size:
    """The (height, width) that keeps the aspect. A smaller image stays as it is."""
    height, width = size[:2]
    longer = max(height, width)
    if max_side is None or longer <= max_side:
        return height, width
    height, width = (max(1, (2 * side * max_side + longer) // (2 * longer)) for side in size[:2])
    return height, width


def shrunk_image(image: Image.Image, max_side: int | None) -> Image.Image:
    """Pillow's bicubic filter is antialiased, and works in fixed point."""
    width, height = size_within(image.size, max_side)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def resized_ids(ids: np.ndarray, size: Size) -> np.ndarray:
    """Each new pixel takes the class that lies under its centre."""
    if ids.shape == size:
        return ids
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(ids.shape, size, strict=True)
    )
    return ids.take(rows, 0).take(columns, 1)


def shrunk_label(label: np.ndarray, max_side: int | None) -> np.ndarray:
    return resized_ids(label, size_within(label.shape, max_side))
