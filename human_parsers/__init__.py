"""Parser networks in plain torch, their checkpoints, and their preprocessing."""

from typing import TYPE_CHECKING

from manifests.exports import lazy_exports

if TYPE_CHECKING:
    from human_parsers.loading import load
    from human_parsers.parser import Parser

__all__ = ["Parser", "load"]

__getattr__ = lazy_exports(__name__, loading=["load"], parser=["Parser"])
