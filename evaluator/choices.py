"""The fixed choices of the evaluator's options. This module is light enough for `--help`."""

METRICS = {
    "miou": "mIoU",
    "f1": "F1",
    "precision": "Precision",
    "recall": "Recall",
    "pixel_accuracy": "Pixel accuracy",
    "mean_accuracy": "Mean accuracy",
    "foreground_accuracy": "Foreground accuracy",
}
# Where there are no labels, and the truth is the model's own clean mask.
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
