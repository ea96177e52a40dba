"""A recipe's `[network]`: one flat table, with the keys of every registered backbone and head."""

from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import create_model, model_validator

from human_parsers.backbones import BACKBONES, Backbone, Size
from human_parsers.heads import HEADS
from human_parsers.network_config import NetworkConfig, registered
from manifests.support.errors import check_choice
from manifests.support.records import Record
from manifests.support.user_code import names_function

DEFAULT_BACKBONE = "resnet"


def _fields_of(*kinds: type[Record]) -> dict[str, Any]:
    fields = {key: field for kind in kinds for key, field in kind.model_fields.items()}
    return {key: (field.annotation, field) for key, field in fields.items() if key != "name"}


BACKBONE_FIELDS = _fields_of(*BACKBONES.values())
PART_FIELDS = BACKBONE_FIELDS | _fields_of(*HEADS.values())


class _Names(Record):
    architecture: str  # a head, or file.py:factory
    backbone: str = DEFAULT_BACKBONE


if TYPE_CHECKING:
    _NamesAndSettings = _Names
else:
    _NamesAndSettings = create_model("_NamesAndSettings", __base__=_Names, **PART_FIELDS)


class NetworkSettings(_NamesAndSettings):
    pretrained: str = ""  # ImageNet weights: a file, or a name on the Hugging Face hub
    pretrained_channels: Literal["auto", "rgb", "bgr"] = "auto"
    init: str = ""  # a parser's checkpoint to fine-tune, in place of `pretrained`

    @model_validator(mode="after")
    def _check(self) -> Self:
        backbone = self.backbone_settings
        if not self.is_factory:
            check_choice("architecture", self.architecture, [*HEADS, "file.py:factory"])
        elif backbone.name != DEFAULT_BACKBONE:
            raise ValueError("a factory builds its own backbone: leave out network.backbone")
        return self

    @property
    def is_factory(self) -> bool:
        return names_function(self.architecture)

    @property
    def unread_keys(self) -> list[str]:
        """Those of other backbones and heads than this network's."""
        if self.is_factory:
            return list(PART_FIELDS)
        read = _fields_of(type(self.backbone_settings), HEADS[self.architecture])
        return [key for key in PART_FIELDS if key not in read]

    def config(self, classes: int, input_size: Size) -> NetworkConfig:
        kind = HEADS[self.architecture]
        head = kind(name=self.architecture, **self._values_for(kind))
        return NetworkConfig(
            backbone=self.backbone_settings, head=head, classes=classes, input_size=input_size
        )

    @property
    def backbone_settings(self) -> Backbone:
        kind = registered(BACKBONES, "backbone", self.backbone)
        return kind(name=self.backbone, **self._values_for(kind))

    def _values_for(self, kind: type[Record]) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _fields_of(kind)}
