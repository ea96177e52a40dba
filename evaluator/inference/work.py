"""The work of one run: the pairs that it must count, and the earlier counts that they join."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evaluator.accumulator import Accumulator, joined
from evaluator.attacks import Attack
from evaluator.measures.measure import Arrays, Measure
from evaluator.plan import Plan
from evaluator.results.data import ResultData
from evaluator.sampling import WHOLE, SamplingSchedule
from manifests.benchmark import Benchmark
from manifests.imaging.images import IGNORE


@dataclass(frozen=True)
class KeptCounts:
    """What a run keeps of the result that it extends. By default, there is none."""

    arrays: dict[str, Arrays] = field(default_factory=dict)
    samples: dict[str, int] = field(default_factory=dict)  # the sample size K of each of those
    digests: dict[str, str] = field(default_factory=dict)
    attacks: tuple[Attack, ...] = ()
    wrong_boundaries: tuple[str, ...] = ()  # conditions whose Boundary IoU must be counted again

    @classmethod
    def of(cls, earlier: ResultData, benchmark: Benchmark) -> "KeptCounts":
        """Take the counts of a result that is being extended."""
        # Release 0.3.0 counted boundaries wrongly only where a label has ignored pixels.
        old = earlier.old_boundaries
        labels = map(benchmark.label, benchmark.ids[: earlier.images] if old else ())
        return cls(
            arrays=earlier.arrays,
            samples={name: earlier.samples.get(name, WHOLE) for name in earlier.arrays},
            digests={n: digest for n, digest in earlier.digests.items() if n in earlier.arrays},
            attacks=earlier.attack_settings,
            wrong_boundaries=old if any((label == IGNORE).any() for label in labels) else (),
        )


@dataclass(frozen=True)
class Work:
    """What a run has left to do. `ResultStore.missing` makes it, and `commit` takes it back.

    `schedule` has each image take the 80 conditions in turn, and a sample of size K is its first K
    turns. So a range of turns says which images are missing from a condition.

    Attributes:
        turns: That range for each requested condition and attack.
        measures: What is counted: the requested measures, and any that the earlier result has.
        attacks: The requested attacks, by name.
    """

    schedule: SamplingSchedule
    rounds: Mapping[str, range]
    measures: Sequence[Measure]
    attacks: Mapping[str, Attack]
    kept: KeptCounts

    @property
    def plan(self) -> Plan:
        """The (image, condition) pairs to count."""
        return Plan.of_rounds(self.schedule, self.rounds)

    @property
    def samples(self) -> dict[str, int]:
        """The final sample size of each condition that will lack some images. None shrinks."""
        kept = self.kept.samples
        reached = {name: max(own.stop, kept.get(name, 0)) for name, own in self.rounds.items()}
        return self.schedule.incomplete(kept | reached)

    def arrays_with(self, counts: Accumulator) -> dict[str, Arrays]:
        """Return the arrays of every condition, given the counts of the plan."""
        arrays = dict(self.kept.arrays)
        for name in counts.plan.conditions:
            new = self.rounds[name]
            if new.start:
                is_kept = self.schedule.rounds(name)[self.schedule.rows(name, new.stop)] < new.start
                arrays[name] = joined(arrays[name], counts.of(name), is_kept)
            elif new.stop >= self.kept.samples.get(name, 0):  # or it was run only for its masks
                arrays[name] = counts.of(name)
        return arrays
