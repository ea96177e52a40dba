"""One row of a report: a result, or several runs of one model. It gives their estimates."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from evaluator.baselines import SHIPPED
from evaluator.metrics.jackknife import FEWEST_IMAGES, Estimate
from evaluator.metrics.robustness import Scores, mean_scores
from evaluator.reports.marks import EXTRA_DATA, UNVERIFIED, runs_mark
from evaluator.reports.scope import Scope, Statistic
from evaluator.reports.summary import Summary
from manifests.conditions import CLEAN, conditions_among, extras_among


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
        return not self.sampled.isdisjoint(statistic.names) and self.has_scores_for(statistic)

    def replicates(self, statistic: Statistic) -> np.ndarray:
        """Return a statistic's jackknife replicates, or NaN if too few images support them."""
        replicates = statistic(self._replicates)
        if not self.is_sampled(statistic):
            return replicates
        return replicates if self.images_seen(statistic) >= FEWEST_IMAGES else replicates * np.nan

    def images_seen(self, statistic: Statistic) -> int:
        """Return how many corrupted images a statistic rests on, in the run that has fewest."""
        corrupted = [name for name in statistic.names if name != CLEAN.name]
        return min(sum(run.seen[name] for name in corrupted) for run in self.runs)

    def has_scores_for(self, statistic: Statistic) -> bool:
        """Tell whether the entry has every condition that a statistic needs."""
        return all(name in self.scores for name in statistic.names)

    @property
    def has_few_images(self) -> bool:
        """Whether its sample has too few images in a condition for that score to say much."""
        return any(run.seen[name] < FEWEST_IMAGES for run in self.runs for name in run.samples)

    @cached_property
    def _replicates(self) -> Scores:
        return mean_scores([run.replicates for run in self.runs])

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
    def is_disqualified(self) -> bool:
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
    def why_ranked_separately(self) -> list[str]:
        """The marks for which it is ranked apart."""
        applies = {
            "may have trained on test images": self.has_seen_images,
            "trained on test corruptions": self.has_seen_corruptions,
        }
        return [mark for mark, is_so in applies.items() if is_so]

    @property
    def has_extra_data(self) -> bool:
        """Whether it was trained on more than the benchmark's own dataset, if there is one."""
        declared = (run.provenance.declared for run in self.runs)
        return self.dataset.has_labels and any(own.uses_extra_data for own in declared)

    @property
    def marks(self) -> list[str]:
        """The short remarks that go with its name, such as `partial`."""
        doubts = [doubt for run in self.runs for doubt in run.doubts]
        applies = {
            runs_mark(len(self.runs)): len(self.runs) > 1,
            "partial": self.is_partial,
            "doubtful": any(not doubt.is_warning for doubt in doubts),
            "has warnings": any(doubt.is_warning for doubt in doubts),
            UNVERIFIED: not all(run.provenance.verified for run in self.runs),
            **dict.fromkeys(self.why_ranked_separately, True),
            **{f"trained on {name}": True for name in self.trained_on if name in self.extras},
            EXTRA_DATA: self.has_extra_data,
        }
        return [mark for mark, is_so in applies.items() if is_so]
