"""What a run adds to the counts that its result already holds."""

from collections.abc import Callable, Iterable, Sequence

from evaluator.accumulator import Accumulator, joined
from evaluator.measures.measure import Arrays, Measure
from evaluator.plan import Plan
from evaluator.sampling import WHOLE, Deal, Samples


class Growth:
    """Brings some conditions up to a sample, or to the whole. No condition ends with less.

    Args:
        deal: Of the run's images.
        known: The earlier arrays that still hold, by condition.
        samples: The K of those that are sampled.
    """

    def __init__(self, deal: Deal, known: dict[str, Arrays], samples: Samples) -> None:
        self.deal = deal
        self.known = known
        self.held = {name: samples.get(name, WHOLE) for name in known}
        self.turns: dict[str, range] = {}

    def plan(
        self,
        names: Iterable[str],
        sample: int,
        measures: Sequence[Measure],
        has_masks: Callable[[str, int], bool],
    ) -> Plan:
        """The turns after those that are held, unless those lack a measure or their masks.

        `has_masks` says whether a condition's masks of a sample are saved, or are not wanted.
        """
        for name in names:
            held = self.held.get(name, 0)
            if not held or self.lacking([name], measures):
                self.turns[name] = range(max(held, sample))
            else:
                self.turns[name] = range(held if has_masks(name, min(held, sample)) else 0, sample)
        return Plan.of_turns(self.deal, self.turns)

    def lacking(self, names: Iterable[str], measures: Sequence[Measure]) -> list[str]:
        """Those that are held, but without one of the measures."""
        held = (name for name in names if name in self.known)
        return [n for n in held if any(measure.name not in self.known[n] for measure in measures)]

    def grown(self, counted: Accumulator) -> tuple[dict[str, Arrays], dict[str, int]]:
        """Every condition's arrays once the plan is counted, and the K of the sampled ones."""
        arrays = dict(self.known)
        for name in counted.plan.conditions:
            turns = self.turns[name]
            if turns.start:
                is_known = self.deal.turns(name)[self.deal.rows(name, turns.stop)] < turns.start
                arrays[name] = joined(self.known[name], counted.of(name), is_known)
            elif turns.stop >= self.held.get(name, 0):  # or it was run only for its masks
                arrays[name] = counted.of(name)
        reached = {name: max(t.stop, self.held.get(name, 0)) for name, t in self.turns.items()}
        return arrays, self.deal.incomplete(self.held | reached)
