"""The rules for which models are ranked and in what order, shared by reports and the site."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from evaluator.metrics.segmentation import number
from evaluator.reports.entry import Entry
from evaluator.reports.scope import FULL, Scope


class Status(IntEnum):
    """Whether a model is in the main ranking, or why not. The site lists them in this order."""

    RANKED = auto()
    # Models that trained on the test corruptions, or on the test images, have their own rankings.
    SEEN_CORRUPTIONS = auto()
    SEEN_IMAGES = auto()
    BARRED = auto()  # a failed sanity check shows that the scores are meaningless
    PARTIAL = auto()

    @property
    def has_ranks(self) -> bool:
        """Whether models with this status get rank numbers. Barred and partial results do not."""
        return self not in (Status.BARRED, Status.PARTIAL)


class RankingSection(NamedTuple):
    """The key of one section of a ranking: the status and the conditions that its models share."""

    status: Status
    scope: Scope


@dataclass(frozen=True, eq=False)
class Standing:
    """One model's position within its section of the ranking."""

    entry: Entry
    section: RankingSection
    rank: int | None  # equal scores share a rank; barred and partial results have None
    below: Entry | None  # the next model down in the same section


class Ranking:
    """The order of the models on one benchmark, by their mean score under corruption.

    Attributes:
        sections: The models' standings in each section, best first. A section holds the models that
            have the same `Status` and the same conditions.
        contenders: The models among which a report names the winner, best first. They are the
            models in the main ranking or, if there are none, the partial results that are otherwise
            valid.
        scope: The conditions on which the contenders are compared. These are all 80 if a contender
            has them all. Otherwise they are the `shared` conditions, over which the tables also
            take their mean.
    """

    def __init__(self, entries: Sequence[Entry], shared: Scope) -> None:
        by_section = itertools.groupby(sorted(entries, key=_section_order), _section_of)
        self.sections = {section: _standings(section, [*own]) for section, own in by_section}

        self._valid = [
            entry for entry in entries if not (entry.is_disqualified or entry.why_ranked_separately)
        ]
        valid = [entry for entry in self._valid if entry.has(entry.scope)]
        ranked = [entry for entry in valid if self.is_ranked(entry)]
        with_all_80 = [entry for entry in valid if entry.has(FULL)]  # includes --limit runs
        # A trial run of a few conditions must not narrow the comparison of models that have all 80.
        self.scope = FULL if with_all_80 else shared
        on_scope = [entry for entry in valid if entry.has(self.scope)]
        self.contenders = _best_first(ranked or on_scope, self.scope)

    def contenders_on(self, scope: Scope) -> list[Entry]:
        """Return the eligible models that have all the conditions of `scope`, best first.

        The scope is typically one extra corruption. Partial results are included only if fewer than
        two models in the main ranking have those conditions.
        """
        valid = [entry for entry in self._valid if entry.has(scope)]
        ranked = [entry for entry in valid if self.is_ranked(entry)]
        return _best_first(ranked if len(ranked) > 1 else valid, scope)

    @property
    def standings(self) -> list[Standing]:
        """Every model's position in the ranking, as one list in the order of the sections."""
        return [standing for own in self.sections.values() for standing in own]

    def is_ranked(self, entry: Entry) -> bool:
        """Tell whether a model is in the main ranking, and so may be shown as the best."""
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
    """Return a sort key that orders sections by status, and then with the most conditions first."""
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
