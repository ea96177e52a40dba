"""Corrupt one image, with either engine."""

import numpy as np

from manifests.conditions import PHONE_CORRUPTIONS, Condition
from manifests.corruptions import kernels, reference
from manifests.corruptions.kernels.stream import Stream

ENGINES = ("fast", "imagecorruptions")


def run_engine(
    engine: str, image: np.ndarray, condition: Condition, seed: int, image_id: str
) -> np.ndarray:
    """A corrupted copy of contiguous RGB uint8 pixels. The arguments must be valid."""
    height, width = image.shape[:2]
    stream = Stream(seed, image_id, *condition)
    if (
        engine == "imagecorruptions" and condition.corruption not in PHONE_CORRUPTIONS
    ):  # it lacks those
        random = np.random.RandomState(stream.words(2).view(np.uint32))
        return reference.run_package(image, condition, random)
    step = kernels.KERNELS_BY_NAME[condition.corruption][condition.severity - 1]
    return step.apply(image, step.draw(stream, height, width))
