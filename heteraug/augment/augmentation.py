"""The base class of the augmentations, and their helpers for seeding and choosing images.

Each augmentation draws its random parameters on the CPU and applies them to the whole batch at
once. None waits for a value from the device, except to check the pixel range of the first batch.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from human_parsers.runtime.ranks import rank
from human_parsers.transforms import stretching
from manifests.support.errors import InputError

Statistic = float | Sequence[float]

LEVEL_TOLERANCE = 8  # how far outside 0 to 255 a pixel may be, such as after a cubic resize


class Augmentation(ABC):
    """The base class of the seeded batch augmentations. A subclass implements `_augment`."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._calls = 0
        self._levels: Levels | None = None  # set by subclasses that need 0 to 255 pixel values

    def __call__(self, images: Tensor, *, step: int | None = None) -> Tensor:
        """Return an augmented copy of a batch of images. The labels need no change.

        Args:
            images: A tensor (batch, 3, height, width) or (3, height, width), on any device.
            step: The training step. The random draws depend only on it, the seed, the process's
                rank and any DataLoader worker's seed, and use no global generator. By default it is
                the number of earlier calls. Pass your own counter to resume a training exactly.

        Returns:
            A new tensor of the same shape and dtype.

        Raises:
            InputError: If `images` has the wrong shape or dtype, or if its values show that it was
                not normalised with the given `mean` and `std`.

        Examples:
            >>> augment = heteraug.HeterAug(mean=0.5, std=0.25)
            >>> logits = network(augment(images, step=0))
        """
        if not isinstance(images, Tensor) or images.ndim not in (3, 4) or images.shape[-3] != 3:
            found = f"{type(images).__name__} {tuple(getattr(images, 'shape', ()))}"
            raise InputError(f"Images must be a tensor (batch, 3, height, width), not {found}.")
        if step is None:
            step = self._calls
            self._calls += 1
        result = images.detach().clone()
        batch = result if images.ndim == 4 else result[None]
        if self._levels:
            self._levels.check_once(batch)
        augment_in_place(self, batch, step)
        return result

    @abstractmethod
    def _augment(self, images: Tensor, random: np.random.Generator) -> None:
        """Augment a batch (batch, 3, height, width) in place, drawing only from `random`."""


def augment_in_place(augmentation: Augmentation, images: Tensor, step: int) -> None:
    """Apply an augmentation to a batch in place, with the random draws of the given step.

    Unlike a call of the augmentation, this neither copies the batch nor checks its pixel range.
    """
    # A DataLoader worker's copy restarts its call count every epoch, so its seed is mixed in too.
    worker = torch.utils.data.get_worker_info()
    process = torch.distributed.get_rank() if torch.distributed.is_initialized() else rank()
    kind = zlib.crc32(type(augmentation).__name__.encode())  # renaming a class changes its draws
    entropy = [augmentation._seed, kind, process, step, worker.seed if worker else 0]
    with (
        torch.no_grad(),
        torch.autocast("cuda", enabled=False),
        torch.autocast("cpu", enabled=False),
    ):
        augmentation._augment(images, np.random.default_rng(entropy))


class Levels:
    """A converter between a batch of images and their pixel values ("levels") from 0 to 255.

    A float batch holds (level / 255 − mean) / std. An integer batch holds the levels themselves.
    """

    def __init__(self, mean: Statistic, std: Statistic) -> None:
        self.mean, self.std = (255 * torch.tensor(v).float().view(-1, 1, 1) for v in (mean, std))
        self.is_checked = False

    def of(self, images: Tensor) -> Tensor:
        """Return the images as floats from 0 to 255, undoing the normalisation of a float batch."""
        if not images.is_floating_point():
            return images.float()
        if self.mean.device != images.device:
            self.mean = self.mean.to(images.device)
            self.std = self.std.to(images.device)
        return images * self.std + self.mean

    def back(self, levels: Tensor, like: Tensor) -> Tensor:
        """Convert pixel values from 0 to 255 back to the dtype and normalisation of `like`."""
        images = (levels - self.mean) / self.std if like.is_floating_point() else levels.round()
        return images.to(like.dtype)

    def check_once(self, images: Tensor) -> None:
        """Raise `InputError` if the first image, once denormalised, is far outside 0 to 255.

        This catches a wrong mean or std. After one batch has passed, later calls do nothing.
        """
        if self.is_checked or images.is_meta or not len(images):
            return
        low, high = map(float, self.of(images[0]).aminmax())
        if low < -LEVEL_TOLERANCE or high > 255 + LEVEL_TOLERANCE:
            raise InputError(
                f"With this mean and std the pixels run from {low:.0f} to {high:.0f}, not 0 to "
                "255. Pass the mean and std that the images were normalised with, on a scale of "
                "0 to 1."
            )
        self.is_checked = True


def uploaded(values: ArrayLike, like: Tensor, dtype: type = np.float32) -> Tensor:
    """Return the values as a tensor on the device of `like`, without waiting for a CUDA copy."""
    tensor = torch.from_numpy(np.ascontiguousarray(values, dtype))
    return stretching.uploaded(tensor, like.device)


def checked_share(share: float) -> float:
    """Return `share`, the fraction of images to augment, after checking that it is from 0 to 1."""
    if not 0 <= share <= 1:
        raise InputError(f"The fraction of images to augment must be from 0 to 1, not {share}.")
    return share


def choose_rows(random: np.random.Generator, count: int, *shares: float) -> list[list[int]]:
    """Return disjoint random lists of batch indices below `count`, one list for each fraction.

    Where a fraction of `count` is not an integer, it is rounded at random, so that the list has the
    right length on average.
    """
    ends = (np.cumsum(shares) * count + random.random()).astype(int)
    return [part.tolist() for part in np.split(random.permutation(count), ends)[:-1]]
