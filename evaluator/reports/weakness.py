"""Which corruption hurts a model most, and whether the test images are enough to tell."""

import math
from typing import NamedTuple

from evaluator.metrics.jackknife import Estimate
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.numbers import value_text
from evaluator.reports.titles import in_a_sentence, long_title

UNCLEAR = "?"
UNCLEAR_NOTE = f"A {UNCLEAR} means that the images cannot show which corruption hurts most."


class Weakness(NamedTuple):
    """The corruption under which a model scores lowest.

    Attributes:
        rivals: The other corruptions whose scores are not significantly higher, lowest first.
        has_intervals: Whether every difference from another corruption has a 95% interval.
        images: How many images the score rests on.
    """

    corruption: str
    score: Estimate
    rivals: list[str]
    has_intervals: bool
    images: int

    @property
    def is_clear(self) -> bool:
        return not self.rivals

    @property
    def title(self) -> str:
        """The corruption's name in a table, with a question mark if another may hurt more."""
        return long_title(self.corruption) + UNCLEAR * (not self.is_clear)

    @property
    def sentence(self) -> str:
        """The claim that the data supports, for after a sentence that names the model."""
        named = f"{in_a_sentence(self.corruption)} ({value_text(self.score, decimals=1)})"
        if self.is_clear:
            return f"It is hurt most by {named}."
        if not self.has_intervals:
            images = "one image" if self.images == 1 else f"{self.images:,} images"
            return (
                f"Its lowest score is under {named}, measured on {images}. That is too few to "
                "tell what hurts it most."
            )
        first, *others = map(in_a_sentence, self.rivals)
        rivals = f"{first} and {len(others)} other corruptions" if len(others) > 1 else first
        rivals += f" and {others[0]}" if len(others) == 1 else ""
        verb = "are" if others else "is"
        return f"Its lowest score is under {named}, but {rivals} {verb} within the margin of error."


def weakness_of(entry: Entry, comparison: Comparison) -> Weakness | None:
    """Return a model's weakest point, unless it has fewer than two corruptions to compare."""
    means = comparison.weakest_first(entry)
    if len(means) < 2:
        return None
    (worst, lowest), *others = means.items()
    gaps = {name: entry.estimate(mean - lowest) for name, mean in others}
    score = entry.estimate(lowest)
    has_interval = {
        name: not math.isnan(gaps[name].low + entry.estimate(mean).low + score.low)
        for name, mean in others
    }
    rivals = [name for name, gap in gaps.items() if not (has_interval[name] and gap.low > 0)]
    images = min(entry.images_seen(lowest), entry.images)
    return Weakness(worst, score, rivals, all(has_interval.values()), images)
