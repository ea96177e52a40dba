"""Print an `Estimate`. Tables, the answer and the site all use these, and so look alike."""

import math

from evaluator.metrics.jackknife import Estimate

MISSING = "–"
ESTIMATED = "≈"


def value_text(estimate: Estimate, *, signed: bool = False, decimals: int = 2) -> str:
    """Return a text such as `45.20`, or `≈45.20` for a score that rests on a sample."""
    if math.isnan(estimate.value):
        return MISSING
    return ESTIMATED * estimate.is_sampled + _rounded(estimate.value, signed, decimals)


def interval_text(estimate: Estimate, *, signed: bool = False) -> str:
    """Return a text such as `[44.10, 46.30]`, or an empty one if there is no interval."""
    if math.isnan(estimate.low):
        return ""
    return f"[{_rounded(estimate.low, signed)}, {_rounded(estimate.high, signed)}]"


def margin_text(estimate: Estimate) -> str:
    """Return a text such as `±1.10` for a sampled score with an interval, or else an empty one."""
    has_margin = estimate.is_sampled and not math.isnan(estimate.margin)
    return f"±{estimate.margin:.2f}" if has_margin else ""


def _rounded(number: float, signed: bool, decimals: int = 2) -> str:
    return format(number, f"{'+' * signed}z.{decimals}f")
