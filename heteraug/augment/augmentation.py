"""What the augmentations share: seeding, the choice of images, and the call.

Each makes its random choices on the host, and applies them to the whole batch at once. None reads a
value back from the device, but for one look at the first batch's range.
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

LEVEL_TOLERANCE = 8  # how far outside 0 to 255 a pixel may lie, as after a cubic resize


class Augmentation(ABC):
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._calls = 0
        self._levels: Levels | None = None  # for those that must know a pixel's level

    def __call__(self, images: Tensor, *, step: int | None = None) -> Tensor:
        """Augment a batch. Labels stay as they are.

        Args:
            images: (batch, 3, height, width) or (3, height, width), on any device.
            step: With the seed and the process, all that the draws depend on; no global generator
                is touched. By default it counts calls. Pass your own to resume exactly.

        Returns:
            A new tensor of the same shape and type.

        Example:
            >>> logits = network(augment(images, step=step))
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
        """Change the batch in place."""


def augment_in_place(augmentation: Augmentation, images: Tensor, step: int) -> None:
    """For a caller who owns the batch, and knows that it is normalised as stated."""
    # Each DataLoader worker has a copy whose count starts again in every epoch.
    worker = torch.utils.data.get_worker_info()
    process = torch.distributed.get_rank() if torch.distributed.is_initialized() else rank()
    kind = zlib.crc32(type(augmentation).__name__.encode())  # so a class must keep its name
    entropy = [augmentation._seed, kind, process, step, worker.seed if worker else 0]
    with (
        torch.no_grad(),
        torch.autocast("cuda", enabled=False),
        torch.autocast("cpu", enabled=False),
    ):
        augmentation._augment(images, np.random.default_rng(entropy))


class Levels:
    """Between a batch and its levels from 0 to 255. Floats are (level / 255 − mean) / std."""

    def __init__(self, mean: Statistic, std: Statistic) -> None:
        self.mean, self.std = (255 * torch.tensor(v).float().view(-1, 1, 1) for v in (mean, std))
        self.is_checked = False

    def of(self, images: Tensor) -> Tensor:
        if not images.is_floating_point():
            return images.float()
        if self.mean.device != images.device:
            self.mean = self.mean.to(images.device)
            self.std = self.std.to(images.device)
        return images * self.std + self.mean

    def back(self, levels: Tensor, like: Tensor) -> Tensor:
        images = (levels - self.mean) / self.std if like.is_floating_point() else levels.round()
        return images.to(like.dtype)

    def check_once(self, images: Tensor) -> None:
        if self.is_checked or images.is_meta or not len(images):
            return
        low, high = map(float, self.of(images[0]).aminmax())
        if low < -LEVEL_TOLERANCE or high > 255 + LEVEL_TOLERANCE:
            raise InputError(
                f"With this mean and std the pixels run from {low:.0f} to {high:.0f}, not 0 to "
                "255. Give the values that normalised the images, as shares of 0 to 1."
            )
        self.is_checked = True


def uploaded(values: ArrayLike, like: Tensor, dtype: type = np.float32) -> Tensor:
    """Drawn values on the batch's device, without waiting for it."""
    tensor = torch.from_numpy(np.ascontiguousarray(values, dtype))
    return stretching.uploaded(tensor, like.device)


def checked_share(share: float) -> float:
    if not 0 <= share <= 1:
        raise InputError(f"A share of images is from 0 to 1, not {share}.")
    return share


def choose_rows(random: np.random.Generator, count: int, *shares: float) -> list[list[int]]:
    """Separate sets of rows. A share that is no whole number of rows holds on average."""
    ends = (np.cumsum(shares) * count + random.random()).astype(int)
    return [part.tolist() for part in np.split(random.permutation(count), ends)[:-1]]
