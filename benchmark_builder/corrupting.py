"""Apply one corruption to one image in memory."""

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
    """Return a corrupted copy of one image.

    Given a build's seed and the image's id, the result has the same pixels that the build computes
    before it encodes them.

    Args:
        image: An RGB uint8 array of shape (height, width, 3).
        corruption: One of `manifests.CORRUPTIONS`, or `low_light`, `chat_compression`,
            `zoom_blur`, `pixelate` or `elastic_transform`.
        severity: The severity, from 1 to 5.
        seed: The random seed. The random choices depend only on `seed`, `image_id`, `corruption`
            and `severity`.
        image_id: The image's id in its dataset. Different ids get different random choices.
        engine: `fast` for the built-in kernels, or `imagecorruptions` to use that package.

    Returns:
        The corrupted image, as a new array with the same shape and dtype.

    Raises:
        InputError: If the image is not an RGB uint8 array, or if another argument is invalid.

    Examples:
        >>> foggy = benchmark_builder.corrupt(image, "fog", 3, image_id="77_471474")
    """
    condition = checked_condition(corruption, severity)
    check_choice("engine", engine, ENGINES)
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed must be a non-negative integer, not {seed!r}.")
    return run_engine(engine, checked_rgb(image), condition, int(seed), image_id)
