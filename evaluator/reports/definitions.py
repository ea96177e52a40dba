"""The sentences with which a report defines its terms, such as mIoU and retention."""

from evaluator.reports.comparison import Comparison

METRIC_DEFINITIONS = {
    "miou": "mIoU is the overlap between predicted and true masks, averaged over the classes.",
    "f1": "F1 is the harmonic mean of a class's precision and recall, averaged over the classes.",
    "precision": "Precision is how much of a predicted class is right, averaged over the classes.",
    "recall": "Recall is how much of a true class is found, averaged over the classes.",
    "pixel_accuracy": "Pixel accuracy is the percentage of pixels that get the right class.",
    "mean_accuracy": "Mean accuracy is how much of a class is found, averaged over the classes.",
    "foreground_accuracy": "Foreground accuracy is how much of the subject gets the right class.",
    "stability": (
        "Stability is the overlap of a model's masks of corrupted photographs with its own masks "
        "of the clean ones. A stable model may still be wrong."
    ),
    "foreground_stability": (
        "Foreground stability is the overlap of the people that a model finds in corrupted "
        "photographs with those that it finds in the clean ones. A stable model may still be wrong."
    ),
}
FOREGROUND_DEFINITION = "Foreground share is the percentage of clean pixels not called background."
RETENTION_DEFINITION = "Retention is the corrupted score as a percentage of the clean one."
MCE_DEFINITION = (
    "mCE, the mean corruption error, is a model's error as a percentage of the baseline's, and "
    "lower is better."
)
RELATIVE_MCE_DEFINITION = (
    "Rel. mCE counts only the error that corruption adds. It is the mean of a ratio for each "
    "corruption, so a corruption that barely hurts the baseline can dominate it."
)
SEVERITY_DEFINITION = "Severities run from 1, the mildest, to 5."
INTERVAL_DEFINITION = "A 95% interval shows how far a score could move on other images like these."


def metric_definitions(comparison: Comparison) -> list[str]:
    """Return sentences that define the report's metric and, if shown, its 80-condition mean."""
    metric, scope = comparison.metric, comparison.ranking.scope
    heading = comparison.mean_heading(scope)
    mean = f"{heading} is its mean over 80 conditions: 16 corruptions at 5 severities."
    return [METRIC_DEFINITIONS[metric.name], *[mean] * (scope.is_full and comparison.has(scope))]
