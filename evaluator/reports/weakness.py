"""Finding the corruption that hurts a model most, and whether that finding is significant."""

import math
from typing import NamedTuple

from evaluator.metrics.jackknife import Estimate
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.numbers import value_text
from evaluator.reports.titles import in_a_sentence, listed, long_title

UNCLEAR = "?"
UNCLEAR_NOTE = "A question mark means that another corruption may hurt as much."
MOST_RIVALS_NAMED = 3


class Weakness(NamedTuple):
    """The corruption under which a model scores lowest, with the evidence for that finding.

    Attributes:
        corruption: The corruption's name.
        score: The model's mean score under that corruption.
        rivals: The other corruptions whose scores are not significantly higher, lowest first.
        has_intervals: Whether every difference from another corruption has a 95% interval.
        images: The number of images that the score is based on.
        among: The number of corruptions compared, or None if all of the model's were compared.
    """

    corruption: str
    score: Estimate
    rivals: list[str]
    has_intervals: bool
    images: int
    among: int | None

    @property
    def is_clear(self) -> bool:
        """Whether the model scores significantly higher under every other compared corruption."""
        return not self.rivals

    @property
    def title(self) -> str:
        """The corruption's name in a table, with a question mark if another may hurt more."""
        return long_title(self.corruption) + UNCLEAR * (not self.is_clear)

    @property
    def sentence(self) -> str:
        """A sentence that names the most harmful corruption, and says if the finding is uncertain.

        It calls the model "it", so it must follow a sentence that names the model.
        """
        name, score = in_a_sentence(self.corruption), value_text(self.score, decimals=1)
        among = f"Among the {self.among} corruptions compared, it" if self.among else "It"
        if self.is_clear:
            return f"{among} is hurt most by {name}, where it scores {score}."
        lowest = f"{among} scores lowest under {name}, with {score}"
        if not self.has_intervals:
            images = "one image" if self.images == 1 else f"{self.images:,} images"
            return f"{lowest}, but with only {images} per corruption, that order is uncertain."
        rivals = f"{len(self.rivals)} other corruptions"
        if len(self.rivals) <= MOST_RIVALS_NAMED:
            rivals = listed([in_a_sentence(rival) for rival in self.rivals])
        return f"{lowest}, though {rivals} may hurt it as much."


def weakness_of(entry: Entry, comparison: Comparison) -> Weakness | None:
    """Return the corruption that hurts a model most, or None if fewer than two can be compared."""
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
    among = len(means) if len(means) < len(entry.corruptions) else None
    return Weakness(worst, score, rivals, all(has_interval.values()), images, among)
