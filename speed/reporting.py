"""Time reports on many LIP-C-sized results, and a leaderboard site of many demo-sized results."""

import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

import evaluator
from benchmark_builder import build
from evaluator.metrics.counts import Counts
from evaluator.results import storage
from evaluator.results.result import Result
from examples.synthetic_demo import TEST_FIGURES
from examples.synthetic_figures import write_dataset
from manifests.sources.datasets import load_dataset
from manifests.support.console import logger
from speed.measuring import Targets, command

MANY, FEW, LIP_IMAGES = 60, 10, 10_000


def made_up(true: np.ndarray, random: np.random.Generator, least: float) -> Counts:
    """Make up counts that differ for every image. Wrong pixels are predicted as the next class."""
    correct = (true * random.uniform(least, 1, true.shape)).astype(np.uint32)
    wrong = true - correct
    confusion = np.diag(correct.sum(0)) + np.roll(np.diag(wrong.sum(0)), 1, 1)
    return Counts(confusion.astype(np.int64), true, correct + np.roll(wrong, 1, 1), correct)


def write_results(result: Result, true: np.ndarray, count: int, folder: Path) -> list[Path]:
    random, files = np.random.default_rng(0), [folder / f"model-{n}.h5" for n in range(count)]
    folder.mkdir()
    for file in files:
        skill = random.uniform(0.4, 0.9)
        counts = {name: made_up(true, random, skill * random.uniform()) for name in result.counts}
        counts["clean"] = made_up(true, random, skill)
        provenance = result.provenance.model_copy(update={"name": file.stem})
        arrays = {name: own._asdict() for name, own in counts.items()}
        storage.write(replace(result, provenance=provenance, arrays=arrays), file)
    return files


def of_lips_size(result: Result) -> tuple[Result, np.ndarray]:
    """Return a copy of a result with LIP's size and classes, and random ground-truth counts.

    Each image has about six classes.
    """
    dataset, random = load_dataset("lip"), np.random.default_rng(0)
    shape = LIP_IMAGES, len(dataset.classes)
    true = random.integers(1, 9000, shape, np.uint32) * (random.random(shape) < 0.3)
    ids = tuple(f"{index:05}" for index in range(LIP_IMAGES))
    description = result.description.model_copy(update={"dataset": dataset, "ids": ids})
    return replace(result, description=description), true


@click.command(help=__doc__)
def main() -> None:
    targets, logger.disabled = Targets(), True
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        definition = write_dataset(scratch / "source", TEST_FIGURES)
        bench = build(definition, source=definition.parent, out=scratch / "bench")
        assert bench is not None
        result = evaluator.run(bench, lambda image: image[..., 0] // 128)
        write_results(result, result.counts["clean"].true, MANY, scratch / "small")
        site = command("evaluator", "leaderboard", scratch / "small", "--out", scratch / "site")
        targets.at_most(
            f"seconds for a site of {MANY} results of the demo's size", site.seconds, 30
        )

        files = write_results(*of_lips_size(result), MANY, scratch / "large")
        targets.at_most("MB stored for LIP-C's size", files[0].stat().st_size / 1e6, 50)
        few = command("evaluator", "report", *files[:FEW], "--baseline", files[0].stem)
        targets.at_most(f"seconds for a report on {FEW} results with intervals", few.seconds, 10)
        many = command("evaluator", "report", *files, "--baseline", files[0].stem)
        targets.at_most(
            f"MB for a report on {MANY} results, made in {many.seconds:.0f} s", many.megabytes, 2000
        )
    targets.exit()


if __name__ == "__main__":
    main()
