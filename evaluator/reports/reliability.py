"""The data of reliability diagrams (accuracy against confidence), for figures and the site."""

import numpy as np

from evaluator.measures.confidence import Confidence, Reliability, reliability, wrong_and_right
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from manifests.conditions import CLEAN

LEAST_BIN_PERCENT = 0.1  # of the pixels; the accuracy of a smaller bin is mostly noise
NOTE = (
    "A curve below the diagonal shows an overconfident model. The corrupted conditions are pooled "
    f"with equal weights, and bins with under {LEAST_BIN_PERCENT:g}% of the pixels are left out."
)


def curves_of(entry: Entry, comparison: Comparison) -> dict[str, dict[str, Reliability]]:
    """Return a model's reliability curves, as `curves[pixels][images]`.

    `pixels` is `All pixels` or `Foreground`, and `images` is `clean` or `corrupted`. The dictionary
    is empty if the result lacks the confidence measure.
    """
    runs = [run.optional_measure_totals.get(Confidence.name) for run in entry.runs]
    scope = comparison.scope_of(Confidence())
    totals = {
        images: _pooled([found[c] for found in runs if found for c in conditions])
        for images, conditions in {"clean": (CLEAN,), "corrupted": scope.conditions}.items()
        if all(found and c in found for found in runs for c in conditions)
    }
    pixels = {"All pixels": False}
    pixels |= {"Foreground": True} if entry.dataset.background else {}
    return {
        title: {images: _curve(total, foreground) for images, total in totals.items()}
        for title, foreground in pixels.items()
        if totals
    }


def _pooled(histograms: list[np.ndarray]) -> np.ndarray:
    """Sum histograms with equal weights, since sampled conditions may differ in image count."""
    return np.sum([counts / max(counts.sum(), 1) for counts in histograms], 0)


def _curve(total: np.ndarray, foreground: bool) -> Reliability:
    bins = reliability(*wrong_and_right(total, foreground=foreground))
    return Reliability(*(part[bins.share >= LEAST_BIN_PERCENT] for part in bins))
