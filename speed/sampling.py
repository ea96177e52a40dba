"""Measure the error of a sampled run's estimate, and the coverage of the 95% intervals.

The images of two full runs serve as the population. Each trial draws a benchmark from that
population with replacement, and then takes a sample of that benchmark.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

import evaluator
from evaluator.baselines import SHIPPED
from evaluator.metrics.counts import Counts
from evaluator.metrics.jackknife import margin, why_no_intervals
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import Metric
from evaluator.results.result import Result
from evaluator.results.totals import replicates_of
from evaluator.sampling import FULL_SAMPLE, sampling_schedule
from manifests.conditions import CONDITIONS_BY_NAME
from manifests.support.commands import EXISTING_FILE
from speed.measuring import ROOT, Targets

RESULTS = (ROOT / "study/bodypix-800.h5", SHIPPED / "resnet18-baseline.h5")
# To simulate rare classes such as LIP's garments, the images are split into three kinds with these
# probabilities, and each kind gets its own foreground classes.
KIND_PROBABILITIES = (0.88, 0.10, 0.02)
SAMPLES_OF_A_BENCHMARK = 10
NO_INTERVAL = "no interval"


class Setting(NamedTuple):
    images: int
    sample: int
    has_rare_classes: bool = False

    def __str__(self) -> str:
        rare = " with rare classes" if self.has_rare_classes else ""
        return f"{self.images:,} images{rare}, K = {self.sample}"


# The largest RMS error that each setting may have, or None if it has no target.
ERRORS = {
    Setting(150, 4): None,
    Setting(1817, 1): 0.3,
    Setting(1817, 4): None,
    Setting(10_000, 1, True): None,
    Setting(10_000, 4, True): 0.2,
}
COVERAGES = [
    *(Setting(images, FULL_SAMPLE) for images in (20, 50, 150, 1817)),
    *(Setting(*pair) for pair in [(20, 4), (20, 16), (50, 2), (150, 1), (150, 4), (1817, 1)]),
]


class Population:
    """One parser's per-image pixel counts from a full run, from which benchmarks are drawn.

    `true` has shape (image, class). `predicted` and `correct` have shape (condition, image, class).
    """

    def __init__(self, result: Result, images: int) -> None:
        self.result = result
        counts = [result.counts[name] for name in CONDITIONS_BY_NAME]
        self.true = counts[0].true[:images]
        self.predicted = np.stack([found.predicted[:images] for found in counts])
        self.correct = np.stack([found.correct[:images] for found in counts])

    def scores(self, rows: np.ndarray, kinds: np.ndarray | None = None) -> Scores:
        """Return the mIoU that a full run would get in each condition on the images in `rows`."""
        true = _split(self.true[rows], kinds).sum(0, dtype=np.int64)
        totals = (
            np.stack([_split(found[rows], kinds).sum(0, dtype=np.int64) for found in part])
            for part in (self.predicted, self.correct)
        )
        return Scores(dict(zip(CONDITIONS_BY_NAME, Metric()(true, *totals), strict=True)))

    def sampled(
        self, ids: tuple[str, ...], rows: np.ndarray, sample: int, kinds: np.ndarray | None = None
    ) -> Result:
        """Return the result of a sampled run on the images in `rows`, as if they had these ids."""
        schedule = sampling_schedule(ids)
        arrays = {}
        for place, name in enumerate(CONDITIONS_BY_NAME):
            own = schedule.rows(name, sample)
            parts = self.true, self.predicted[place], self.correct[place]
            margins = [_split(p[rows[own]], None if kinds is None else kinds[own]) for p in parts]
            arrays[name] = Counts(_confusion_with(*margins), *margins)._asdict()
        description = self.result.description.model_copy(update={"ids": ids})
        samples = schedule.incomplete(dict.fromkeys(arrays, sample))
        return replace(self.result, description=description, arrays=arrays, samples=samples)


def _split(counts: np.ndarray, kinds: np.ndarray | None) -> np.ndarray:
    """Give each kind of image its own copy of the foreground classes in counts (image, class)."""
    if kinds is None:
        return counts
    parts = [counts[:, 1:] * (kinds == kind)[:, None] for kind in range(len(KIND_PROBABILITIES))]
    return np.hstack([counts[:, :1], *parts])


def _confusion_with(*margins: np.ndarray) -> np.ndarray:
    """Make up a confusion matrix with the given true, predicted and correct totals.

    Scores read only those totals, so it does not matter that cells may be negative.
    """
    true, predicted, correct = (part.sum(0, dtype=np.int64) for part in margins)
    matrix = np.diag(correct)
    matrix[1:, 0] = (true - correct)[1:]
    matrix[0, 1:] = (predicted - correct)[1:]
    # The first row and column are too large by the same amount. Move that excess to cell (2, 1),
    # which leaves the totals of classes 1 and 2 unchanged.
    excess = matrix[0].sum() - true[0]
    matrix[[0, 2], [1, 0]] -= excess
    matrix[2, 1] += excess
    return matrix


def _fresh_ids(images: int, random: np.random.Generator) -> tuple[str, ...]:
    first = int(random.integers(1 << 40))
    return tuple(map(str, range(first, first + images)))


def errors(population: Population, setting: Setting, draws: int) -> Iterator[float]:
    """Yield each trial's error: the sampled estimate of mIoU_c minus the full run's value."""
    random = np.random.default_rng(setting)
    for _ in range(draws // SAMPLES_OF_A_BENCHMARK):
        rows = random.integers(len(population.true), size=setting.images)
        kinds = None
        if setting.has_rare_classes:
            kinds = random.choice(len(KIND_PROBABILITIES), setting.images, p=KIND_PROBABILITIES)
        exact = population.scores(rows, kinds).corrupted
        for _ in range(SAMPLES_OF_A_BENCHMARK):
            ids = _fresh_ids(setting.images, random)
            yield population.sampled(ids, rows, setting.sample, kinds).scores().corrupted - exact


def coverages(populations: Sequence[Population], setting: Setting, draws: int) -> dict[str, float]:
    """Return the percentage of intervals that contain the population's value, by kind of score.

    A small benchmark gets no intervals if one of its classes is in too few images. Such benchmarks
    are counted under `NO_INTERVAL`, and are left out of the other percentages.
    """
    random = np.random.default_rng(setting)
    everyone = np.arange(len(populations[0].true))
    truths = [population.scores(everyone) for population in populations]
    held: dict[str, list[np.ndarray]] = {}
    for _ in range(draws):
        rows = random.choice(everyone, setting.images)
        ids = _fresh_ids(setting.images, random)
        results = [population.sampled(ids, rows, setting.sample) for population in populations]
        is_withheld = bool(why_no_intervals(results[0].true_pixels, results[0].classes, Metric()))
        held.setdefault(NO_INTERVAL, []).append(np.array(is_withheld))
        if is_withheld:
            continue
        misses, replicates = [], []
        for result, truth in zip(results, truths, strict=True):
            scores, found = result.scores(), replicates_of(result, Metric())
            misses.append(Scores({name: scores[name] - truth[name] for name in scores}))
            replicates.append(found)
            cases = {
                f"mIoU_c of {result.name}": (misses[-1].corrupted, found.corrupted),
                "a corruption": (misses[-1].by_corruption, found.by_corruption.T),
                "a condition": (misses[-1].values[1:], found.values.T[1:]),
            }
            for what, (miss, own) in cases.items():
                held.setdefault(what, []).append(abs(miss) <= margin(own))
        gain, own = (first.corrupted - second.corrupted for first, second in (misses, replicates))
        held.setdefault("their paired gain", []).append(abs(gain) <= margin(own))
    return {what: 100 * float(np.mean(found)) for what, found in held.items()}


@click.command(help=__doc__)
@click.option(
    "--results",
    nargs=2,
    type=EXISTING_FILE,
    default=RESULTS,
    help="The result files of two full runs.",
)
@click.option("--draws", default=1000)
def main(results: tuple[Path, Path], draws: int) -> None:
    targets = Targets()
    found = [evaluator.read_result(path) for path in results]
    images = min(result.images for result in found)
    for result in found:
        for setting, most in ERRORS.items():
            misses = np.array(list(errors(Population(result, result.images), setting, draws // 2)))
            what = f"{result.name}, {setting}: bias {misses.mean():+.2f}, RMS error"
            rms = float(np.sqrt(np.square(misses).mean()))
            targets.at_most(what, rms, most) if most else print(f"       {what}: {rms:.2f}")
    populations = [Population(result, images) for result in found]
    for setting in COVERAGES:
        for what, share in coverages(populations, setting, draws).items():
            if what == NO_INTERVAL:
                print(f"       {setting}, benchmarks with no intervals, in per cent: {share:.1f}")
            elif what.startswith("a "):
                print(f"       {setting}, coverage in per cent for {what}: {share:.1f}")
            else:
                targets.between(f"{setting}, coverage in per cent for {what}", share, 92, 98)
    targets.exit()


if __name__ == "__main__":
    main()
