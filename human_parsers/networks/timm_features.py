"""Any of timm's models that gives four stages of features, as a backbone."""

from typing import Any

import timm
from torch import Tensor

from human_parsers.networks.blocks import Stages
from manifests.support.errors import InputError

STAGES = 4


class TimmFeatures(Stages):
    """`options` go to `timm.create_model`."""

    def __init__(self, name: str, input_size: tuple[int, int], **options: Any) -> None:
        super().__init__()
        if not timm.is_model(name):
            raise InputError(f"timm has no model {name!r}. `timm.list_models()` names them.")
        last_stages = tuple(range(-STAGES, 0))
        try:
            if timm.get_pretrained_cfg_value(name, "fixed_input_size"):
                options["img_size"] = input_size
            self.model = timm.create_model(
                name, features_only=True, out_indices=last_stages, **options
            )
        except (TypeError, RuntimeError, AssertionError, IndexError) as error:
            raise InputError(f"{name} cannot be built as such a backbone: {error}") from error
        self.channels = self.model.feature_info.channels()
        self.is_channels_last = getattr(self.model, "output_fmt", None) == "NHWC"

    def forward(self, images: Tensor) -> list[Tensor]:
        stages = self.model(images)
        return [stage.permute(0, 3, 1, 2) for stage in stages] if self.is_channels_last else stages
