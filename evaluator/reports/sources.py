"""The ways in which a user may name some results."""

from collections.abc import Iterable
from pathlib import Path

from evaluator.baselines import result_path
from evaluator.results.result import Result
from evaluator.results.storage import results_in

ResultSource = str | Path | Result


def sources_of(results: ResultSource | Iterable[ResultSource]) -> list[Path | Result]:
    """Expand folders and the names of shipped results into files, and drop any duplicates."""
    found: list[Path | Result] = []
    for result in [results] if isinstance(results, ResultSource) else results:
        if isinstance(result, Result):
            found.append(result)
        else:
            path = result_path(result)
            found += results_in(path) if path.is_dir() else [path]
    return list(
        {item.resolve() if isinstance(item, Path) else item: item for item in found}.values()
    )
