"""Print an `Estimate`. Tables, the answer and the site all use these, and so look alike."""

import math

from evaluator.metrics.jackknife import Estimate

MISSING = "–"
ESTIMATED = "≈"
DECIMALS = 2


def value_text(estimate: Estimate, *, signed: bool = False, decimals: int = DECIMALS) -> str:
    """Return a text such as `45.20`, for a place that says elsewhere which scores are sampled."""
    return MISSING if math.isnan(estimate.value) else _rounded(estimate.value, signed, decimals)


def marked_text(estimate: Estimate, *, signed: bool = False) -> str:
    """Return a score that stands alone: `45.20`, or `≈45.20` if it rests on a sample."""
    is_marked = estimate.is_sampled and not math.isnan(estimate.value)
    return ESTIMATED * is_marked + value_text(estimate, signed=signed)


def interval_text(estimate: Estimate, *, signed: bool = False, decimals: int = DECIMALS) -> str:
    """Return a text such as `[44.10, 46.30]`, or an empty one if there is no interval."""
    if math.isnan(estimate.low):
        return ""
    low, high = (_rounded(end, signed, decimals) for end in (estimate.low, estimate.high))
    return f"[{low}, {high}]"


def margin_text(estimate: Estimate) -> str:
    """Return a text such as `±1.10` for a sampled score with an interval, or else an empty one."""
    has_margin = estimate.is_sampled and not math.isnan(estimate.margin)
    return f"±{estimate.margin:.{DECIMALS}f}" if has_margin else ""


def _rounded(number: float, signed: bool, decimals: int) -> str:
    return format(number, f"{'+' * signed}z.{decimals}f")
