"""The last step of `score` and `run`."""

from pathlib import Path

from evaluator import diagnosis
from evaluator.results import Result, write_result
from manifests.conditions import CONDITIONS_BY_NAME
from manifests.support.errors import first_few, warn


def finish(result: Result, out: str | Path | None) -> Result:
    """Store a new result, and warn of whatever looks wrong in it."""
    if out is not None:
        write_result(result, Path(out))
    for message in (*diagnosis.suspicions(result), *diagnosis.absent_class_warning(result, "zero")):
        warn(message)
    if missing := [name for name in CONDITIONS_BY_NAME if name not in result.counts]:
        warn(f"The result is partial, and is never ranked: it lacks {first_few(missing)}.")
    return result
