"""A long-format pandas data frame of every model's score on every image in every condition."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from evaluator.metrics.counts import Counts
from evaluator.metrics.segmentation import Metric, class_iou
from evaluator.reports.sources import ResultSource, sources_of
from evaluator.results.result import Result, read_result
from manifests.conditions import CLEAN, conditions_among, group_of
from manifests.support.errors import InputError, warn

if TYPE_CHECKING:
    import pandas as pd


def data_frame(
    results: ResultSource | Iterable[ResultSource], *, metric: str = "miou"
) -> "pd.DataFrame":
    """Return a data frame with a row for each model, condition and image, to see where models fail.

    Each row's scores are computed on that image alone. Their mean is therefore not the benchmark's
    score, which pools the pixels of all images. A sampled result has rows only for the images that
    it tested.

    Args:
        results: One or more results. Each is a `Result`, a result file, a folder of result files,
            or the name of a result that ships with the package.
        metric: The metric of the `score` column, such as `miou` or `f1`. On a benchmark with no
            labels, the default becomes `stability`.

    Returns:
        A data frame with the columns `model`, `run`, `benchmark`, `condition`, `group`,
        `corruption`, `severity`, `id`, `metric`, `score`, `clean_score` and `lost`. `run` numbers
        the results that have the same name and benchmark, from 0. `lost` is the clean score minus
        the score. Each class's IoU follows, as `iou_<class>`, which is NaN where the class is in
        neither the ground truth nor the prediction.

    Raises:
        InputError: No result is given, a result cannot be read, or the metric does not suit it.

    Examples:
        >>> frame = evaluator.data_frame("results")
        >>> frame.groupby(["model", "corruption"])["lost"].mean().nlargest(5)
    """
    import pandas as pd

    runs: Counter[tuple[str, str]] = Counter()
    parts = []
    for source in sources_of(results):
        result = source if isinstance(source, Result) else read_result(source)
        for doubt in result.doubts:
            warn(f"{result.name}: {doubt}")
        key = result.name, result.benchmark
        names = {"model": result.name, "run": runs[key], "benchmark": result.benchmark}
        runs[key] += 1
        blocks = _blocks(result, Metric(metric).on(result.dataset))
        parts += [pd.DataFrame(names | columns) for columns in blocks]
    if not parts:
        raise InputError("A data frame needs at least one result.")
    return pd.concat(parts, ignore_index=True)


def _blocks(result: Result, metric: Metric) -> Iterator[dict[str, Any]]:
    """Yield a dictionary of data frame columns for each condition, and then for each attack."""
    ids = np.array(result.description.ids, object)
    has_clean = CLEAN.name in result.counts
    clean = result.counts[CLEAN.name].by_image(metric) if has_clean else np.full(len(ids), np.nan)
    for name, (group, corruption, severity) in _kinds(result).items():
        counts, rows = Counts.among(result.arrays[name]), result.rows(name)
        scores = counts.by_image(metric)
        ious = class_iou(*(part.astype(np.int64) for part in counts[1:]))
        yield {
            "condition": name,
            "group": group,
            "corruption": corruption,
            "severity": severity,
            "id": ids[rows],
            "metric": metric.name,
            "score": scores,
            "clean_score": clean[rows],
            "lost": clean[rows] - scores,
            **{f"iou_{title}": own for title, own in zip(result.classes, ious.T, strict=True)},
        }


def _kinds(result: Result) -> dict[str, tuple[str, str, float]]:
    """Return each condition's group, corruption and severity. An attack has no severity."""
    kinds: dict[str, tuple[str, str, float]] = {
        c.name: (group_of(c), c.corruption, c.severity) for c in conditions_among(result.counts)
    }
    return kinds | {own.name: ("attack", own.kind, np.nan) for own in result.attack_settings}
