"""The `[network]` table of a recipe, which accepts the keys of every backbone and head."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import StrictBool, create_model, model_validator

from human_parsers.backbones import BACKBONES, Backbone, Size
from human_parsers.heads import HEADS
from human_parsers.network_config import NetworkConfig, registered
from manifests.support.errors import check_choice
from manifests.support.records import Record
from manifests.support.user_code import is_function_reference

DEFAULT_BACKBONE = "resnet"


def _keys_of(*kinds: type[Record]) -> list[str]:
    keys = dict.fromkeys(key for kind in kinds for key in kind.model_fields)
    return [key for key in keys if key != "name"]


def shared_fields(kinds: Iterable[type[Record]]) -> dict[str, Any]:
    """Merge the fields of the backbone and head classes into arguments for `create_model`.

    The fields share one flat table, so this raises `TypeError` if two classes give the same key
    different types or defaults.
    """
    fields: dict[str, Any] = {}
    for kind in kinds:
        for key in _keys_of(kind):
            field = kind.model_fields[key]
            first = fields.setdefault(key, field)
            if (first.annotation, first.default) != (field.annotation, field.default):
                raise TypeError(
                    f"{kind.__name__}.{key} has a different type or default in another "
                    "backbone or head"
                )
    return {key: (field.annotation, field) for key, field in fields.items()}


BACKBONE_KEYS = _keys_of(*BACKBONES.values())
PART_FIELDS = shared_fields([*BACKBONES.values(), *HEADS.values()])


class _Names(Record):
    architecture: str = ""  # a head's name or file.py:factory; if empty, `init` is the entire model
    backbone: str = DEFAULT_BACKBONE


if TYPE_CHECKING:
    _NamesAndSettings = _Names
else:
    _NamesAndSettings = create_model("_NamesAndSettings", __base__=_Names, **PART_FIELDS)


class NetworkSettings(_NamesAndSettings):
    """A recipe's `[network]` table, which says what network to train and how to initialise it.

    The network is a built-in backbone and head, the result of a user's factory function, or a
    complete existing model that `init` names.
    """

    pretrained: str = ""  # ImageNet weights: a file, or a name on the Hugging Face hub
    pretrained_channels: Literal["auto", "rgb", "bgr"] = "auto"
    init: str = ""  # a parser's checkpoint to fine-tune, in place of `pretrained`
    weights: str = ""  # this and `weights_key` are passed to `load` with the model in `init`
    weights_key: str = ""
    frozen_norms: StrictBool = False  # freeze the batch norm statistics of a loaded model
    frozen: StrictBool = False  # freeze the backbone's weights and batch norm statistics

    @model_validator(mode="after")
    def _check(self) -> Self:
        backbone = self.backbone_settings
        if self.is_loaded_model and not self.init:
            raise ValueError(
                "set network.architecture to build a network, or network.init to train an "
                "existing model"
            )
        if self.is_loaded_model:
            return self
        if not self.is_factory:
            check_choice("architecture", self.architecture, [*HEADS, "file.py:factory"])
        elif backbone.name != DEFAULT_BACKBONE:
            raise ValueError("a factory builds its own backbone: leave out network.backbone")
        return self

    @property
    def is_factory(self) -> bool:
        """Whether the network is built by a user's function, given as `file.py:function`."""
        return is_function_reference(self.architecture)

    @property
    def is_loaded_model(self) -> bool:
        """Whether the recipe has no architecture, and so trains the complete model in `init`."""
        return not self.architecture

    @property
    def is_builtin(self) -> bool:
        """Whether the network is assembled from a built-in backbone and head."""
        return not (self.is_loaded_model or self.is_factory)

    @property
    def unread_keys(self) -> list[str]:
        """The keys of `[network]` that belong to backbones and heads this network does not use."""
        if not self.is_builtin:
            return list(PART_FIELDS)
        read = _keys_of(type(self.backbone_settings), HEADS[self.architecture])
        return [key for key in PART_FIELDS if key not in read]

    def config(self, classes: int, input_size: Size) -> NetworkConfig:
        """Return the configuration from which the built-in backbone and head are constructed."""
        kind = HEADS[self.architecture]
        head = kind(name=self.architecture, **self._values_for(kind))
        return NetworkConfig(
            backbone=self.backbone_settings, head=head, classes=classes, input_size=input_size
        )

    @property
    def backbone_settings(self) -> Backbone:
        """The settings of the chosen backbone, filled in from the keys of this table."""
        kind = registered(BACKBONES, "backbone", self.backbone)
        return kind(name=self.backbone, **self._values_for(kind))

    def _values_for(self, kind: type[Record]) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _keys_of(kind)}
