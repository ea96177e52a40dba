"""Corrupt one image, with either engine."""

from numbers import Integral

import numpy as np

from benchmark_builder import corruptions, reference
from benchmark_builder.corruptions.stream import Stream
from manifests.conditions import Condition, checked_condition
from manifests.errors import InputError, check_choice
from manifests.images import checked_rgb

ENGINES = ("fast", "imagecorruptions")


def corrupt(
    image: np.ndarray,
    corruption: str,
    severity: int,
    *,
    seed: int = 0,
    image_id: str = "",
    engine: str = "fast",
) -> np.ndarray:
    """A corrupted copy of an RGB uint8 image of shape (height, width, 3).

    The random choices depend only on `seed`, `image_id`, `corruption` and `severity`. With a
    build's seed and the image's id, the result is what that build encodes.
    """
    condition = checked_condition(corruption, severity)
    check_choice("engine", engine, ENGINES)
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed must be a whole number from 0, not {seed!r}.")
    return run_engine(engine, checked_rgb(image), condition, int(seed), image_id)


def run_engine(
    engine: str, image: np.ndarray, condition: Condition, seed: int, image_id: str
) -> np.ndarray:
    """`corrupt`, for arguments that are known to be valid."""
    height, width = image.shape[:2]
    stream = Stream(seed, image_id, *condition)
    if engine == "imagecorruptions":
        random = np.random.RandomState(stream.words(2).view(np.uint32))
        return reference.run_package(image, condition, random)
    step = corruptions.BY_NAME[condition.corruption][condition.severity - 1]
    return step.apply(image, step.draw(stream, height, width))
