"""The public face of a result."""

import html
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evaluator.choices import METRICS
from evaluator.metrics.counts import Counts
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import number
from evaluator.results.doubts import find_doubts
from evaluator.results.provenance import Attack, Provenance
from evaluator.results.record import ResultRecord
from evaluator.results.storage import (
    check_destination,
    check_not_narrower,
    read_record,
    results_in,
    write_record,
)
from manifests.conditions import CONDITIONS, CORRUPTIONS, GROUP_OF, SEVERITIES, conditions_among
from manifests.manifest import Description
from manifests.support.errors import check_choice
from manifests.support.locks import exclusive

if TYPE_CHECKING:
    import pandas as pd

FORMER_FIELDS = ("description", "digests", "provenance", "counts", "attacks")  # of release 0.1.0


class Result:
    """One model's pixel counts on one benchmark. `score`, `run` and `read_result` make it.

    Scores are in per cent. In a notebook it shows as a table.

    Example:
        >>> result = evaluator.read_result("results/schp.h5")
        >>> result.miou_c, result.metrics().loc["fog_3", "miou"]
    """

    def __init__(
        self,
        description: Description,
        digests: dict[str, str],
        provenance: Provenance,
        counts: dict[str, Counts],
        attacks: dict[Attack, Counts] | None = None,
    ) -> None:
        self._record = ResultRecord(description, digests, provenance, counts, attacks or {})

    def __getattr__(self, name: str) -> Any:
        if name in FORMER_FIELDS:
            return getattr(self._record, name)
        if name == "scores":
            return self._scores
        raise AttributeError(f"'Result' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<Result {self.name!r} on {self.benchmark}: {len(self._record.counts)} conditions>"

    def _repr_html_(self) -> str:
        table = _frame(self._scores().cells, CORRUPTIONS, "mIoU", SEVERITIES)
        table["mean"] = table.mean(axis=1, skipna=False)
        lines = "".join(f"<p>{html.escape(text)}</p>" for text in [self.headline, *self.doubts])
        return lines + table.dropna(how="all").to_html(float_format="{:.2f}".format, na_rep="–")

    @property
    def name(self) -> str:
        """The model's name in tables."""
        return self._record.provenance.name

    @property
    def benchmark(self) -> str:
        """The benchmark's id."""
        return self._record.description.id

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, by id."""
        return self._record.description.dataset.classes

    @property
    def complete(self) -> bool:
        """Whether it has every image, clean and in all 80 conditions."""
        return self._record.complete

    @property
    def doubts(self) -> list[str]:
        """What looks wrong in its counts. It is empty for an ordinary result."""
        return [doubt.text for doubt in find_doubts(self._record)]

    @property
    def miou_c(self) -> float | None:
        """The mean mIoU of the 80 conditions, or None if one is missing."""
        return number(self._scores("miou").corrupted)

    @property
    def f1_c(self) -> float | None:
        """The mean F1 of the 80 conditions, or None if one is missing."""
        return number(self._scores("f1").corrupted)

    @property
    def headline(self) -> str:
        """Such as `SCHP: clean mIoU 59.36, mIoU_c 45.20, F1_c 58.01`."""
        record, clean = self._record, number(self._scores().clean)
        values = {"clean mIoU": clean, "mIoU_c": self.miou_c, "F1_c": self.f1_c}
        parts = [f"{title} {value:.2f}" for title, value in values.items() if value is not None]
        if record.missing:
            parts.append(f"{len(CONDITIONS) - len(record.missing)} of {len(CONDITIONS)} conditions")
        if record.is_limited:
            parts.append(f"partial: {record.images:,} of {len(record.description.ids):,} images")
        return f"{self.name}: {', '.join(parts)}"

    def metrics(self, *, absent_classes: str = "zero") -> "pd.DataFrame":
        """Every metric in every condition.

        Args:
            absent_classes: Whether a class in neither truth nor prediction counts `zero` in mIoU,
                or is left out (`skip`).

        Returns:
            A row for each condition, with its group, corruption and severity. An extra
            corruption's group is `extra`.

        Example:
            >>> result.metrics().groupby("severity")["miou"].mean()
        """
        counts, conditions = self._record.counts, conditions_among(self._record.counts)
        columns: dict[str, Any] = {
            "group": [
                GROUP_OF.get(c.corruption, "extra") if c.severity else c.name for c in conditions
            ],
            "corruption": [c.corruption for c in conditions],
            "severity": [c.severity for c in conditions],
        }
        for name in METRICS:
            metric = self._record.metric(name, absent_classes)
            columns[name] = [float(metric(*counts[c.name].totals)) for c in conditions]
        return _frame(columns, [c.name for c in conditions], "condition")

    def class_iou(self, *, absent_classes: str = "zero") -> "pd.DataFrame":
        """Each class's IoU in every condition.

        Args:
            absent_classes: Whether a class in neither truth nor prediction is 0 (`zero`) or NaN
                (`skip`).

        Returns:
            Conditions by classes.

        Example:
            >>> result.class_iou().loc["fog_3", "Hair"]
        """
        counts, metric = self._record.counts, self._record.metric("miou", absent_classes)
        rows = np.array([metric.class_iou(*found.totals) for found in counts.values()])
        return _frame(rows, list(counts), "condition", self.classes)

    def confusion(self, condition: str = "clean") -> "pd.DataFrame":
        """One condition's confusion matrix, pooled over the images.

        Args:
            condition: Its name.

        Returns:
            Pixels by true class (rows) and predicted class (columns).

        Example:
            >>> result.confusion("snow_5").loc["Left-arm", "Right-arm"]
        """
        return _frame(self._counts_of(condition).confusion, self.classes, "truth", self.classes)

    def per_image(self, condition: str = "clean") -> "pd.DataFrame":
        """Each image's own metrics, over the classes in its truth or prediction.

        They serve to find failures. Their mean is not the benchmark's score, which pools pixels.

        Args:
            condition: Its name.

        Returns:
            A row for each image.

        Example:
            >>> result.per_image("snow_5").nsmallest(10, "image_miou")
        """
        record, counts = self._record, self._counts_of(condition)
        columns = {f"image_{name}": counts.by_image(record.metric(name)) for name in METRICS}
        return _frame(columns, record.description.ids[: record.images], "id")

    def save(self, path: str | Path) -> Path:
        """Write the result file. It never replaces another kind of file, or a wider result.

        Args:
            path: The file, by custom ending in `.h5`.

        Returns:
            That path.

        Example:
            >>> evaluator.run("LIP-C", network, preprocessing="in.toml").save("results/mine.h5")
        """
        out, record = Path(path), self._record
        check_destination(out)
        with exclusive(out):
            check_not_narrower(out, record.counts, record.images if record.is_limited else None)
            write_record(record, out)
        return out

    def _scores(self, metric: str = "miou", *, absent_classes: str = "zero") -> Scores:
        return self._record.scores(self._record.metric(metric, absent_classes))

    def _counts_of(self, condition: str) -> Counts:
        check_choice("condition", str(condition), self._record.counts)
        return self._record.counts[str(condition)]


def result_of(record: ResultRecord) -> Result:
    result = Result.__new__(Result)
    result._record = record
    return result


def record_of(result: Result) -> ResultRecord:
    return result._record


def read_result(path: str | Path) -> Result:
    """Read a result file. It needs neither its benchmark nor its model.

    Args:
        path: A file that `score`, `run` or `Result.save` wrote, in this or an earlier release.

    Returns:
        The result.

    Example:
        >>> evaluator.read_result("results/schp.h5").miou_c
    """
    return result_of(read_record(path))


def read_results(folder: str | Path) -> list[Result]:
    """Read every result under a folder.

    Args:
        folder: It is searched at any depth for `.h5` files that are not hidden.

    Returns:
        The results, in the order of their paths.

    Example:
        >>> {result.name: result.miou_c for result in evaluator.read_results("results")}
    """
    return [read_result(path) for path in results_in(Path(folder))]


def _frame(values: Any, rows: Any, row_name: str, columns: Any = None) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(values, pd.Index(rows, name=row_name), columns)
