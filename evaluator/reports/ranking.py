"""Which entries may be ranked, and in what order. The answer, the tables and the site share it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from evaluator.metrics.segmentation import number
from evaluator.reports.entry import Entry
from evaluator.reports.scope import FULL, Scope


class Status(IntEnum):
    """Whether an entry is ranked with the others, or why not. A board lists them in this order."""

    RANKED = auto()
    SEEN_CORRUPTIONS = auto()  # these two are ranked only among their own kind
    SEEN_IMAGES = auto()
    BARRED = auto()  # a sanity check shows that its scores mean nothing
    PARTIAL = auto()

    @property
    def has_ranks(self) -> bool:
        return self not in (Status.BARRED, Status.PARTIAL)


class RankingSection(NamedTuple):
    """Entries with the same status and conditions, which are put in order together."""

    status: Status
    scope: Scope


@dataclass(frozen=True, eq=False)
class Standing:
    """An entry's place in its section."""

    entry: Entry
    section: RankingSection
    rank: int | None  # equal scores share one; barred and partial entries have none
    below: Entry | None  # the next in its section


class Ranking:
    """Puts the entries of one comparison in order, by the mean of its metric under corruption.

    Attributes:
        sections: Every entry's standing, by section and with the best first.
        contenders: The entries among which a report names the winner, with the best first. They are
            the ranked ones or, if there is none, the partial ones that are otherwise valid.
        scope: The conditions on which the contenders are compared: all 80 if one of them has those,
            and else the `shared` ones, over which the tables also take their mean.
    """

    def __init__(self, entries: Sequence[Entry], shared: Scope) -> None:
        by_section = itertools.groupby(sorted(entries, key=_section_order), _section_of)
        self.sections = {section: _standings(section, [*own]) for section, own in by_section}

        self._valid = [
            entry for entry in entries if not (entry.is_disqualified or entry.why_ranked_separately)
        ]
        valid = [entry for entry in self._valid if entry.has(entry.scope)]
        ranked = [entry for entry in valid if self.is_ranked(entry)]
        whole = [entry for entry in valid if entry.has(FULL)]  # such as runs with --limit
        # A trial of a few conditions must not decide between models that have them all.
        self.scope = FULL if whole else shared
        on_scope = [entry for entry in valid if entry.has(self.scope)]
        self.contenders = _best_first(ranked or on_scope, self.scope)

    def contenders_on(self, scope: Scope) -> list[Entry]:
        """Return the valid entries that have these conditions, such as an extra's, best first.

        Partial ones count only where there are not two ranked ones to compare.
        """
        valid = [entry for entry in self._valid if entry.has(scope)]
        ranked = [entry for entry in valid if self.is_ranked(entry)]
        return _best_first(ranked if len(ranked) > 1 else valid, scope)

    @property
    def standings(self) -> list[Standing]:
        """Every entry's standing, section by section."""
        return [standing for own in self.sections.values() for standing in own]

    def is_ranked(self, entry: Entry) -> bool:
        """Tell whether an entry is in the main ranking, and so may be printed as the best."""
        return _section_of(entry).status == Status.RANKED


def _section_of(entry: Entry) -> RankingSection:
    applies = {
        Status.PARTIAL: entry.is_partial,
        Status.BARRED: entry.is_disqualified,
        Status.SEEN_IMAGES: entry.has_seen_images,
        Status.SEEN_CORRUPTIONS: entry.has_seen_corruptions,
    }
    return RankingSection(
        next((s for s, is_so in applies.items() if is_so), Status.RANKED), entry.scope
    )


def _section_order(entry: Entry) -> tuple[object, ...]:
    """Sections go by status, and then those with the most conditions come first."""
    status, scope = _section_of(entry)
    return status, -len(scope.conditions), scope.conditions


def _score(entry: Entry, scope: Scope) -> float:
    return number(scope.mean(entry.scores)) or 0.0


def _best_first(entries: Sequence[Entry], scope: Scope) -> list[Entry]:
    return sorted(entries, key=lambda entry: (-_score(entry, scope), entry.label))


def _standings(section: RankingSection, entries: Sequence[Entry]) -> list[Standing]:
    ordered = _best_first(entries, section.scope)
    scores = [_score(entry, section.scope) for entry in ordered]
    return [
        Standing(
            entry,
            section,
            rank=1 + scores.index(score) if section.status.has_ranks else None,
            below=None if section.status == Status.BARRED else below,
        )
        for entry, score, below in zip(ordered, scores, [*ordered[1:], None], strict=True)
    ]
