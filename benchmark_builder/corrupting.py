"""Corrupt one image."""

from numbers import Integral

import numpy as np

from manifests.conditions import checked_condition
from manifests.corruptions.engines import ENGINES, run_engine
from manifests.imaging.images import checked_rgb
from manifests.support.errors import InputError, check_choice


def corrupt(
    image: np.ndarray,
    corruption: str,
    severity: int,
    *,
    seed: int = 0,
    image_id: str = "",
    engine: str = "fast",
) -> np.ndarray:
    """Corrupt one image. With a build's seed and the image's id, it is what that build encodes.

    Args:
        image: RGB uint8 (height, width, 3).
        corruption: One of `manifests.CORRUPTIONS`, or `low_light`, `chat_compression`,
            `zoom_blur`, `pixelate` or `elastic_transform`.
        severity: 1 to 5.
        seed: With `image_id`, `corruption` and `severity`, all that the random choices depend on.
        image_id: The image's id in its dataset.
        engine: `fast` for our kernels, or `imagecorruptions` for that package.

    Returns:
        A new array of the image's shape and type.

    Example:
        >>> foggy = benchmark_builder.corrupt(image, "fog", 3, image_id="77_471474")
    """
    condition = checked_condition(corruption, severity)
    check_choice("engine", engine, ENGINES)
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed must be a whole number from 0, not {seed!r}.")
    return run_engine(engine, checked_rgb(image), condition, int(seed), image_id)
