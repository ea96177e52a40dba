"""Formatting of an `Estimate` as text, shared by all outputs so that numbers look the same."""

import math

from evaluator.metrics.jackknife import Estimate

MISSING = "–"
ESTIMATED = "≈"
DECIMALS = 2


def value_text(estimate: Estimate, *, signed: bool = False, decimals: int = DECIMALS) -> str:
    """Format an estimate's value, such as `45.20`, or return a dash if it is NaN.

    A sampled value is not marked, so the caller must say elsewhere which scores are sampled.
    """
    return MISSING if math.isnan(estimate.value) else _rounded(estimate.value, signed, decimals)


def marked_text(estimate: Estimate, *, signed: bool = False) -> str:
    """Format an estimate's value as `45.20`, or as `≈45.20` if it comes from a sample."""
    is_marked = estimate.is_sampled and not math.isnan(estimate.value)
    return ESTIMATED * is_marked + value_text(estimate, signed=signed)


def interval_text(estimate: Estimate, *, signed: bool = False, decimals: int = DECIMALS) -> str:
    """Format an estimate's interval as `[44.10, 46.30]`, or as an empty string if it has none."""
    if math.isnan(estimate.low):
        return ""
    low, high = (_rounded(end, signed, decimals) for end in (estimate.low, estimate.high))
    return f"[{low}, {high}]"


def margin_text(estimate: Estimate) -> str:
    """Format a sampled estimate's margin of error, such as `±1.10`.

    Return an empty string if the estimate is not sampled or has no interval.
    """
    has_margin = estimate.is_sampled and not math.isnan(estimate.margin)
    return f"±{estimate.margin:.{DECIMALS}f}" if has_margin else ""


def _rounded(number: float, signed: bool, decimals: int) -> str:
    return format(number, f"{'+' * signed}z.{decimals}f")
