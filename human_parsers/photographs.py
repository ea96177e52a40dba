"""One photograph's mask, in one call."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from manifests.imaging.images import checked_rgb
from manifests.imaging.shrinking import resized_ids, shrunk_image
from manifests.imaging.viewing import MAX_PHOTOGRAPH_SIDE, read_photograph, view_image

WORKING_SIDE = 2048  # every class's score at each pixel of a larger image would take gigabytes


def parse(
    image: str | Path | np.ndarray | Image.Image, model: Any = "dinov2-small-pascal", **options: Any
) -> np.ndarray:
    """Give one photograph's mask. For many, `load` the model once, and pass that.

    Args:
        image: A file, a Pillow image, or RGB uint8 (height, width, 3). The first two are read as an
            image viewer shows them: upright, in sRGB, and with any transparency on white.
        model: What `load` takes or gives.
        options: Those of `load`.

    Returns:
        Class ids, as uint8 (height, width). `evaluator models NAME` says what each id is.

    Example:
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
    return np.array(shrunk_image(picture, WORKING_SIDE))


def mask_of(picture: Image.Image, parser: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """At the picture's own size, however large."""
    return resized_ids(parser(working_pixels(picture)), (picture.height, picture.width))
