"""One row of a report: a result, or several runs of one model. It gives their estimates."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from evaluator.baselines import SHIPPED
from evaluator.metrics.jackknife import FEWEST_IMAGES, Estimate
from evaluator.metrics.robustness import Scores, mean_scores
from evaluator.reports.scope import Scope, Statistic, mean_of
from evaluator.reports.summary import Summary
from manifests.conditions import CLEAN, at_severities, conditions_among, extras_among


class Entry:
    """One model's row. Its runs differ only in their seeds, and its scores are their means."""

    def __init__(self, label: str, runs: Sequence[Summary], test_settings: str) -> None:
        self.label = label
        self.runs = runs
        self.test_settings = test_settings
        self.digests = {name: digest for run in runs for name, digest in run.digests.items()}
        self.scores = mean_scores([run.scores for run in runs])
        self.sampled = {name for run in runs for name in run.samples}
        self.sample = min((run.sample for run in runs if run.sample), default=None)

        run = runs[0]  # the runs agree in these
        self.metric = run.metric
        self.description = run.description
        self.dataset = run.description.dataset
        self.images = run.images
        self.images_by_class = run.images_by_class
        self.is_limited = run.is_limited
        self.is_partial = run.is_partial
        self.attacks = run.attacks
        self.conditions = conditions_among(run.conditions)
        self.extras = extras_among(run.conditions)
        self.user_corruptions = set(run.user_corruptions)
        self.scope = Scope.shared_by([run.conditions])
        # Pictures, downloads and speeds are those of the first run.
        self.path = run.path
        self.provenance = run.provenance

    def estimate(self, statistic: Statistic) -> Estimate:
        """Return a statistic of the scores, such as their mean, with its interval."""
        estimate = self.mean_of_runs(lambda run: statistic(run.scores), sampled_as=statistic)
        return estimate.with_interval(self.replicates(statistic), *statistic.bounds)

    def gain(self, statistic: Statistic, over: "Entry") -> Estimate:
        """Return how far a statistic is above another entry's, with the paired interval."""
        ours, theirs = self.estimate(statistic), over.estimate(statistic)
        gain = Estimate(ours.value - theirs.value, is_sampled=ours.is_sampled or theirs.is_sampled)
        return gain.with_interval(self.replicates(statistic) - over.replicates(statistic))

    def mean_of_runs(
        self, value_of: Callable[[Summary], Any], *, sampled_as: Statistic
    ) -> Estimate:
        """Return the runs' mean of any value, which is sampled if `sampled_as` is."""
        values = [float(value_of(run)) for run in self.runs]
        return Estimate.of_runs(values, is_sampled=self.is_sampled(sampled_as))

    def is_sampled(self, statistic: Statistic) -> bool:
        """Tell whether the entry has a statistic, and whether that rests on a sampled condition."""
        return not self.sampled.isdisjoint(statistic.names) and all(
            n in self.scores for n in statistic.names
        )

    def replicates(self, statistic: Statistic) -> np.ndarray:
        """Return a statistic's jackknife replicates, or NaN if too few images support them."""
        replicates = statistic(self._replicates)
        if not self.is_sampled(statistic):
            return replicates
        corrupted = [name for name in statistic.names if name != CLEAN.name]
        images = min(sum(run.seen[name] for name in corrupted) for run in self.runs)
        return replicates if images >= FEWEST_IMAGES else replicates * np.nan

    @cached_property
    def _replicates(self) -> Scores:
        return mean_scores([run.replicates for run in self.runs])

    @cached_property
    def worst_first(self) -> dict[str, Statistic]:
        """Each corruption's mean over the severities that all have, from the lowest score up."""
        severities = self.scope.common_severities if self.has(self.scope) else []
        extras = [n for n in self.extras if self.has(Scope(at_severities([n], severities)))]
        names = [*self.scope.corruptions, *extras] if severities else []
        means = {name: mean_of(at_severities([name], severities)) for name in names}
        return dict(sorted(means.items(), key=lambda item: float(item[1](self.scores))))

    @property
    def class_scores(self) -> Scores:
        return mean_scores([run.class_scores for run in self.runs])

    @property
    def foreground_share(self) -> float | None:
        shares = [run.foreground_share for run in self.runs if run.foreground_share is not None]
        return float(np.mean(shares)) if shares else None

    @property
    def corruptions(self) -> list[str]:
        """Those that it has at any severity, extras last."""
        return list(dict.fromkeys(c.corruption for c in self.conditions if c.severity))

    @property
    def severities(self) -> list[int]:
        return sorted({c.severity for c in self.conditions if c.severity})

    def includes(self, run: Summary) -> bool:
        """Tell whether the run, or a copy of it under the same name, is among its runs."""
        alike = (own for own in self.runs if own.provenance.name == run.provenance.name)
        return any(own.counts_hash == run.counts_hash for own in alike)

    def has(self, scope: Scope) -> bool:
        return set(scope.conditions) <= set(self.conditions)

    @property
    def doubts(self) -> list[str]:
        return list(dict.fromkeys(doubt.text for run in self.runs for doubt in run.doubts))

    @property
    def is_shipped(self) -> bool:
        return self.path is not None and self.path.parent == SHIPPED

    @property
    def is_barred(self) -> bool:
        return any(doubt.bars_ranking for run in self.runs for doubt in run.doubts)

    @property
    def has_seen_images(self) -> bool:
        return any(run.provenance.declared.trained_on_test_images for run in self.runs)

    @property
    def has_seen_corruptions(self) -> bool:
        return any(run.provenance.declared.trained_on_test_corruptions for run in self.runs)

    @property
    def trained_on(self) -> list[str]:
        """The corruptions that it was trained on, and is also scored on."""
        declared = {
            name for run in self.runs for name in run.provenance.declared.trained_on_corruptions
        }
        return [name for name in self.corruptions if name in declared]

    @property
    def why_apart(self) -> list[str]:
        """The marks for which it is ranked apart."""
        applies = {
            "may have trained on test images": self.has_seen_images,
            "trained on test corruptions": self.has_seen_corruptions,
        }
        return [mark for mark, is_so in applies.items() if is_so]

    @property
    def marks(self) -> list[str]:
        doubts = [doubt for run in self.runs for doubt in run.doubts]
        applies = {
            f"{len(self.runs)} runs": len(self.runs) > 1,
            f"estimate at K = {self.sample}": bool(self.sample),
            "partial": self.is_partial,
            "doubtful": any(not doubt.is_warning for doubt in doubts),
            "has warnings": any(doubt.is_warning for doubt in doubts),
            "unverified": not all(run.provenance.verified for run in self.runs),
            **dict.fromkeys(self.why_apart, True),
            **{f"trained on {name}": True for name in self.trained_on if name in self.extras},
            "extra data": not self.metric.is_stability
            and any(run.provenance.declared.uses_extra_data for run in self.runs),
        }
        return [mark for mark, is_so in applies.items() if is_so]
