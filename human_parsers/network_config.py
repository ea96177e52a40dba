"""The numbers that size a network."""

from typing import Annotated, Literal

from pydantic import Field

from manifests.support.records import Record

Depth = Literal[18, 50, 101]
Stem = Literal["7x7", "deep-32", "deep-64"]
Stride = Literal[8, 16, 32]
Width = Annotated[float, Field(ge=1 / 16, le=4)]


Backbone = Annotated[str, Field(pattern=r"^(resnet|timm:[\w.]+)$")]


class NetworkConfig(Record):
    classes: Annotated[int, Field(ge=2, le=255)]
    backbone: Backbone = "resnet"
    depth: Depth = 101
    stem: Stem | None = None  # None is the architecture's own
    output_stride: Stride | None = None  # likewise
    head_width: Width = 1.0  # scales the channels of everything after the backbone
    input_size: tuple[int, int] = (473, 473)  # only PGECNet depends on it

    def channels(self, published: int) -> int:
        return round(published * self.head_width)
