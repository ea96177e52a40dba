"""Parsing of a single photograph in one call."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from manifests.imaging.images import checked_rgb
from manifests.imaging.shrinking import resized_ids, shrunk_image
from manifests.imaging.viewing import MAX_PHOTOGRAPH_SIDE, read_photograph, view_image

# Larger images are shrunk to this side, because their per-pixel class scores would take gigabytes.
WORKING_SIDE = 2048


def parse(
    image: str | Path | np.ndarray | Image.Image, model: Any = "dinov2-small-pascal", **options: Any
) -> np.ndarray:
    """Parse one photograph, and return its mask of class ids.

    To parse many photographs, `load` the model once and pass the parser as `model`.

    Args:
        image: A file path, a Pillow image, or an RGB uint8 array (height, width, 3). Files and
            Pillow images are read as an image viewer shows them: upright, in sRGB, and with any
            transparency composited on white.
        model: Any model that `load` accepts, or a parser that `load` returned.
        options: Keyword arguments for `load`.

    Returns:
        The class id of each pixel, as uint8 (height, width). The command `evaluator models NAME`
            lists the class names of a named model.

    Raises:
        InputError: The image cannot be read, or the model cannot be loaded or run.

    Examples:
        >>> mask = human_parsers.parse("photo.jpg", "dinov2-small-ccp")
    """
    from human_parsers.loading import load
    from human_parsers.parser import Parser

    if isinstance(image, str | Path):
        picture = read_photograph(Path(image))
    elif isinstance(image, Image.Image):
        picture = view_image(image, "The image").picture
    else:
        picture = Image.fromarray(checked_rgb(image, MAX_PHOTOGRAPH_SIDE))
    is_loaded = isinstance(model, Parser) and not options
    return mask_of(picture, model if is_loaded else load(model, **options))


def working_pixels(picture: Image.Image) -> np.ndarray:
    """Return a picture as an array, shrunk if its longer side exceeds `WORKING_SIDE`."""
    return np.array(shrunk_image(picture, WORKING_SIDE))


def mask_of(picture: Image.Image, parser: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Parse a picture, shrunk first if it is large, and return a mask at the original size."""
    return resized_ids(parser(working_pixels(picture)), (picture.height, picture.width))
