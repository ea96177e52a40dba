"""Feed the fast engine's random choices to the real imagecorruptions package."""

import numpy as np

from manifests import Condition
from manifests.corruptions import kernels
from manifests.corruptions.kernels.stream import NORMAL_BITS, Stream
from manifests.corruptions.reference import run_package


class Replay:
    """Stands in for a RandomState, and hands out prepared values in order."""

    def __init__(self, values):
        self.values = iter(values)

    def randint(self, *limits, size=None):
        value = next(self.values)
        low, high = limits if len(limits) == 2 else (0, *limits)
        assert np.all((low <= value) & (value < high))
        return value

    def uniform(self, low, high, size=None):
        value = next(self.values)
        if size is not None:
            return value.reshape(size) * high
        assert low <= value <= high
        return value

    def normal(self, size, loc=0.0, scale=1.0):
        return loc + scale * next(self.values).reshape(size) / (1 << NORMAL_BITS)


def as_package_draws(name, step, choices, height, width):
    if name == "motion_blur":
        return [choices]
    if name == "glass_blur":
        down, across = np.divmod(
            choices.ravel().astype(int) * (2 * step.reach) ** 2 >> 16, 2 * step.reach
        )
        return np.stack([across, down], axis=1) - step.reach
    if name == "fog":
        sizes = [4**level for level in range(14) for _ in range(3) if 4**level <= choices.size]
        return np.split(choices / 32768, np.cumsum(sizes)[:-1])
    if name == "frost":
        return list(choices)
    if name == "snow":
        rows, columns = choices.field.shape
        field = np.zeros((height, width))
        field[(height - rows) // 2 :, (width - columns) // 2 :][:rows, :columns] = choices.field
        return [field, choices.angle]
    if name == "elastic_transform":
        return (choices - 32767.5) / 32768
    if name == "spatter":
        return [choices]
    return []


def both_engines(image, name, severity, seed=0):
    """(ours, the package's) for the same choices."""
    step = kernels.KERNELS_BY_NAME[name][severity - 1]
    choices = step.draw(Stream(seed, name, severity), *image.shape[:2])
    replay = Replay(as_package_draws(name, step, choices, *image.shape[:2]))
    theirs = run_package(image, Condition(name, severity), replay)
    assert next(replay.values, None) is None, "the package made fewer draws than we did"
    return step.apply(image, choices), theirs
