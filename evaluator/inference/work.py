"""The work of one run: the pairs that it must count, and the earlier counts that they join."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evaluator.accumulator import Accumulator, joined
from evaluator.attacks import Attack
from evaluator.measures.measure import Arrays, Measure
from evaluator.plan import Plan
from evaluator.results.data import ResultData
from evaluator.sampling import WHOLE, Deal
from manifests.benchmark import Benchmark
from manifests.conditions import CLEAN
from manifests.imaging.images import IGNORE


@dataclass(frozen=True)
class KeptCounts:
    """The part of an earlier result that is still valid. By default, there is none."""

    arrays: dict[str, Arrays] = field(default_factory=dict)
    samples: dict[str, int] = field(default_factory=dict)  # the sample size K of each of those
    digests: dict[str, str] = field(default_factory=dict)
    attacks: tuple[Attack, ...] = ()
    wrong_boundaries: tuple[str, ...] = ()  # conditions whose Boundary IoU must be counted again

    @classmethod
    def of(cls, earlier: ResultData, benchmark: Benchmark) -> "KeptCounts":
        """Keep the conditions whose images are still those that the earlier run saw."""
        ours, theirs = benchmark.manifest.digests, earlier.digests

        def has_same_images(name: str) -> bool:
            images = name if name in earlier.counts else CLEAN.name  # an attack starts from those
            if images in ours and images in theirs:
                return ours[images] == theirs[images]
            return benchmark.manifest.description.reproducible  # as on demand, where the id decides

        arrays = {name: own for name, own in earlier.arrays.items() if has_same_images(name)}
        # Release 0.3.0 counted boundaries wrongly only where a label has ignored pixels.
        old = tuple(name for name in earlier.old_boundaries if name in arrays)
        labels = map(benchmark.label, benchmark.ids[: earlier.images] if old else ())
        return cls(
            arrays=arrays,
            samples={name: earlier.samples.get(name, WHOLE) for name in arrays},
            digests={name: digest for name, digest in theirs.items() if name in arrays},
            attacks=tuple(attack for attack in earlier.attack_settings if attack.name in arrays),
            wrong_boundaries=old if any((label == IGNORE).any() for label in labels) else (),
        )


@dataclass(frozen=True)
class Work:
    """What a run has left to do. `ResultStore.missing` makes it, and `commit` takes it back.

    A sample of size K gives each image its first K conditions, in an order that `schedule` fixes.
    So a range of those positions says which images are missing from a condition.

    Attributes:
        positions: That range for each requested condition and attack.
        measures: What is counted: the requested measures, and any that the earlier result has.
        attacks: The requested attacks, by name.
    """

    schedule: Deal
    positions: Mapping[str, range]
    measures: Sequence[Measure]
    attacks: Mapping[str, Attack]
    kept: KeptCounts

    @property
    def plan(self) -> Plan:
        """The (image, condition) pairs to count."""
        return Plan.of_turns(self.schedule, self.positions)

    @property
    def samples(self) -> dict[str, int]:
        """The final sample size of each condition that will lack some images. None shrinks."""
        kept = self.kept.samples
        reached = {name: max(own.stop, kept.get(name, 0)) for name, own in self.positions.items()}
        return self.schedule.incomplete(kept | reached)

    def arrays_with(self, counts: Accumulator) -> dict[str, Arrays]:
        """Return the arrays of every condition, given the counts of the plan."""
        arrays = dict(self.kept.arrays)
        for name in counts.plan.conditions:
            new = self.positions[name]
            if new.start:
                is_kept = self.schedule.turns(name)[self.schedule.rows(name, new.stop)] < new.start
                arrays[name] = joined(arrays[name], counts.of(name), is_kept)
            elif new.stop >= self.kept.samples.get(name, 0):  # or it was run only for its masks
                arrays[name] = counts.of(name)
        return arrays
