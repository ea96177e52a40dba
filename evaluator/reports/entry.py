"""`Entry`, one model's row in a report, which computes that model's scores and intervals."""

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
    """One model's row in a report, made from one result or from several runs of the model.

    The runs differ only in their training seeds, and the entry's scores are the means over them.
    """

    def __init__(self, label: str, runs: Sequence[Summary], test_settings: str) -> None:
        self.label = label
        self.runs = runs
        self.test_settings = test_settings
        self.digests = {name: digest for run in runs for name, digest in run.digests.items()}
        self.scores = mean_scores([run.scores for run in runs])
        self.sampled = {name for run in runs for name in run.samples}
        self.sample = min((run.sample for run in runs if run.sample), default=None)

        run = runs[0]  # all runs have the same values for the attributes below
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
        # Pictures, downloads and timings come from the first run.
        self.path = run.path
        self.provenance = run.provenance

    def estimate(self, statistic: Statistic) -> Estimate:
        """Return a statistic of the model's scores, such as their mean, with its 95% interval."""
        estimate = self.mean_of_runs(lambda run: statistic(run.scores), sampled_as=statistic)
        return estimate.with_interval(self.replicates(statistic), *statistic.bounds)

    def gain(self, statistic: Statistic, over: "Entry") -> Estimate:
        """Return this model's statistic minus that of the model `over`, with a paired interval."""
        ours, theirs = self.estimate(statistic), over.estimate(statistic)
        gain = Estimate(ours.value - theirs.value, is_sampled=ours.is_sampled or theirs.is_sampled)
        return gain.with_interval(self.replicates(statistic) - over.replicates(statistic))

    def mean_of_runs(
        self, value_of: Callable[[Summary], Any], *, sampled_as: Statistic
    ) -> Estimate:
        """Return the mean and standard deviation of `value_of(run)` over the model's runs.

        The estimate has no interval. It is flagged as sampled if the statistic `sampled_as` uses a
        sampled condition.
        """
        values = [float(value_of(run)) for run in self.runs]
        return Estimate.of_runs(values, is_sampled=self.is_sampled(sampled_as))

    def is_sampled(self, statistic: Statistic) -> bool:
        """Tell whether a statistic uses a condition that was run on only a sample of the images.

        The answer is False if the model lacks a condition that the statistic needs.
        """
        return not self.sampled.isdisjoint(statistic.names) and self.has_scores_for(statistic)

    def replicates(self, statistic: Statistic) -> np.ndarray:
        """Return a statistic's jackknife replicates, which are NaN if its sample is too small."""
        replicates = statistic(self._replicates)
        if not self.is_sampled(statistic):
            return replicates
        return replicates if self.images_seen(statistic) >= FEWEST_IMAGES else replicates * np.nan

    def images_seen(self, statistic: Statistic) -> int:
        """Return the number of corrupted images that a statistic uses, summed over its conditions.

        With several runs, this is the count of the run that has the fewest.
        """
        corrupted = [name for name in statistic.names if name != CLEAN.name]
        return min(sum(run.seen[name] for name in corrupted) for run in self.runs)

    def has_scores_for(self, statistic: Statistic) -> bool:
        """Tell whether the model has a score in every condition that a statistic needs."""
        return all(name in self.scores for name in statistic.names)

    @property
    def has_few_images(self) -> bool:
        """Whether some sampled condition has too few images for its own score to be reliable."""
        return any(run.seen[name] < FEWEST_IMAGES for run in self.runs for name in run.samples)

    @cached_property
    def _replicates(self) -> Scores:
        return mean_scores([run.replicates for run in self.runs])

    @property
    def class_scores(self) -> Scores:
        """The per-class IoU in each condition, averaged over the model's runs."""
        return mean_scores([run.class_scores for run in self.runs])

    @property
    def foreground_share(self) -> float | None:
        """The percentage of clean pixels predicted as foreground, or None if there are labels."""
        shares = [run.foreground_share for run in self.runs if run.foreground_share is not None]
        return float(np.mean(shares)) if shares else None

    @property
    def corruptions(self) -> list[str]:
        """The corruptions that the model was scored on at any severity, with extra ones last."""
        return list(dict.fromkeys(c.corruption for c in self.conditions if c.severity))

    @property
    def severities(self) -> list[int]:
        """The severities at which the model was scored under any corruption, in ascending order."""
        return sorted({c.severity for c in self.conditions if c.severity})

    def includes(self, run: Summary) -> bool:
        """Tell whether one of this entry's runs has the same name and pixel counts as `run`."""
        alike = (own for own in self.runs if own.provenance.name == run.provenance.name)
        return any(own.counts_hash == run.counts_hash for own in alike)

    def has(self, scope: Scope) -> bool:
        """Tell whether the model was scored in every condition of `scope`."""
        return set(scope.conditions) <= set(self.conditions)

    @property
    def doubts(self) -> list[str]:
        """The messages of the failed sanity checks and warnings of all runs, without duplicates."""
        return list(dict.fromkeys(doubt.text for run in self.runs for doubt in run.doubts))

    @property
    def is_shipped(self) -> bool:
        """Whether the result is one of the baseline results that ship with the package."""
        return self.path is not None and self.path.parent == SHIPPED

    @property
    def disqualifications(self) -> list[str]:
        """The messages of the failed sanity checks that keep the model from being ranked."""
        return [doubt.text for run in self.runs for doubt in run.doubts if doubt.bars_ranking]

    @property
    def is_disqualified(self) -> bool:
        """Whether a run failed a sanity check that keeps the model from being ranked."""
        return bool(self.disqualifications)

    @property
    def has_seen_images(self) -> bool:
        """Whether any run declares that the model may have been trained on the test images."""
        return any(run.provenance.declared.trained_on_test_images for run in self.runs)

    @property
    def has_seen_corruptions(self) -> bool:
        """Whether any run declares that the model was trained on the test corruptions."""
        return any(run.provenance.declared.trained_on_test_corruptions for run in self.runs)

    @property
    def trained_on(self) -> list[str]:
        """The corruptions that the model was both trained on and scored on."""
        declared = {
            name for run in self.runs for name in run.provenance.declared.trained_on_corruptions
        }
        return [name for name in self.corruptions if name in declared]

    @property
    def why_ranked_separately(self) -> list[str]:
        """The reasons for ranking the model separately, such as `trained on test corruptions`."""
        applies = {
            "may have trained on test images": self.has_seen_images,
            "trained on test corruptions": self.has_seen_corruptions,
        }
        return [mark for mark, is_so in applies.items() if is_so]

    @property
    def has_extra_data(self) -> bool:
        """Whether the model declares training data beyond the benchmark's own dataset.

        This is always False on a benchmark with no labels, which has no training split.
        """
        declared = (run.provenance.declared for run in self.runs)
        return self.dataset.has_labels and any(own.uses_extra_data for own in declared)

    @property
    def marks(self) -> list[str]:
        """The short tags that are shown with the model's name, such as `partial`."""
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
