"""Choose a network's backbone: our ResNet, or any of timm's that gives four stages of features."""

from typing import Any

from torch import Tensor, nn

from human_parsers.network_config import NetworkConfig, Stem, Stride
from human_parsers.networks.resnet import ResNet
from manifests.support.errors import InputError

STAGES = 4


class TimmBackbone(nn.Module):
    """Gives the last four stages' features, whose channel counts are `channels`."""

    def __init__(self, config: NetworkConfig, **weights: Any) -> None:
        import timm

        super().__init__()
        name = config.backbone.removeprefix("timm:")
        if not timm.is_model(name):
            raise InputError(f"timm has no model {name!r}. `timm.list_models()` names them.")
        options = {"features_only": True, "out_indices": tuple(range(-STAGES, 0)), **weights}
        if config.output_stride:
            options["output_stride"] = config.output_stride
        try:
            if timm.get_pretrained_cfg_value(name, "fixed_input_size"):
                options["img_size"] = config.input_size
            self.model = timm.create_model(name, **options)
        except (TypeError, RuntimeError, AssertionError, IndexError) as error:
            raise InputError(f"{name} cannot be built as such a backbone: {error}") from error
        self.channels: list[int] = self.model.feature_info.channels()
        self.is_channels_last = getattr(self.model, "output_fmt", None) == "NHWC"

    def forward(self, images: Tensor) -> list[Tensor]:
        stages = self.model(images)
        return [stage.permute(0, 3, 1, 2) for stage in stages] if self.is_channels_last else stages


def build_backbone(config: NetworkConfig, stem: Stem, stride: Stride) -> ResNet | TimmBackbone:
    """`stem` and `stride` are the architecture's own, for a ResNet."""
    if config.backbone != "resnet":
        return TimmBackbone(config)
    return ResNet(config.depth, config.stem or stem, output_stride=config.output_stride or stride)
