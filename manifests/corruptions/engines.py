"""The two engines that corrupt an image: the built-in kernels, and the imagecorruptions package."""

import numpy as np

from manifests.conditions import PHONE_CORRUPTIONS, Condition
from manifests.corruptions import kernels, reference
from manifests.corruptions.kernels.stream import Stream

ENGINES = ("fast", "imagecorruptions")


def run_engine(
    engine: str, image: np.ndarray, condition: Condition, seed: int, image_id: str
) -> np.ndarray:
    """Return a copy of `image` with the condition's corruption applied by the named engine.

    The image must be contiguous RGB uint8 (height, width, 3). No argument is checked here. The
    random numbers are seeded by `seed`, `image_id` and the condition.
    """
    height, width = image.shape[:2]
    stream = Stream(seed, image_id, *condition)
    # The package has no phone corruptions, so both engines use the built-in kernels for them.
    if engine == "imagecorruptions" and condition.corruption not in PHONE_CORRUPTIONS:
        random = np.random.RandomState(stream.words(2).view(np.uint32))
        return reference.run_package(image, condition, random)
    step = kernels.KERNELS_BY_NAME[condition.corruption][condition.severity - 1]
    return step.apply(image, step.draw(stream, height, width))
