"""What a reliability diagram shows: accuracy against confidence, for the figure and the site."""

import numpy as np

from evaluator.measures.confidence import Confidence, Reliability, reliability, wrong_and_right
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from manifests.conditions import CLEAN

LEAST_SHARE = 0.1  # per cent of the pixels; an emptier bin's accuracy is mostly noise
NOTE = (
    "Below the diagonal, a model is surer than it is right. The corrupted conditions are pooled "
    f"with equal weights, and bins with under {LEAST_SHARE:g}% of the pixels are left out."
)


def curves_of(entry: Entry, comparison: Comparison) -> dict[str, dict[str, Reliability]]:
    """By the pixels, all or the foreground, and by the images, clean or corrupted."""
    runs = [run.measured_totals.get(Confidence.name) for run in entry.runs]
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
    """A sample may have more images of one condition than of another."""
    return np.sum([counts / max(counts.sum(), 1) for counts in histograms], 0)


def _curve(total: np.ndarray, foreground: bool) -> Reliability:
    bins = reliability(*wrong_and_right(total, foreground=foreground))
    return Reliability(*(part[bins.share >= LEAST_SHARE] for part in bins))
