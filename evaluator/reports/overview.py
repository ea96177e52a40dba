"""The default report of one comparison: its answer, its ranking, and its scores by corruption."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import nan

from evaluator.reports import definitions, notes
from evaluator.reports.columns import (
    CellMaker,
    Columns,
    clean_columns,
    gain_columns,
    row_of,
    scored,
    spread_notes,
    with_interval,
)
from evaluator.reports.comparison import Comparison
from evaluator.reports.entry import Entry
from evaluator.reports.grid import Grid, Heading
from evaluator.reports.marks import EXTRA_DATA, mark_notes
from evaluator.reports.numbers import MISSING
from evaluator.reports.scope import CLEAN_SCORE, Statistic, mean_of, severities_text
from evaluator.reports.table import Column, Row, Style, Table
from evaluator.reports.titles import listed, long_title
from evaluator.reports.verdict import verdict_of
from evaluator.reports.weakness import UNCLEAR_NOTE, weakness_of
from manifests.conditions import at_severities

MOST_MODELS = 8  # that are shown by corruption
WEAKEST = Heading("Weakest under", is_text=True)


class Overview:
    """What a reader sees first. The terminal, Markdown and HTML all print this.

    Attributes:
        entries: The comparison's entries, with the best first and the unranked ones last.
    """

    def __init__(self, comparison: Comparison, style: Style) -> None:
        self.comparison = comparison
        self.title = f"{comparison.title}, {comparison.images:,} images"
        self.verdict = verdict_of(comparison)
        self.entries = comparison.ranking.best_first
        self.scope = comparison.ranking.scope
        self.weaknesses = [weakness_of(entry, comparison) for entry in self.entries]
        self._style = style

    @property
    def opening(self) -> str:
        """The benchmark's name and the answer, as one paragraph."""
        return f"{self.title}. {self.verdict.answer if self.verdict else ''}".rstrip()

    @cached_property
    def ranking(self) -> Grid:
        """A row for each model, with its mean under corruption first."""
        grid = self._ranking_table.grid
        if not any(self.weaknesses):
            return grid
        return grid.with_column(WEAKEST, [w.title if w else MISSING for w in self.weaknesses])

    @property
    def least_important(self) -> list[int]:
        """The places of the ranking's columns, in the order in which a narrow line drops them."""
        keys = [column.key for column in self._ranking_table.columns]
        order = "retention", "clean_gain_interval", "clean_gain"
        return [*(keys.index(key) for key in order if key in keys), len(keys)]

    @cached_property
    def _ranking_table(self) -> Table:
        comparison, baseline = self.comparison, self.comparison.baseline
        mean = Column(self.scope.mean_key, comparison.mean_heading(self.scope))
        columns = with_interval(mean, scored(self.scope.mean))
        if baseline:  # the interval of a gain says more than the score's own
            columns = {mean: scored(self.scope.mean)}
            columns |= gain_columns(mean.key, "Gain", self.scope.mean, baseline, group="")
        for other in (scope for scope in comparison.shown_scopes if scope != self.scope):
            heading = comparison.mean_heading(other) if other.is_full else "Subset mean"
            columns[Column(other.mean_key, heading)] = scored(other.mean)
        columns |= clean_columns(comparison)
        if not comparison.metric.is_stability:
            columns |= (
                gain_columns("clean", "Gain", CLEAN_SCORE, baseline, group="")
                if baseline
                else {Column("retention", "Retention"): scored(self.scope.retention)}
            )
        rows = [row_of(entry, columns, comparison) for entry in self.entries]
        table = Table(
            "", "Model", list(columns), rows, [], style=self._style._replace(margins="none")
        )
        return replace(table.trimmed(), rows=rows)

    @cached_property
    def charted(self) -> list[Entry]:
        """The best models that have a score under some corruption."""
        means = self.comparison.corruption_means.values()

        def has_scores(entry: Entry) -> bool:
            return any(map(entry.has_scores_for, means))

        return list(itertools.takewhile(has_scores, self.entries))[:MOST_MODELS]

    @cached_property
    def corruptions(self) -> dict[str, Statistic]:
        """The mean under each corruption, from the one that hurts the best model most."""
        if not self.charted:
            return {}
        means = self.comparison.corruption_means
        weakest = self.comparison.weakest_first(self.charted[0])
        names = dict.fromkeys([*(name for name in weakest if name in means), *means])
        return {n: means[n] for n in names if any(e.has_scores_for(means[n]) for e in self.charted)}

    def title_of(self, corruption: str) -> str:
        """Return a corruption's name in a row. An extra one says so, with any other severities."""
        extra = self.comparison.extra_scopes.get(corruption)
        if extra is None:
            return long_title(corruption)
        is_alike = extra.severities == self.scope.common_severities
        levels = "" if is_alike else f", {severities_text(extra.severities)}"
        return f"{long_title(corruption)} (extra{levels})"

    @cached_property
    def by_corruption(self) -> Grid | None:
        """A row for each corruption. Its columns are the models or, for one, the severities."""
        if not self.corruptions:
            return None
        corner = self.comparison.metric.title
        if len(self.entries) == 1:
            return replace(self._corruption_table.grid, corner=f"{corner} under")
        return self._corruption_table.grid.transposed(f"{corner} under")

    @cached_property
    def _corruption_table(self) -> Table:
        if len(self.entries) == 1:
            return self._by_severity(self.entries[0])
        columns = {
            Column(name, self.title_of(name)): _without_deviation(mean)
            for name, mean in self.corruptions.items()
        }
        rows = [row_of(entry, columns, self.comparison) for entry in self.charted]
        return Table("", "Model", list(columns), rows, [], style=self._style)

    def _by_severity(self, entry: Entry) -> Table:
        """One model's table. A condition with very few sampled images is not shown alone."""
        levels = entry.severities if len(entry.severities) > 1 and not entry.is_thin else []

        def columns_of(name: str) -> Columns:
            own = {
                Column(str(n), f"Severity {n}" if n == levels[0] else str(n)): scored(
                    mean_of(at_severities([name], [n]))
                )
                for n in levels
            }
            return own | with_interval(Column("mean", "Mean"), scored(self.corruptions[name]))

        by_name = {name: columns_of(name) for name in self.corruptions}
        rows = [
            Row(self.title_of(name), {column.key: make(entry) for column, make in own.items()})
            for name, own in by_name.items()
        ]
        columns = list(next(iter(by_name.values())))
        return Table("", "", columns, rows, [], style=self._style).trimmed()

    @property
    def doubts(self) -> list[str]:
        return notes.doubt_notes(self.entries)

    @property
    def caveats(self) -> list[str]:
        """What a reader must know before trusting the ranking."""
        comparison, entries = self.comparison, self.entries
        own = self.verdict.caveats if self.verdict else []
        says_data = any(EXTRA_DATA in caveat for caveat in own)
        marks = [
            (e.label, [m for m in e.marks if m != EXTRA_DATA or not says_data]) for e in entries
        ]
        return [
            *own,
            *notes.unlike_classes_note(comparison),
            *mark_notes(marks),
            *self._left_out(),
            *notes.scope_notes(comparison),
            *notes.training_notes(entries),
            *notes.sample_notes(entries),
            *itertools.islice(notes.interval_warning(comparison), 1),  # one reason is enough
        ]

    def _left_out(self) -> Iterator[str]:
        """Say why each entry that is listed after the contenders is not among them."""
        contenders = self.comparison.ranking.contenders
        labels = defaultdict(list)
        for entry in (own for own in self.entries if contenders and own not in contenders):
            labels[_why_left_out(entry)].append(entry.label)
        for reason, own in labels.items():
            has, is_ = ("has", "is") if len(own) == 1 else ("have", "are")
            lack = f"{has} {reason}, and " if reason else ""
            yield f"{listed(own)} {lack}{is_} left out of the ranking."

    @property
    def terms(self) -> list[str]:
        """The definitions of the ranking's other columns."""
        keys = {column.key for column in self._ranking_table.columns}
        baseline = self.comparison.baseline
        applies = {
            definitions.FOREGROUND_DEFINITION: "foreground_share" in keys,
            definitions.RETENTION_DEFINITION: "retention" in keys,
            f"Gains are over {baseline and baseline.label}, on the same images.": bool(baseline),
            UNCLEAR_NOTE: any(w and not w.is_clear for w in self.weaknesses),
        }
        return [*(text for text, is_so in applies.items() if is_so), *spread_notes(self.entries)]

    @property
    def corruption_notes(self) -> list[str]:
        """What the scores by corruption leave out, and how far they can be trusted."""
        if not self.corruptions:
            return []
        found = list(notes.extras_notes(self.comparison))
        if len(self.entries) > 1 or not self.entries[0].is_thin:
            found += notes.margin_notes(self._corruption_table, "by corruption ")
        if len(self.charted) < len(self.entries):
            found.append(f"Only the first {len(self.charted)} models are shown by corruption.")
        return found

    @property
    def notes(self) -> list[str]:
        """The definitions, and where the scores come from."""
        paragraphs = [
            self.corruption_notes,
            [*definitions.metric_definitions(self.comparison), *self.terms],
            [notes.settings_note(self.entries), *notes.identity_notes(self.comparison)],
        ]
        return [" ".join(paragraph) for paragraph in paragraphs if paragraph]

    @property
    def more(self) -> str:
        """A sentence that names the other tables that these results have."""
        measured = {
            key for entry in self.entries for run in entry.runs for key in run.measured_totals
        }
        applies = {
            "attacks": any(entry.attacks for entry in self.entries),
            "confidence": "confidence" in measured,
            "boundaries": "boundary" in measured,
            "summary": True,
            "severities": bool(self.corruptions),
            "classes": True,
        }
        return (
            f"For more, add --table with one of: {', '.join(n for n, a in applies.items() if a)}."
        )


def _without_deviation(statistic: Statistic) -> CellMaker:
    return lambda entry: replace(entry.estimate(statistic), deviation=nan)


def _why_left_out(entry: Entry) -> str:
    """Return what a partial entry has. Any other entry's marks or doubts give the reason."""
    if entry.is_barred or entry.why_apart:
        return ""
    if not entry.has(entry.scope):
        return "none of the paper's corruptions"
    return "no clean score" if entry.scope.is_full else f"only {entry.scope.count_text}"
