"""Corrupt images, and write benchmarks of them."""

from typing import TYPE_CHECKING

from manifests.exports import lazy_exports

if TYPE_CHECKING:
    from benchmark_builder.adoption import adopt
    from benchmark_builder.building import build
    from benchmark_builder.conversion import convert
    from benchmark_builder.engines import corrupt

__all__ = ["adopt", "build", "convert", "corrupt"]

__getattr__ = lazy_exports(
    __name__, adoption=["adopt"], building=["build"], conversion=["convert"], engines=["corrupt"]
)
