"""The public `Result` class, which turns stored pixel counts into scores, and its readers."""

import html
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evaluator.baselines import result_file
from evaluator.metrics.counts import Counts
from evaluator.metrics.jackknife import Estimate
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import Metric, metrics_of, number, percent
from evaluator.results import storage
from evaluator.results.data import ResultData
from evaluator.results.doubts import find_doubts
from evaluator.results.replacing import Coverage, check_replaceable, check_same_counts
from evaluator.results.totals import (
    optional_measure_scores,
    optional_measure_totals,
    replicates_of,
    scores_of,
    totals_of,
)
from manifests.conditions import (
    CLEAN,
    CONDITIONS,
    CORRUPTED,
    CORRUPTIONS,
    SEVERITIES,
    conditions_among,
    group_of,
)
from manifests.support.errors import check_choice
from manifests.support.locks import exclusive

if TYPE_CHECKING:
    import pandas as pd


class Result(ResultData):
    """One model's pixel counts on one benchmark, with methods that compute scores from them.

    `score`, `run` and `read_result` return a `Result`. Scores are in per cent. A notebook displays
    it as a table. If the run used a sample of the corrupted images, `scores`, `metrics` and
    `class_iou` return estimates, and `miou_c` and `f1_c` are None.

    On photographs with no labels, the model's own clean mask serves as the ground truth. The
    metrics are then `stability`, which is the default, and `foreground_stability`.

    Examples:
        >>> result = evaluator.read_result("results/schp.h5")
        >>> result.miou_c, result.metrics().loc["fog_3", "miou"]
    """

    def __repr__(self) -> str:
        sampled = f", sampled at K = {self.sample}" if self.sample else ""
        return f"<Result {self.name!r} on {self.benchmark}: {len(self.counts)} conditions{sampled}>"

    def _repr_html_(self) -> str:
        title = self._metric("miou").title + (", estimated" if self.sample else "")
        table = _frame(self.scores().cells, CORRUPTIONS, title, SEVERITIES)
        table["mean"] = table.mean(axis=1, skipna=False)
        lines = "".join(f"<p>{html.escape(text)}</p>" for text in [self.headline, *self.doubts])
        return lines + table.dropna(how="all").to_html(float_format="{:.2f}".format, na_rep="–")

    @property
    def doubts(self) -> list[str]:
        """The messages of any failed sanity checks and stored warnings. It is usually empty."""
        return [doubt.text for doubt in find_doubts(self)]

    @property
    def miou_c(self) -> float | None:
        """The mean mIoU of the 80 conditions, or None unless each was scored on every image."""
        return self._exact_mean("miou")

    @property
    def f1_c(self) -> float | None:
        """The mean F1 of the 80 conditions, or None unless each was scored on every image."""
        return self._exact_mean("f1")

    @property
    def stability_c(self) -> float | None:
        """The mean stability of the 80 conditions, for photographs with no labels.

        It is None if the benchmark has labels, or unless each condition was scored on every image.
        """
        return self._exact_mean("stability")

    @property
    def foreground_share(self) -> float | None:
        """The percentage of clean pixels that the model predicts as any class except background.

        It is given only for photographs with no labels, and is None otherwise.
        """
        if not self._metric("miou").is_stability:
            return None
        true = self.counts[CLEAN.name].totals[0]
        return float(percent(true[1:].sum(), true.sum()))

    @property
    def headline(self) -> str:
        """A one-line summary, such as `SCHP: clean mIoU 59.36, mIoU_c 45.20, F1_c 58.01`."""
        if self.foreground_share is None:
            mean = "mIoU_c"
            clean = number(self.scores().clean)
            values = {"clean mIoU": clean, mean: self.miou_c, "F1_c": self.f1_c}
        else:
            mean = "stability_c"
            values = {mean: self.stability_c}
        parts = [f"{title} {value:.2f}" for title, value in values.items() if value is not None]
        if values[mean] is None and (estimate := self.estimate()):
            interval = "" if np.isnan(estimate.low) else " [{1:.2f}, {2:.2f}]".format(*estimate)
            mean = f"mean {mean.removesuffix('_c')}" if self.is_limited else mean
            parts.append(f"{mean} ≈ {estimate.value:.2f}{interval}")
        held = [c for c in conditions_among(self.counts) if c.corruption in CORRUPTIONS]
        if 0 < len(held) < len(CORRUPTED):
            score = f"{'≈ ' * bool(self.sample)}{self.scores().mean(held):.2f}"
            count = f"{len(held)} corrupted condition{'s' * (len(held) > 1)}"
            parts.append(f"mean {mean.removesuffix('_c')} {score} in {count}")
        if self.foreground_share is not None:
            parts.append(f"foreground {self.foreground_share:.1f}%")
        scored = {name.rpartition("_")[0] for name in self.counts}
        if seen := [n for n in self.provenance.declared.trained_on_corruptions if n in scored]:
            parts.append(f"trained on {' and '.join(seen)}")
        if self.sample:
            parts.append(f"corruptions sampled at K = {self.sample}")
        if self.missing:
            parts.append(f"{len(CONDITIONS) - len(self.missing)} of {len(CONDITIONS)} conditions")
        if self.is_limited:
            parts.append(f"partial: {self.images:,} of {len(self.description.ids):,} images")
        return f"{self.name}: {', '.join(parts)}"

    def scores(self, metric: str = "miou", *, absent_classes: str = "exclude") -> Scores:
        """Return one metric's score in every condition, and its means over conditions.

        Args:
            metric: The metric's name, such as `miou` or `f1`.
            absent_classes: How to treat a class that is in no label: `exclude`, `zero` or `skip`.
                See `metrics`.

        Returns:
            An object that is indexed by the name of a condition or an attack. It also has the
            attributes `clean`, `corrupted` (the mean of the 80 conditions), `by_corruption` and
            `retention`. A mean is NaN if one of its conditions is missing. Call `over(conditions)`
            on the object to take the means over a subset.

        Raises:
            InputError: If the metric or the rule is unknown, or the dataset lacks the metric.

        Examples:
            >>> result.scores("f1").retention, result.scores()["fog_3"]
        """
        return scores_of(self, self._metric(metric, absent_classes))

    def estimate(self, metric: str = "miou", *, absent_classes: str = "exclude") -> Estimate | None:
        """Return the mean score of the 80 conditions, with its 95% confidence interval.

        This works for a sampled run as well as a full one. The interval is for the population that
        the images were drawn from, and includes the error that sampling adds.

        Args:
            metric: The metric's name, such as `miou` or `f1`.
            absent_classes: How to treat a class that is in no label: `exclude`, `zero` or `skip`.
                See `metrics`.

        Returns:
            An `Estimate` with `value`, `low` and `high`, or None if a condition is missing. `low`
            and `high` are NaN if there are fewer than 20 images. For a metric that averages over
            classes, they are also NaN if a class occurs in only 1 to 9 images.

        Raises:
            InputError: If the metric or the rule is unknown, or the dataset lacks the metric.

        Examples:
            >>> value, low, high = evaluator.read_result("resnet18-ccp-heteraug").estimate()
        """
        value = number(self.scores(metric, absent_classes=absent_classes).corrupted)
        if value is None:
            return None
        replicates = replicates_of(self, self._metric(metric, absent_classes))
        estimate = Estimate(value, is_sampled=self.sample is not None)
        return estimate.with_interval(replicates.corrupted, 0, 100)

    def metrics(self, *, absent_classes: str = "exclude") -> "pd.DataFrame":
        """Return a table of every metric in every condition, including any optional measures.

        Args:
            absent_classes: How to treat a class that is in no label. `exclude` leaves it out of the
                means, `zero` counts it as 0 in mIoU and mean accuracy, and `skip` leaves it out
                only if it is never predicted.

        Returns:
            A data frame with a row for each condition. Its columns are `group`, `corruption`,
            `severity` and one for each metric. An extra corruption's group is `extra`. For a
            sampled result, the column `estimated` marks the rows whose scores are estimates.

        Examples:
            >>> result.metrics().groupby("severity")["miou"].mean()
        """
        conditions = conditions_among(self.counts)
        columns: dict[str, Any] = {
            "group": [group_of(c) for c in conditions],
            "corruption": [c.corruption for c in conditions],
            "severity": [c.severity for c in conditions],
        }
        if self.samples:
            columns["estimated"] = [c.name in self.samples for c in conditions]
        totals = self._stacked_totals()
        for name in metrics_of(self.dataset):
            columns[name] = self._metric(name, absent_classes)(*totals)
        for key, scores in optional_measure_scores(self, optional_measure_totals(self)).items():
            columns[key] = scores.of(conditions)
        return _frame(columns, [c.name for c in conditions], "condition")

    def class_iou(self, *, absent_classes: str = "exclude") -> "pd.DataFrame":
        """Return a table of each class's IoU in every condition.

        Args:
            absent_classes: How to treat a class that is in no label: `exclude`, `zero` or `skip`.
                See `metrics`. A class that is left out has an IoU of NaN.

        Returns:
            A data frame with a row for each condition and a column for each class.

        Examples:
            >>> result.class_iou().loc["fog_3", "Hair"]
        """
        rows = self._metric("miou", absent_classes).class_iou(*self._stacked_totals())
        return _frame(rows, list(self.counts), "condition", self.classes)

    def confusion(self, condition: str = "clean") -> "pd.DataFrame":
        """Return one condition's confusion matrix, summed over the images that were scored in it.

        Args:
            condition: The condition's name, such as `clean` or `snow_5`.

        Returns:
            A data frame of pixel counts, with true classes as rows and predicted classes as
            columns.

        Raises:
            InputError: If the result has no such condition.

        Examples:
            >>> result.confusion("snow_5").loc["Left-arm", "Right-arm"]
        """
        return _frame(self._counts_of(condition).confusion, self.classes, "truth", self.classes)

    def per_image(self, condition: str = "clean") -> "pd.DataFrame":
        """Return a table of each image's own metrics in one condition, for finding failures.

        An image is scored over the classes in its ground truth or prediction. The mean of these
        scores is not the benchmark's score, which pools the pixels of all images.

        Args:
            condition: The condition's name, such as `clean` or `snow_5`.

        Returns:
            A data frame with a row for each image that was scored in the condition, indexed by
            image id. It has a column for each metric, such as `image_miou`.

        Raises:
            InputError: If the result has no such condition.

        Examples:
            >>> result.per_image("snow_5").nsmallest(10, "image_miou")
        """
        counts = self._counts_of(condition)
        names = metrics_of(self.dataset)
        columns = {f"image_{name}": counts.by_image(self._metric(name)) for name in names}
        return _frame(columns, [self.description.ids[row] for row in self.rows(condition)], "id")

    def save(self, path: str | Path, *, overwrite: bool = False) -> Path:
        """Write the result to an HDF5 file.

        By default, an existing result is replaced only if it is of the same model and benchmark,
        and this result has everything that it has.

        Args:
            path: The file to write. Its name should end in `.h5`.
            overwrite: Replace the result in the file even if something would be lost.

        Returns:
            The path of the file.

        Raises:
            InputError: If the file exists and is not a result, or if it has a result that may not
                be replaced.

        Examples:
            >>> evaluator.run("LIP-C", "schp.pth", corruptions="fog").save("fog.h5")
        """
        out = Path(path)
        storage.check_destination(out)
        with exclusive(out):
            if earlier := storage.read_destination(out, overwrite=overwrite):
                check_replaceable(out, earlier, Coverage.of(self))
                check_same_counts(out, earlier, self)
            storage.write(self, out)
        return out

    def _metric(self, name: str, absent_classes: str = "exclude") -> Metric:
        return Metric(name, absent_classes).on(self.dataset)

    def _exact_mean(self, metric: str) -> float | None:
        if metric not in metrics_of(self.dataset):
            return None
        return number(self.scores(metric).without(self.inexact).corrupted)

    def _stacked_totals(self) -> np.ndarray:
        """Return the true, predicted and correct pixels, with shape (3, condition, class)."""
        totals = totals_of(self)
        return np.stack([totals[c.name] for c in conditions_among(self.counts)], 1)

    def _counts_of(self, condition: str) -> Counts:
        check_choice("condition", str(condition), self.counts)
        return self.counts[str(condition)]


def read_result(path: str | Path) -> Result:
    """Read a result file. Neither its benchmark nor its model is needed.

    Args:
        path: A file that `score`, `run` or `Result.save` wrote, in this or an earlier release. It
            may also be the name of a shipped result, such as `dinov2-small-pascal`.

    Returns:
        The result.

    Raises:
        InputError: If the file is missing, damaged, not a result, or in a newer format.

    Examples:
        >>> evaluator.read_result("results/schp.h5").miou_c
    """
    return storage.read(result_file(path), Result)


def read_results(folder: str | Path) -> list[Result]:
    """Read every result file under a folder.

    Args:
        folder: The folder to search, at any depth, for `.h5` files. Hidden files and folders are
            skipped.

    Returns:
        The results, in the order of their paths.

    Raises:
        InputError: If the folder has no `.h5` file, or one of them cannot be read as a result.

    Examples:
        >>> {result.name: result.miou_c for result in evaluator.read_results("results")}
    """
    return [read_result(path) for path in storage.results_in(Path(folder))]


def _frame(values: Any, rows: Any, row_name: str, columns: Any = None) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(values, pd.Index(rows, name=row_name), columns)
