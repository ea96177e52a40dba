"""The configuration of a built-in network: a backbone and a head, chosen from their registries."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, SerializeAsAny

from human_parsers.backbones import BACKBONES, Backbone, Size
from human_parsers.heads import HEADS, Head
from manifests.support.errors import check_choice
from manifests.support.records import Record

if TYPE_CHECKING:
    from torch import nn

Part = TypeVar("Part", Backbone, Head)


def registered(registry: Mapping[str, type[Part]], what: str, name: object) -> type[Part]:
    """Look up the settings class of a backbone or a head by name, and refuse an unknown name.

    Only the part of the name before any colon counts, so `timm:convnext_tiny` finds `timm`.
    """
    kind = str(name).partition(":")[0]
    check_choice(what, kind, registry)
    return registry[kind]


def _settings_validator(registry: Mapping[str, type[Part]], what: str) -> BeforeValidator:
    """Return a validator that turns a dict into the registered settings class that it names."""

    def settings(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return registered(registry, what, value.get("name")).model_validate(value)

    return BeforeValidator(settings)


class NetworkConfig(Record):
    """The settings that define a built-in network: backbone, head, class count and input size."""

    backbone: Annotated[SerializeAsAny[Backbone], _settings_validator(BACKBONES, "backbone")]
    head: Annotated[SerializeAsAny[Head], _settings_validator(HEADS, "head")]
    classes: Annotated[int, Field(ge=2, le=255)]
    input_size: Size = (473, 473)  # only PGECNet and some transformers depend on it

    def build(self) -> "nn.Module":
        """Build the network, with random weights."""
        return self.head.build(self.backbone, self.classes, self.input_size)

    def build_for_loading(self) -> "nn.Module":
        """Build the network in order to load a checkpoint into it.

        With a built-in backbone it is built on the meta device, so no time is spent on initialising
        weights that the checkpoint replaces.
        """
        import torch

        with torch.device("meta") if self.backbone.IS_BUILTIN else nullcontext():
            return self.build()
