"""The allowed values of the evaluator's options.

This module imports nothing, so that `--help` can use it and still start quickly.
"""

METRICS = {
    "miou": "mIoU",
    "f1": "F1",
    "precision": "Precision",
    "recall": "Recall",
    "pixel_accuracy": "Pixel accuracy",
    "mean_accuracy": "Mean accuracy",
    "foreground_accuracy": "Foreground accuracy",
}
# Metrics for unlabelled photographs, where the model's own clean mask is the ground truth.
STABILITIES = {"stability": "Stability", "foreground_stability": "Foreground stability"}
ABSENT_CLASS_RULES = ("exclude", "zero", "skip")
ATTACK_KINDS = ("pgd", "segpgd", "cospgd")
RESIZE_RULES = ("stretch", "letterbox", "letterbox-ce2p")
TABLES = (
    "summary",
    "corruptions",
    "severities",
    "classes",
    "metrics",
    "confidence",
    "boundaries",
    "sizes",
    "attacks",
    "extras",
    "benchmarks",
)
FORMAT_BY_SUFFIX = {
    ".txt": "text",
    ".json": "json",
    ".csv": "csv",
    ".md": "markdown",
    ".tex": "latex",
    ".html": "html",
}
MOST_DECIMALS = 4
