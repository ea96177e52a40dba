"""The default report for one benchmark: the conclusion, the ranking and scores by corruption."""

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
from evaluator.reports.grid import ColumnHeading, Grid
from evaluator.reports.marks import EXTRA_DATA, mark_notes
from evaluator.reports.numbers import MISSING
from evaluator.reports.scope import CLEAN_SCORE, Scope, Statistic, mean_of, severities_text
from evaluator.reports.table import BOLD_NOTE, Column, Row, Style, Table
from evaluator.reports.titles import listed, long_title
from evaluator.reports.verdict import verdict_of
from evaluator.reports.weakness import UNCLEAR_NOTE, weakness_of
from manifests.conditions import at_severities

MOST_MODELS = 8  # the most models that the table and charts by corruption show
WEAKEST = ColumnHeading("Weakest under", is_text=True)


class Overview:
    """The contents of one benchmark's default report, which text, Markdown and HTML all render.

    Attributes:
        contenders: The models that compete for first place, best first. If no result has any of the
            paper's corruptions, they are ranked on the first extra corruption.
        entries: The contenders, followed by all the other models.
    """

    def __init__(self, comparison: Comparison, style: Style) -> None:
        self.comparison = comparison
        self.title = f"{comparison.heading}, {comparison.images:,} images"
        self.verdict = verdict_of(comparison)
        ranking = comparison.ranking
        self.scope = ranking.scope
        self.contenders = ranking.contenders
        if not any(entry.has(entry.scope) for entry in comparison.entries):
            extras = comparison.extra_scopes.values()
            self.contenders = next(map(ranking.contenders_on, extras), [])
        everyone = (standing.entry for standing in ranking.standings)
        self.entries = list(dict.fromkeys([*self.contenders, *everyone]))
        self.weaknesses = [weakness_of(entry, comparison) for entry in self.entries]
        self._style = style

    @property
    def opening(self) -> str:
        """The report's first paragraph: the benchmark's name, and which model is most robust."""
        return f"{self.title}. {self.verdict.answer if self.verdict else ''}".rstrip()

    @cached_property
    def ranking(self) -> Grid:
        """The ranking table, with a row for each model and its mean corrupted score first."""
        grid = self._ranking_table.grid
        if not any(self.weaknesses):
            return grid
        return grid.with_column(WEAKEST, [w.title if w else MISSING for w in self.weaknesses])

    @property
    def ranking_keys(self) -> list[str]:
        """The key of each column of the ranking table, as CSV output would name it."""
        keys = [column.key for column in self._ranking_table.columns]
        return keys + ["weakest"] * any(self.weaknesses)

    @cached_property
    def _ranking_table(self) -> Table:
        comparison = self.comparison
        columns = self._mean_columns(self.scope, comparison.mean_heading(self.scope), "Gain")
        for other in (scope for scope in comparison.shown_scopes if scope != self.scope):
            heading = comparison.mean_heading(other) if other.is_full else "Subset mean"
            columns |= self._mean_columns(
                other,
                heading,
                f"Gain in {heading}" if other.is_full else "Subset gain",
                has_interval=False,
            )
        if not comparison.has(self.scope):
            for name, extra in comparison.extra_scopes.items():
                columns[Column(name, long_title(name))] = scored(extra.mean)
        columns |= clean_columns(comparison)
        if not comparison.metric.is_stability:
            retention = {Column("retention", "Retention"): scored(self.scope.retention)}
            columns |= self._gain_columns("clean", "Clean gain", CLEAN_SCORE) or retention
        rows = [row_of(entry, columns, comparison) for entry in self.entries]
        style = self._style._replace(margins="none")
        return replace(
            Table("", "Model", list(columns), rows, [], style=style).trimmed(), rows=rows
        )

    def _mean_columns(
        self, scope: Scope, heading: str, gain_heading: str, *, has_interval: bool = True
    ) -> Columns:
        """Return columns for a mean and either its gain over the baseline or its interval."""
        column, make = Column(scope.mean_key, heading), scored(scope.mean)
        gains = self._gain_columns(column.key, gain_heading, scope.mean)
        return with_interval(column, make) if has_interval and not gains else {column: make} | gains

    def _gain_columns(self, key: str, heading: str, statistic: Statistic) -> Columns:
        baseline = self.comparison.baseline
        if not (baseline and baseline.has_scores_for(statistic)):
            return {}
        return {
            column._replace(heading="Gain's interval") if column.is_interval else column: make
            for column, make in gain_columns(key, heading, statistic, baseline, group="").items()
        }

    @cached_property
    def _scored(self) -> list[Entry]:
        means = self.comparison.corruption_means.values()
        return [entry for entry in self.entries if any(map(entry.has_scores_for, means))]

    @property
    def charted(self) -> list[Entry]:
        """The best models, up to `MOST_MODELS`, whose scores are shown for each corruption."""
        return self._scored[:MOST_MODELS]

    @cached_property
    def corruptions(self) -> dict[str, Statistic]:
        """A `Statistic` for each corruption's mean, sorted with the best model's lowest first."""
        if not self.charted:
            return {}
        means = self.comparison.corruption_means
        weakest = self.comparison.weakest_first(self.charted[0])
        names = dict.fromkeys([*(name for name in weakest if name in means), *means])
        return {n: means[n] for n in names if any(e.has_scores_for(means[n]) for e in self.charted)}

    def title_of(self, corruption: str) -> str:
        """Return a corruption's row label, which says if it is an extra or has other severities."""
        levels = self.comparison.corruption_scopes[corruption].severities
        remarks = ["extra"] * (corruption in self.comparison.extra_scopes)
        remarks += [severities_text(levels)] * (levels != self.scope.severities)
        return long_title(corruption) + (f" ({', '.join(remarks)})" if remarks else "")

    @cached_property
    def by_corruption(self) -> Grid | None:
        """The table with a row for each corruption, or None if no corruption was run.

        It has a column for each model or, if there is only one model, for each severity.
        """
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
        """Return one model's table of corruption by severity. A tiny sample gets only means."""
        levels = entry.severities if len(entry.severities) > 1 and not entry.has_few_images else []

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
    def severity_notes(self) -> list[str]:
        """The note on the margin of error of per-severity scores, in a report on a single model."""
        if len(self.entries) > 1 or not self.corruptions or self.entries[0].has_few_images:
            return []
        return notes.margin_notes(self._corruption_table, "at one severity ")

    @property
    def bold_notes(self) -> list[str]:
        """The note that explains bold scores, if the ranking has any."""
        return [BOLD_NOTE] if self._ranking_table.has_bold else []

    @property
    def doubts(self) -> list[str]:
        """A note for each model's failed sanity checks and warnings."""
        return notes.doubt_notes(self.entries)

    @property
    def caveats(self) -> list[str]:
        """The warnings to print under the ranking, such as which models are left out or sampled."""
        entries = self.entries
        marks = [(e.label, [mark for mark in e.marks if mark != EXTRA_DATA]) for e in entries]
        return [
            *(self.verdict.caveats if self.verdict else []),
            *mark_notes(marks),
            *self._left_out(),
            *notes.scope_notes(self.comparison),
            *notes.sample_notes(entries),
            *notes.caveats_on(self.comparison),
        ]

    def _left_out(self) -> Iterator[str]:
        """Yield sentences that say which models are left out of the ranking, and why."""
        labels = defaultdict(list)
        for entry in (own for own in self.entries if self.verdict and own not in self.contenders):
            labels[_why_left_out(entry)].append(entry.label)
        for reason, own in labels.items():
            has, is_ = ("has", "is") if len(own) == 1 else ("have", "are")
            lack = f"{has} {reason}, and " if reason else ""
            yield f"{listed(own)} {lack}{is_} left out of the ranking."

    @property
    def terms(self) -> list[str]:
        """The definitions of the ranking table's secondary columns, such as retention and gain."""
        keys = {column.key for column in self._ranking_table.columns}
        name = self.comparison.baseline and self.comparison.baseline.label
        applies = {
            definitions.FOREGROUND_DEFINITION: "foreground_share" in keys,
            definitions.RETENTION_DEFINITION: "retention" in keys,
            f"Gains are over {name}, on the same images.": bool(name),
            UNCLEAR_NOTE: any(w and not w.is_clear for w in self.weaknesses),
        }
        return [*(text for text, is_so in applies.items() if is_so), *spread_notes(self.entries)]

    @property
    def corruption_notes(self) -> list[str]:
        """The notes under the scores by corruption: what is left out, and the margin of error."""
        if not self.corruptions:
            return []
        found = list(notes.extras_notes(self.comparison))
        if len(self.entries) > 1:
            found += notes.margin_notes(self._corruption_table, "by corruption ")
        if len(self.charted) < len(self._scored):
            found.append(f"Only the best {MOST_MODELS} models are shown by corruption.")
        return found

    @property
    def notes(self) -> list[str]:
        """The closing paragraphs: margins of error, definitions, test settings and benchmark id."""
        paragraphs = [
            [*self.corruption_notes, *self.severity_notes],
            [*definitions.metric_definitions(self.comparison), *self.terms],
            [notes.settings_note(self.entries), *notes.identity_notes(self.comparison)],
        ]
        return [" ".join(paragraph) for paragraph in paragraphs if paragraph]


def _without_deviation(statistic: Statistic) -> CellMaker:
    return lambda entry: replace(entry.estimate(statistic), deviation=nan)


def _why_left_out(entry: Entry) -> str:
    """Return a phrase on why a partial result is unranked, such as `no clean score`.

    The phrase is empty for a model that is disqualified or ranked separately, because its tags or
    warnings already give the reason.
    """
    if entry.is_disqualified or entry.why_ranked_separately:
        return ""
    if not entry.has(entry.scope):
        return "none of the paper's corruptions"
    return "no clean score" if entry.scope.is_full else f"only {entry.scope.count_text}"
