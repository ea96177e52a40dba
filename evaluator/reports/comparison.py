"""A comparison: the rows of one benchmark, with their metric and their ranking."""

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
    """The results of one benchmark and the same images, all in one metric. `compare` makes one.

    Every output takes its metric, its ranking and its numbers from here, so that all of them agree.
    """

    entries: list[Entry]
    baseline: Entry | None = None
    has_twin: bool = False  # another comparison has this id
    metric_is_fallback: bool = False  # it was chosen because the models have different classes

    def __post_init__(self) -> None:
        entry = self.entries[0]  # the entries agree in these
        self.metric = entry.metric
        self.description = entry.description
        self.title = entry.dataset.benchmark_title
        self.images = entry.images
        self.is_limited = entry.is_limited

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.entries, shared=self.scopes[-1])

    def beside_mean(self, scope: Scope) -> dict[str, Statistic]:
        """Return the statistics that are shown beside a scope's mean, by their headings.

        Stability has none, because its clean score is always 100.
        """
        if self.metric.is_stability:
            return {}
        return {"Clean": CLEAN_SCORE, "Retention": scope.retention}

    def has(self, scope: Scope) -> bool:
        """Tell whether any entry has all of a scope's conditions."""
        return any(entry.has(scope) for entry in self.entries)

    @cached_property
    def corruption_means(self) -> dict[str, Statistic]:
        """The mean under each corruption on which the models are compared, with the extras last."""
        return {name: scope.mean for name, scope in self.corruption_scopes.items()}

    @cached_property
    def corruption_scopes(self) -> dict[str, Scope]:
        """The conditions over which each corruption's mean is taken, by its name."""
        scope = self.ranking.scope
        return {n: Scope(scope.of_corruption(n)) for n in scope.corruptions} | self.extra_scopes

    def alone(self, entry: Entry) -> "Comparison":
        """Return the comparison of one entry, which keeps all of its own conditions."""
        return replace(self, entries=[entry])

    def weakest_first(self, entry: Entry) -> dict[str, Statistic]:
        """Return an entry's `corruption_means`, from its lowest score up.

        Corruptions are compared only at the same severities. So an extra at others is left out, and
        nothing is returned if the paper's corruptions differ in theirs.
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
        return [name for name in self.corruptions if name not in FULL.corruptions]

    @cached_property
    def extra_scopes(self) -> dict[str, Scope]:
        """Each extra corruption, at the severities that all the entries which have it share."""
        scopes = {}
        for name in self.extras:
            held = [{*entry.conditions} for entry in self.entries if name in entry.extras]
            shared = (c for c in at_severities([name]) if all(c in own for own in held))
            if conditions := tuple(shared):
                scopes[name] = Scope(conditions)
        return scopes

    @property
    def corruptions(self) -> list[str]:
        """Those that any entry has, extras last, but for those that cannot be compared."""
        conditions = conditions_among(c.name for entry in self.entries for c in entry.conditions)
        names = dict.fromkeys(c.corruption for c in conditions if c.severity)
        return [name for name in names if name not in self.unlike_extras]

    @cached_property
    def unlike_extras(self) -> list[str]:
        """Those whose name stands for other images in one entry than in another."""
        pairs = itertools.combinations([entry for entry in self.entries if entry.extras], 2)
        names = {name for pair in pairs for name in unlike_conditions(*pair)}
        return sorted({name.rpartition("_")[0] for name in names})

    @cached_property
    def scopes(self) -> list[Scope]:
        """The paper's 80 conditions and, if an entry has only some, those that all share."""
        corrupted = [entry.scores for entry in self.entries if entry.has(entry.scope)]
        return list(dict.fromkeys([FULL, Scope.shared_by(corrupted)]))

    @property
    def shown_scopes(self) -> list[Scope]:
        """Those in which some entry has scores."""
        shown = [scope for scope in self.scopes if self.has(scope)]
        return shown or [FULL]

    def scope_of(self, measure: Measure) -> Scope:
        """The conditions that all share, of the runs that have this measure under a corruption."""
        totals = [run.measured_totals.get(measure.name, ()) for e in self.entries for run in e.runs]
        names = [{c.name for c in FULL.conditions if c in found} for found in totals]
        return Scope.shared_by(filter(None, names))

    def mean_heading(self, scope: Scope, metric_title: str | None = None) -> str:
        """Return the heading of a scope's mean, by default in the comparison's metric."""
        return scope.mean_title(metric_title or self.metric.title, is_limited=self.is_limited)

    @property
    def measured(self) -> dict[str, Heading]:
        """The further measures' scores that any entry has, by their keys."""
        found = {key for entry in self.entries for run in entry.runs for key in run.measured}
        return {
            k: h for measure in OPTIONAL_MEASURES for k, h in measure.headings.items() if k in found
        }

    @property
    def reference(self) -> str | None:
        digests = {name: digest for e in self.entries for name, digest in e.digests.items()}
        return compare_with_reference(self.description, digests)

    @cached_property
    def heading(self) -> str:
        """The benchmark's title, which says so if these are not the reference images."""
        return self.title + " (not the reference)" * (self.reference not in (None, IS_REFERENCE))

    def by_classes(self) -> list["Comparison"]:
        """With no labels, each model has classes of its own."""
        groups = defaultdict(list)
        for entry in self.entries:
            groups[entry.dataset.classes].append(entry)
        return [replace(self, entries=entries) for entries in groups.values()]

    def by_extras(self) -> list["Comparison"]:
        """Its entries in groups, within which an extra corruption's name means the same images."""
        groups: list[list[Entry]] = []
        for entry in self.entries:
            alike = (g for g in groups if not any(unlike_conditions(entry, e) for e in g))
            if (home := next(alike, None)) is None:
                groups.append([entry])
            else:
                home.append(entry)
        return [replace(self, entries=entries) for entries in groups]

    @property
    def absent_classes(self) -> list[str]:
        """The classes that no label has."""
        counts = {} if self.metric.is_stability else self.entries[0].images_by_class
        return [name for name, images in counts.items() if not images]


def unlike_conditions(first: Entry, second: Entry) -> set[str]:
    """Return the names of the conditions that stand for other images in one entry than the other.

    A sample has no digests, so a user's `low_light` is also told from ours by who made it.
    """
    unlike = first.user_corruptions ^ second.user_corruptions
    shared = (c for c in first.conditions if c.corruption in unlike and c in second.conditions)
    return differing_digests(first.digests, second.digests) | {c.name for c in shared}


def differing_digests(first: Mapping[str, str], second: Mapping[str, str]) -> set[str]:
    """Return the names of the conditions of which two results saw different images."""
    return {name for name in first.keys() & second.keys() if first[name] != second[name]}
