"""A backbone made from any timm model that provides four stages of features."""

from contextlib import suppress
from typing import Any

import timm
import torch
from torch import Tensor

from human_parsers.networks.blocks import Stages
from manifests.support.errors import InputError, advice

STAGES = 4
LIKELY_DIVISORS = (32, 64)
SHAPE_ERRORS = (RuntimeError, AssertionError, IndexError, ValueError)


class TimmFeatures(Stages):
    """A timm model, wrapped as a backbone that returns its last four feature maps.

    `options` are passed to `timm.create_model`.
    """

    def __init__(self, name: str, input_size: tuple[int, int], **options: Any) -> None:
        super().__init__()
        if not timm.is_model(name):
            raise InputError(f"timm has no model {name!r}. `timm.list_models()` lists its models.")
        self.name = name
        self.input_size = input_size
        self.options = options
        try:
            self.model = _create_model(name, input_size, options)
        except (TypeError, *SHAPE_ERRORS) as error:
            raise InputError(
                f"timm cannot build {name} as a backbone with four feature stages and these "
                f"settings. Choose another model, input size or output_stride. timm says: {error}"
            ) from error
        self.channels = self.model.feature_info.channels()
        self.is_channels_last = getattr(self.model, "output_fmt", None) == "NHWC"

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the four feature maps, each as (batch, channel, height, width).

        If the model fails because of the input's size, raise an `InputError` that suggests a size
        that works.
        """
        try:
            stages = self.model(images)
        except SHAPE_ERRORS as error:
            height, width = images.shape[2:]
            if (size := self._size_that_works(height, width)) is None:
                raise
            is_own = size == self.input_size
            remedy = (
                advice("leave out --scales, and keep", "keep")
                if is_own
                else "set preprocessing.size and any crop to"
            )
            raise InputError(
                f"{self.name} cannot take an input of {height}×{width}: "
                f"{remedy} {size[0]}×{size[1]}."
            ) from error
        return [stage.permute(0, 3, 1, 2) for stage in stages] if self.is_channels_last else stages

    def _size_that_works(self, height: int, width: int) -> tuple[int, int] | None:
        """Find an input size that the model accepts, by running new copies of it on the CPU.

        Return None if the given size is not the problem, or if none of the candidate sizes works.
        """

        def works(built_for: tuple[int, int], size: tuple[int, int]) -> bool:
            with suppress(*SHAPE_ERRORS), torch.no_grad():
                options = self.options | {"pretrained": False}
                _create_model(self.name, built_for, options).eval()(torch.zeros(1, 3, *size))
                return True
            return False

        if works(self.input_size, (height, width)):
            return None
        rounded = [(height + -height % n, width + -width % n) for n in LIKELY_DIVISORS]
        pretrained = tuple(self.model.pretrained_cfg["input_size"][1:])
        return next((s for s in (self.input_size, *rounded, pretrained) if works(s, s)), None)


def _create_model(name: str, input_size: tuple[int, int], options: dict[str, Any]) -> Any:
    if timm.get_pretrained_cfg_value(name, "fixed_input_size"):
        options = options | {"img_size": input_size}
    return timm.create_model(
        name, features_only=True, out_indices=tuple(range(-STAGES, 0)), **options
    )
