"""One of our networks, as a backbone and a head from their registries."""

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
    """The class of a backbone or a head, by its name up to any colon."""
    kind = str(name).partition(":")[0]
    check_choice(what, kind, registry)
    return registry[kind]


def _from(registry: Mapping[str, type[Part]], what: str) -> BeforeValidator:
    """A table becomes the settings of the kind that its `name` says."""

    def settings(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return registered(registry, what, value.get("name")).model_validate(value)

    return BeforeValidator(settings)


class NetworkConfig(Record):
    backbone: Annotated[SerializeAsAny[Backbone], _from(BACKBONES, "backbone")]
    head: Annotated[SerializeAsAny[Head], _from(HEADS, "head")]
    classes: Annotated[int, Field(ge=2, le=255)]
    input_size: Size = (473, 473)  # only PGECNet and some transformers depend on it

    def build(self) -> "nn.Module":
        return self.head.build(self.backbone, self.classes, self.input_size)

    def build_for_loading(self) -> "nn.Module":
        """Where it can, it spends no time on drawing weights that are then replaced."""
        import torch

        with torch.device("meta") if self.backbone.IS_OURS else nullcontext():
            return self.build()
