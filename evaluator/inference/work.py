"""The (image, condition) pairs that a run still has to count, and the earlier counts it keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evaluator.accumulator import Accumulator, joined
from evaluator.attacks import Attack
from evaluator.measures.measure import Arrays, Measure
from evaluator.plan import Plan
from evaluator.results.data import ResultData
from evaluator.sampling import FULL_SAMPLE, SamplingSchedule
from manifests.benchmark import Benchmark
from manifests.imaging.images import IGNORE


@dataclass(frozen=True)
class KeptCounts:
    """The counts that a run keeps from the earlier result that it extends. The default is empty."""

    arrays: dict[str, Arrays] = field(default_factory=dict)
    samples: dict[str, int] = field(default_factory=dict)  # each kept condition's sample size K
    digests: dict[str, str] = field(default_factory=dict)
    attacks: tuple[Attack, ...] = ()
    wrong_boundaries: tuple[str, ...] = ()  # conditions whose Boundary IoU must be counted again

    @classmethod
    def of(cls, earlier: ResultData, benchmark: Benchmark) -> "KeptCounts":
        """Collect the counts, sample sizes, digests and attacks of the result to extend."""
        # Release 0.3.0 counted boundaries wrongly only where a label has ignored pixels.
        old = earlier.old_boundaries
        labels = map(benchmark.label, benchmark.ids[: earlier.images] if old else ())
        return cls(
            arrays=earlier.arrays,
            samples={name: earlier.samples.get(name, FULL_SAMPLE) for name in earlier.arrays},
            digests={n: digest for n, digest in earlier.digests.items() if n in earlier.arrays},
            attacks=earlier.attack_settings,
            wrong_boundaries=old if any((label == IGNORE).any() for label in labels) else (),
        )


@dataclass(frozen=True)
class Work:
    """The work that a run has left to do, with the earlier counts that it will be merged with.

    `ResultStore.missing` creates it, and `ResultStore.commit` uses it to build the result.

    Attributes:
        schedule: Assigns each image one of the 80 corrupted conditions in each round. A sample of
            size K is the first K rounds, so a range of rounds selects a condition's missing images.
        rounds: The range of rounds still to run, for each requested condition and attack.
        measures: The requested measures, and any others that the earlier result has.
        attacks: The requested attacks, by name.
        kept: The counts that are kept from the earlier result.
    """

    schedule: SamplingSchedule
    rounds: Mapping[str, range]
    measures: Sequence[Measure]
    attacks: Mapping[str, Attack]
    kept: KeptCounts

    @property
    def plan(self) -> Plan:
        """The (image, condition) pairs that the run still has to count."""
        return Plan.of_rounds(self.schedule, self.rounds)

    @property
    def samples(self) -> dict[str, int]:
        """The final sample size K of each condition that will still lack some images.

        A condition's sample never becomes smaller than it was in the earlier result.
        """
        kept = self.kept.samples
        reached = {name: max(own.stop, kept.get(name, 0)) for name, own in self.rounds.items()}
        return self.schedule.incomplete(kept | reached)

    def arrays_with(self, counts: Accumulator) -> dict[str, Arrays]:
        """Merge this run's new counts with the earlier ones, and return each condition's arrays."""
        arrays = dict(self.kept.arrays)
        for name in counts.plan.conditions:
            new = self.rounds[name]
            if new.start:
                is_kept = self.schedule.rounds(name)[self.schedule.rows(name, new.stop)] < new.start
                arrays[name] = joined(arrays[name], counts.of(name), is_kept)
            elif new.stop >= self.kept.samples.get(name, 0):  # else it ran only for its masks
                arrays[name] = counts.of(name)
        return arrays
