"""Resolving the results that a user names: objects, files, folders or shipped results."""

from collections.abc import Iterable
from pathlib import Path

from evaluator.baselines import result_path
from evaluator.results.result import Result
from evaluator.results.storage import results_in

ResultSource = str | Path | Result


def sources_of(results: ResultSource | Iterable[ResultSource]) -> list[Path | Result]:
    """Return the results as a flat list of files and `Result` objects, without duplicates.

    Folders and the names of shipped results are expanded into files.
    """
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
