"""What the augmentations share: seeding, the choice of images, and the call."""

import zlib
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from human_parsers.runtime.ranks import rank
from manifests.support.errors import InputError


class Augmentation(ABC):
    """Call it on (batch, 3, height, width), or on one image (3, height, width), for a new tensor.

    Its draws depend only on the seed, the process and the step, and touch no global generator.
    The step counts calls; pass your own to resume exactly.
    """

    def __init__(self, seed: int) -> None:
        self._seed, self._calls = seed, 0

    def __call__(self, images: Tensor, *, step: int | None = None) -> Tensor:
        if not isinstance(images, Tensor) or images.ndim not in (3, 4) or images.shape[-3] != 3:
            found = f"{type(images).__name__} {tuple(getattr(images, 'shape', ()))}"
            raise InputError(f"Images must be a tensor (batch, 3, height, width), not {found}.")
        if step is None:
            step, self._calls = self._calls, self._calls + 1
        # Each DataLoader worker has a copy whose count starts again in every epoch.
        worker = torch.utils.data.get_worker_info()
        process = torch.distributed.get_rank() if torch.distributed.is_initialized() else rank()
        kind = zlib.crc32(type(self).__name__.encode())
        random = np.random.default_rng(
            [self._seed, kind, process, step, worker.seed if worker else 0]
        )
        result = images.detach().clone()
        with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
            self._augment(result if images.ndim == 4 else result[None], random)
        return result

    @abstractmethod
    def _augment(self, images: Tensor, random: np.random.Generator) -> None:
        """Change the batch in place."""


def checked_share(share: float) -> float:
    if not 0 <= share <= 1:
        raise InputError(f"A share of images is from 0 to 1, not {share}.")
    return share


def choose_rows(random: np.random.Generator, count: int, *shares: float) -> list[list[int]]:
    """Separate sets of rows. A share that is no whole number of rows holds on average."""
    ends = (np.cumsum(shares) * count + random.random()).astype(int)
    return [part.tolist() for part in np.split(random.permutation(count), ends)[:-1]]
