"""Segmentation metrics in per cent, as pure functions of pixel counts of shape (…, class)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evaluator.choices import ABSENT_CLASS_RULES, METRICS, STABILITIES
from manifests.sources.datasets import Dataset
from manifests.support.errors import InputError, check_choice

# A class gets full weight in stability once it has both this fraction and this number of pixels.
FULL_WEIGHT_FRACTION = 0.0005  # glasses and belts cover a little more in full-length photographs
FULL_WEIGHT_PIXELS = 100


def percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Return `part` as a percentage of `whole`, with NaN where `whole` is 0."""
    return 100.0 * part / np.where(whole == 0, np.nan, whole)


def class_iou(true: np.ndarray, predicted: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """Return each class's IoU in per cent, or NaN if it is neither labelled nor predicted."""
    return percent(correct, true + predicted - correct)


def _class_mean(scores: np.ndarray, *, skip: bool) -> np.ndarray:
    """Average scores over the classes. A NaN is left out if `skip`, and otherwise counts as 0."""
    counted = (~np.isnan(scores)).sum(-1) if skip else np.asarray(scores.shape[-1])
    return np.nansum(scores, axis=-1) / np.where(counted == 0, np.nan, counted)


def stability_weights(true: np.ndarray) -> np.ndarray:
    """Return each class's weight in stability, from 0 to 1, given its pixels in the clean masks.

    Classes have equal weights, as in mIoU, except that the weight of a tiny class falls with the
    square of its size. Otherwise a few stray pixels would cost as much as losing the torso.
    """
    enough = np.maximum(FULL_WEIGHT_FRACTION * true.sum(-1, keepdims=True), FULL_WEIGHT_PIXELS)
    return np.minimum(true / enough, 1) ** 2


def metrics_of(dataset: Dataset) -> dict[str, str]:
    """Return the metrics that are available for results on a dataset, as titles by metric name."""
    return METRICS if dataset.has_labels else STABILITIES


@dataclass(frozen=True)
class Metric:
    """A metric with its options. Call it on each class's true, predicted and correct pixel counts.

    `absent_classes` is the rule for a class that is in no label. `exclude` leaves the class out of
    every mean. `skip` leaves it out only if it is never predicted either. `zero` counts it as 0 in
    mIoU and mean accuracy. F1, precision and recall always leave out a class whose score is 0/0.
    """

    name: str = "miou"
    absent_classes: str = "exclude"
    has_background: bool = True

    def __post_init__(self) -> None:
        check_choice("metric", self.name, METRICS | STABILITIES)
        check_choice("rule for absent classes", self.absent_classes, ABSENT_CLASS_RULES)

    @property
    def title(self) -> str:
        """The metric's name as it is shown in tables, such as `mIoU` or `Pixel accuracy`."""
        return (METRICS | STABILITIES)[self.name]

    @property
    def in_a_sentence(self) -> str:
        """The metric's title in lower case, unless it is an abbreviation such as mIoU."""
        return self.title if self.name in ("miou", "f1") else self.title.lower()

    @property
    def is_stability(self) -> bool:
        """Whether the model's own clean mask is the ground truth, so every clean score is 100."""
        return self.name in STABILITIES

    @property
    def class_title(self) -> str:
        """The title of a single class's score in tables: `Stability` or `IoU`."""
        return "Stability" if self.is_stability else "IoU"

    @property
    def skips_absent(self) -> bool:
        """Whether a class that is neither labelled nor predicted is left out, not counted as 0."""
        return self.absent_classes != "zero"

    def named(self, name: str) -> "Metric":
        """Return the metric called `name`, with the same options as this one."""
        return replace(self, name=name)

    def on(self, dataset: Dataset) -> "Metric":
        """Return this metric adapted to a dataset, or raise `InputError` if it does not apply.

        On a dataset with no labels, stability replaces the default metric, mIoU.
        """
        if dataset.has_labels and self.name in METRICS:
            return replace(self, has_background=dataset.background)
        if not dataset.has_labels and self.name in (Metric.name, *STABILITIES):
            return Metric("stability" if self.name == Metric.name else self.name, "skip")
        has = "has labels" if dataset.has_labels else "has no labels"
        raise InputError(
            f"{dataset.benchmark_title} {has}, so its results have no {self.name}. Choose from: "
            f"{', '.join(metrics_of(dataset))}."
        )

    def class_iou(self, true: np.ndarray, predicted: np.ndarray, correct: np.ndarray) -> np.ndarray:
        """Return each class's IoU in per cent, applying this metric's rule for absent classes.

        A class that the rule leaves out of the mean is NaN. Under the rule `zero`, it is 0 instead.
        """
        ious = class_iou(true, predicted, correct)
        if self.is_stability or self.absent_classes == "exclude":
            return np.where(true > 0, ious, np.nan)
        return ious if self.skips_absent else np.nan_to_num(ious)

    def __call__(self, true: np.ndarray, predicted: np.ndarray, correct: np.ndarray) -> np.ndarray:
        """Compute the metric from each class's true, predicted and correct pixel counts."""

        def of_labelled(scores: np.ndarray) -> np.ndarray:
            return (
                np.where(true > 0, scores, np.nan) if self.absent_classes == "exclude" else scores
            )

        match self.name:
            case "miou":
                return _class_mean(self.class_iou(true, predicted, correct), skip=True)
            case "f1":
                return _class_mean(of_labelled(percent(2 * correct, true + predicted)), skip=True)
            case "precision":
                return _class_mean(of_labelled(percent(correct, predicted)), skip=True)
            case "recall":
                return _class_mean(percent(correct, true), skip=True)
            case "mean_accuracy":
                return _class_mean(percent(correct, true), skip=self.skips_absent)
            case "pixel_accuracy":
                return percent(correct.sum(-1), true.sum(-1))
            case "foreground_accuracy":
                foreground = percent(correct[..., 1:].sum(-1), true[..., 1:].sum(-1))
                return foreground if self.has_background else foreground * np.nan
            case "stability":
                weights = stability_weights(true)
                ious = self.class_iou(true, predicted, correct)
                return percent(np.nansum(weights * ious, -1), 100 * weights.sum(-1))
            case "foreground_stability":  # the IoU of all foreground classes merged into one
                lost = predicted[..., 0] - correct[..., 0]
                kept = np.maximum(true[..., 1:].sum(-1) - lost, 0)
                return percent(kept, true.sum(-1) - correct[..., 0])
        raise NotImplementedError(f"{self.name} is listed in METRICS, but has no formula here")


def number(value: Any) -> float | None:
    """Convert a numeric scalar to a Python float, or to None if it is NaN."""
    return None if np.isnan(value) else float(value)


def left_right_counts(confusion: np.ndarray, pairs: list[tuple[int, int]]) -> np.ndarray:
    """Count left/right mix-ups, and return [pixels on the wrong side, pixels on either side].

    `pairs` lists the (left, right) class ids. Only pixels that were predicted as the right kind of
    part are counted, such as a left arm that was predicted as either arm.
    """
    wrong = sum(confusion[a, b] + confusion[b, a] for a, b in pairs)
    return np.array([wrong, wrong + sum(confusion[a, a] + confusion[b, b] for a, b in pairs)])


def left_right_confusion(confusion: np.ndarray, pairs: list[tuple[int, int]]) -> float:
    """Return the percentage of pixels of left/right parts that were predicted on the wrong side.

    Only pixels that were predicted as the right kind of part, such as either arm, are counted.
    """
    return float(percent(*left_right_counts(confusion, pairs)))
