"""`Comparison`, which holds the models scored on one benchmark, with their metric and ranking."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from evaluator.measures import OPTIONAL_MEASURES
from evaluator.measures.measure import Heading, Measure
from evaluator.reports.entry import Entry
from evaluator.reports.ranking import Ranking
from evaluator.reports.scope import CLEAN_SCORE, FULL, Scope, Statistic
from manifests.conditions import at_severities, conditions_among
from manifests.references import IS_REFERENCE, compare_with_reference


@dataclass
class Comparison:
    """Several models' results on the same images of one benchmark, all in one metric.

    `compare` creates comparisons. Each model is an `Entry`. Every output format reads its metric,
    ranking and numbers from this object, so that all formats agree.
    """

    entries: list[Entry]
    baseline: Entry | None = None
    shares_id: bool = False  # another comparison in the report has the same benchmark id
    metric_is_fallback: bool = False  # the metric was changed as the models' classes differ

    def __post_init__(self) -> None:
        entry = self.entries[0]  # all entries have the same values for the attributes below
        self.metric = entry.metric
        self.description = entry.description
        self.title = entry.dataset.benchmark_title
        self.images = entry.images
        self.is_limited = entry.is_limited

    @cached_property
    def ranking(self) -> Ranking:
        """The models' ranking by their mean score under corruption."""
        return Ranking(self.entries, shared=self.scopes[-1])

    def secondary_statistics(self, scope: Scope) -> dict[str, Statistic]:
        """Return the clean score and retention, by heading, to show next to a corrupted mean.

        For a stability metric the dictionary is empty, because the clean score is always 100.
        """
        if self.metric.is_stability:
            return {}
        return {"Clean": CLEAN_SCORE, "Retention": scope.retention}

    def has(self, scope: Scope) -> bool:
        """Tell whether at least one model was scored in every condition of `scope`."""
        return any(entry.has(scope) for entry in self.entries)

    @cached_property
    def corruption_means(self) -> dict[str, Statistic]:
        """A `Statistic` for each compared corruption's mean score, by name, with extras last."""
        return {name: scope.mean for name, scope in self.corruption_scopes.items()}

    @cached_property
    def corruption_scopes(self) -> dict[str, Scope]:
        """The conditions over which each corruption's mean is taken, by the corruption's name."""
        scope = self.ranking.scope
        return {n: Scope(scope.of_corruption(n)) for n in scope.corruptions} | self.extra_scopes

    def alone(self, entry: Entry) -> "Comparison":
        """Return a comparison of just one model, which is not limited to the others' conditions."""
        return replace(self, entries=[entry])

    def weakest_first(self, entry: Entry) -> dict[str, Statistic]:
        """Return `corruption_means` sorted by one model's scores, with its lowest score first.

        Corruptions are compared only at the same severities. An extra corruption that was run at
        other severities is left out. If the paper's corruptions were run at different severities
        from each other, the dictionary is empty.
        """
        scope = self.ranking.scope
        if not entry.has(scope):
            return self.alone(entry).weakest_first(entry) if len(self.entries) > 1 else {}
        if scope.common_severities != scope.severities:
            return {}
        scores = {
            name: float(own.mean(entry.scores))
            for name, own in self.corruption_scopes.items()
            if own.severities == scope.severities
        }
        known = sorted((n for n in scores if not math.isnan(scores[n])), key=scores.__getitem__)
        return {name: self.corruption_means[name] for name in known}

    @property
    def extras(self) -> list[str]:
        """The compared corruptions that are not among the paper's 16."""
        return [name for name in self.corruptions if name not in FULL.corruptions]

    @cached_property
    def extra_scopes(self) -> dict[str, Scope]:
        """Each extra corruption's conditions, limited to severities that all its models share.

        A model that was not run on an extra corruption does not limit that corruption's severities.
        """
        scopes = {}
        for name in self.extras:
            held = [{*entry.conditions} for entry in self.entries if name in entry.extras]
            shared = (c for c in at_severities([name]) if all(c in own for own in held))
            if conditions := tuple(shared):
                scopes[name] = Scope(conditions)
        return scopes

    @property
    def corruptions(self) -> list[str]:
        """The corruptions that any model was scored on, with the extra ones last.

        An extra corruption is left out if its images differ between results.
        """
        conditions = conditions_among(c.name for entry in self.entries for c in entry.conditions)
        names = dict.fromkeys(c.corruption for c in conditions if c.severity)
        return [name for name in names if name not in self.mismatched_extras]

    @cached_property
    def mismatched_extras(self) -> list[str]:
        """The extra corruptions that have the same name but different images in two results."""
        pairs = itertools.combinations([entry for entry in self.entries if entry.extras], 2)
        names = {name for pair in pairs for name in mismatched_conditions(*pair)}
        return sorted({name.rpartition("_")[0] for name in names})

    @cached_property
    def scopes(self) -> list[Scope]:
        """The sets of conditions to average over.

        The first is the paper's 80 conditions. If a model has only some of them, a second set holds
        the conditions that all models share.
        """
        corrupted = [entry.scores for entry in self.entries if entry.has(entry.scope)]
        return list(dict.fromkeys([FULL, Scope.shared_by(corrupted)]))

    @property
    def shown_scopes(self) -> list[Scope]:
        """The sets of conditions in `scopes` that some model covers in full, or else all 80."""
        shown = [scope for scope in self.scopes if self.has(scope)]
        return shown or [FULL]

    def scope_of(self, measure: Measure) -> Scope:
        """Return the corrupted conditions in which an optional measure can be compared.

        These are the conditions shared by all runs that have the measure under any corruption.
        """
        totals = [
            run.optional_measure_totals.get(measure.name, ())
            for e in self.entries
            for run in e.runs
        ]
        names = [{c.name for c in FULL.conditions if c in found} for found in totals]
        return Scope.shared_by(filter(None, names))

    def mean_heading(self, scope: Scope, metric_title: str | None = None) -> str:
        """Return the column heading for the mean over `scope`, such as `mIoU_c`.

        The heading names the comparison's own metric unless `metric_title` is given.
        """
        return scope.mean_title(metric_title or self.metric.title, is_limited=self.is_limited)

    @property
    def measured(self) -> dict[str, Heading]:
        """The heading of each optional measure's score that any model has, by key, like `ece`."""
        found = {key for entry in self.entries for run in entry.runs for key in run.measured}
        return {
            k: h for measure in OPTIONAL_MEASURES for k, h in measure.headings.items() if k in found
        }

    @property
    def reference(self) -> str | None:
        """A phrase that says whether the benchmark matches its dataset's reference build.

        It is None if the dataset has no reference build.
        """
        digests = {name: digest for e in self.entries for name, digest in e.digests.items()}
        return compare_with_reference(self.description, digests)

    @cached_property
    def heading(self) -> str:
        """The benchmark's title, with a remark added if it differs from the reference build."""
        return self.title + " (not the reference)" * (self.reference not in (None, IS_REFERENCE))

    def by_classes(self) -> list["Comparison"]:
        """Split the comparison into groups of models that predict the same classes.

        There can be several groups only on a benchmark with no labels, where each model has its own
        classes.
        """
        groups = defaultdict(list)
        for entry in self.entries:
            groups[entry.dataset.classes].append(entry)
        return [replace(self, entries=entries) for entries in groups.values()]

    def by_extras(self) -> list["Comparison"]:
        """Split the comparison into groups of models whose extra corruptions can be compared.

        Within a group, extra corruptions of the same name have the same images.
        """
        groups: list[list[Entry]] = []
        for entry in self.entries:
            alike = (g for g in groups if not any(mismatched_conditions(entry, e) for e in g))
            if (home := next(alike, None)) is None:
                groups.append([entry])
            else:
                home.append(entry)
        return [replace(self, entries=entries) for entries in groups]

    @property
    def absent_classes(self) -> list[str]:
        """The classes that occur in no ground-truth label. The list is empty for stability."""
        counts = {} if self.metric.is_stability else self.entries[0].images_by_class
        return [name for name, images in counts.items() if not images]


def mismatched_conditions(first: Entry, second: Entry) -> set[str]:
    """Return the conditions that have the same name but different images in two models' results.

    A sampled run has no digests to compare. So a user's own corruption is also treated as different
    from a built-in one of the same name, such as `low_light`.
    """
    unlike = first.user_corruptions ^ second.user_corruptions
    shared = (c for c in first.conditions if c.corruption in unlike and c in second.conditions)
    return differing_digests(first.digests, second.digests) | {c.name for c in shared}


def differing_digests(first: Mapping[str, str], second: Mapping[str, str]) -> set[str]:
    """Return the names of the conditions, or labels, whose digests differ between two results."""
    return {name for name in first.keys() & second.keys() if first[name] != second[name]}
