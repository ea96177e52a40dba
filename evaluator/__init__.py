"""Turn predictions or a model into pixel counts, and those into tables."""

from typing import TYPE_CHECKING

from manifests.exports import lazy_exports

if TYPE_CHECKING:
    from evaluator.results import Result, read_result
    from evaluator.running import run
    from evaluator.scoring import score

__all__ = ["Result", "read_result", "run", "score"]

__getattr__ = lazy_exports(
    __name__, results=["Result", "read_result"], running=["run"], scoring=["score"]
)
