"""Metrics in per cent, as pure functions of counts whose last axis is the class."""

import numpy as np

from evaluator.choices import METRICS
from manifests.support.errors import unknown_choice


def percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where the whole is 0."""
    return 100.0 * part / np.where(whole == 0, np.nan, whole)


def class_iou(true: np.ndarray, predicted: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """NaN for a class that is in neither truth nor prediction."""
    return percent(correct, true + predicted - correct)


def _class_mean(scores: np.ndarray, *, skip: bool) -> np.ndarray:
    """A class with no score is skipped, or else counts 0."""
    counted = (~np.isnan(scores)).sum(-1) if skip else np.asarray(scores.shape[-1])
    return np.nansum(scores, axis=-1) / np.where(counted == 0, np.nan, counted)


def compute(
    metric: str,
    true: np.ndarray,
    predicted: np.ndarray,
    correct: np.ndarray,
    absent_classes: str = "zero",
) -> np.ndarray:
    """`absent_classes` concerns mIoU and mean accuracy; the other class means skip their 0/0."""
    skip = absent_classes == "skip"
    match metric:
        case "miou":
            return _class_mean(class_iou(true, predicted, correct), skip=skip)
        case "f1":
            return _class_mean(percent(2 * correct, true + predicted), skip=True)
        case "precision":
            return _class_mean(percent(correct, predicted), skip=True)
        case "recall":
            return _class_mean(percent(correct, true), skip=True)
        case "mean_accuracy":
            return _class_mean(percent(correct, true), skip=skip)
        case "pixel_accuracy":
            return percent(correct.sum(-1), true.sum(-1))
        case "foreground_accuracy":
            return percent(correct[..., 1:].sum(-1), true[..., 1:].sum(-1))
    raise unknown_choice("metric", metric, METRICS)


def left_right_confusion(confusion: np.ndarray, pairs: list[tuple[int, int]]) -> float:
    """Of paired classes' pixels that got the right kind of part, the share on the wrong side."""
    wrong = sum(confusion[a, b] + confusion[b, a] for a, b in pairs)
    right = sum(confusion[a, a] + confusion[b, b] for a, b in pairs)
    return float(percent(np.asarray(wrong), np.asarray(wrong + right)))
