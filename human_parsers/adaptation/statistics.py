"""Batch norm that mixes its running statistics with the statistics of its input."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class MixedStatistics(TorchFunctionMode):
    """A context in which every batch norm blends its running statistics with its input's.

    It intercepts `functional.batch_norm` and replaces no module. So a subclass that also applies an
    activation, as timm's does, still applies it, and the network's buffers never change.

    Args:
        share: The weight of the input's mean and variance, from 0 to 1.
        online: If false, each image of a batch uses its own statistics. If true, the whole batch's
            statistics are used, and the blend replaces the running statistics at the next call. The
            blended variance then also includes the distance between the two means.

    Attributes:
        has_adapted: Whether any batch norm has been adapted since this object was created.
    """

    def __init__(self, share: float, *, online: bool) -> None:
        super().__init__()
        self.has_adapted = False
        self._share = share
        self._online = online
        self._latest: dict[Tensor, tuple[Tensor, Tensor]] = {}  # keyed by each running mean

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        chosen = self._batch_norm if function is functional.batch_norm else function
        return chosen(*args, **(kwargs or {}))

    def _batch_norm(
        self,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        """Apply batch norm with blended statistics. The signature is `functional.batch_norm`'s."""
        if training or running_mean is None or running_var is None:
            return functional.batch_norm(
                input, running_mean, running_var, weight, bias, training, momentum, eps
            )
        self.has_adapted = True
        maps = input if input.ndim > 2 else input[..., None]
        shape = (-1, *[1] * (maps.ndim - 2))
        stored = running_mean.float().view(shape), running_var.float().view(shape)
        axes = [0] * self._online + list(range(2, maps.ndim))
        own_mean = maps.mean(axes, keepdim=True, dtype=torch.float32)
        # On a CPU, these three passes are several times as fast as `var_mean`.
        centred = maps - own_mean
        own_variance = (centred * centred).mean(axes, keepdim=True)
        mean, variance = self._latest.get(running_mean, stored)
        # A globally pooled feature has no variance within one image, so without this term its
        # blended variance would decay to 0.
        if self._online:
            own_variance = own_variance + (1 - self._share) * (own_mean - mean).square()
        mean, variance = mean.lerp(own_mean, self._share), variance.lerp(own_variance, self._share)
        if self._online:
            self._latest[running_mean] = mean.detach(), variance.detach()
        scale = (variance + eps).rsqrt()
        scale = scale if weight is None else scale * weight.view(shape)
        shift = (own_mean - mean) * scale
        shift = shift if bias is None else shift + bias.view(shape)
        normed = centred * scale if scale.requires_grad else centred.mul_(scale)
        return normed.add_(shift).to(input.dtype).reshape(input.shape)
