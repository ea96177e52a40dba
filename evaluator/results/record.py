"""All that a result holds. `Result` is its public face."""

from dataclasses import dataclass, field

import numpy as np

from evaluator.metrics.counts import Counts
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import Metric
from evaluator.results.provenance import Attack, Provenance
from manifests.conditions import CONDITIONS_BY_NAME
from manifests.manifest import Description


@dataclass(frozen=True, repr=False, eq=False)
class ResultRecord:
    description: Description
    digests: dict[str, str]
    provenance: Provenance
    counts: dict[str, Counts]  # by condition, extras last
    attacks: dict[Attack, Counts] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)  # the hash of each user's file that ran

    @property
    def images(self) -> int:
        """How many of the benchmark's images it covers, from the first."""
        return len(next(iter(self.counts.values())).true)

    @property
    def is_limited(self) -> bool:
        return self.images < len(self.description.ids)

    @property
    def missing(self) -> list[str]:
        return [name for name in CONDITIONS_BY_NAME if name not in self.counts]

    @property
    def complete(self) -> bool:
        return not self.missing and not self.is_limited

    def metric(self, name: str = "miou", absent_classes: str = "zero") -> Metric:
        return Metric(name, absent_classes, self.description.dataset.background)

    def scores(self, metric: Metric) -> Scores:
        found = {name: metric(*counts.totals) for name, counts in self.counts.items()}
        return Scores(np.array([found.get(name, np.nan) for name in CONDITIONS_BY_NAME]))
