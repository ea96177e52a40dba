"""A recipe's `[network]`: one flat table, with the keys of every registered backbone and head."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import StrictBool, create_model, model_validator

from human_parsers.backbones import BACKBONES, Backbone, Size
from human_parsers.heads import HEADS
from human_parsers.network_config import NetworkConfig, registered
from manifests.support.errors import check_choice
from manifests.support.records import Record
from manifests.support.user_code import names_function

DEFAULT_BACKBONE = "resnet"


def _keys_of(*kinds: type[Record]) -> list[str]:
    keys = dict.fromkeys(key for kind in kinds for key in kind.model_fields)
    return [key for key in keys if key != "name"]


def shared_fields(kinds: Iterable[type[Record]]) -> dict[str, Any]:
    """Their fields, for one flat table. A key has one type and one default for all of them."""
    fields: dict[str, Any] = {}
    for kind in kinds:
        for key in _keys_of(kind):
            field = kind.model_fields[key]
            first = fields.setdefault(key, field)
            if (first.annotation, first.default) != (field.annotation, field.default):
                raise TypeError(f"{kind.__name__}.{key} differs from another backbone's or head's")
    return {key: (field.annotation, field) for key, field in fields.items()}


BACKBONE_KEYS = _keys_of(*BACKBONES.values())
PART_FIELDS = shared_fields([*BACKBONES.values(), *HEADS.values()])


class _Names(Record):
    architecture: str = ""  # a head, or file.py:factory; with neither, `init` is taken whole
    backbone: str = DEFAULT_BACKBONE


if TYPE_CHECKING:
    _NamesAndSettings = _Names
else:
    _NamesAndSettings = create_model("_NamesAndSettings", __base__=_Names, **PART_FIELDS)


class NetworkSettings(_NamesAndSettings):
    pretrained: str = ""  # ImageNet weights: a file, or a name on the Hugging Face hub
    pretrained_channels: Literal["auto", "rgb", "bgr"] = "auto"
    init: str = ""  # a parser's checkpoint to fine-tune, in place of `pretrained`
    weights: str = ""  # with `weights_key`, what `load` needs beside a whole `init`
    weights_key: str = ""
    frozen_norms: StrictBool = False  # a whole model's batch norms keep their statistics
    frozen: StrictBool = False  # the backbone keeps its weights and its norms' statistics

    @model_validator(mode="after")
    def _check(self) -> Self:
        backbone = self.backbone_settings
        if self.is_whole and not self.init:
            raise ValueError("give an architecture to build, or an init to take whole")
        if self.is_whole:
            return self
        if not self.is_factory:
            check_choice("architecture", self.architecture, [*HEADS, "file.py:factory"])
        elif backbone.name != DEFAULT_BACKBONE:
            raise ValueError("a factory builds its own backbone: leave out network.backbone")
        return self

    @property
    def is_factory(self) -> bool:
        return names_function(self.architecture)

    @property
    def is_whole(self) -> bool:
        """Whether the network is the model that `init` names, and is not described here."""
        return not self.architecture

    @property
    def is_ours(self) -> bool:
        """Whether it is built here from a backbone and a head."""
        return not (self.is_whole or self.is_factory)

    @property
    def unread_keys(self) -> list[str]:
        """Those of other backbones and heads than this network's."""
        if not self.is_ours:
            return list(PART_FIELDS)
        read = _keys_of(type(self.backbone_settings), HEADS[self.architecture])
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
        return {key: getattr(self, key) for key in _keys_of(kind)}
