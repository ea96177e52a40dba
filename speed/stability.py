"""How well stability, which needs no labels, ranks conditions and models against the true mIoU.

Stability is measured as a user would, on some of the validation photographs in SOURCE, a download
of Pascal-Person-Part. The mIoU is that of a result on Pascal-Person-Part-C. Each MODEL is a name
with a shipped result, a training's folder with its result.h5, or MODEL=RESULT.
"""

import itertools
from pathlib import Path

import click
from scipy.stats import spearmanr

import benchmark_builder
import evaluator
from evaluator.baselines import baseline_file
from manifests.sources.datasets import load_dataset
from manifests.sources.splits import find_samples
from manifests.support.commands import EXISTING_FOLDER, OUTPUT_FOLDER


def with_its_result(text: str) -> tuple[str, evaluator.Result]:
    model, _, result = text.partition("=")
    return model, evaluator.read_result(result or baseline_file(model) or Path(model, "result.h5"))


@click.command(help=__doc__)
@click.argument("source", type=EXISTING_FOLDER)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--images", default=200)
@click.option("--sample", default=2)
@click.option("--out", type=OUTPUT_FOLDER, default="out/stability", help="Keeps its work.")
def main(source: Path, models: tuple[str, ...], images: int, sample: int, out: Path) -> None:
    samples = find_samples(load_dataset("pascal-person-part"), source)
    ids = [found.id for found in samples[:: len(samples) // images][:images]]
    out.mkdir(parents=True, exist_ok=True)
    (out / "ids.txt").write_text("\n".join(ids))
    options = {"ids": out / "ids.txt", "out": out / "benchmark", "container": "on-demand"}
    bench = benchmark_builder.build("photos", source=samples[0].image.parent, **options)
    means = []
    for model, labelled in map(with_its_result, models):
        result = evaluator.run(bench, model, name=labelled.name, sample=sample, out=f"{out}/")
        ours, true = result.scores(), labelled.scores()
        by_corruption = spearmanr(ours.by_corruption, true.by_corruption).statistic
        by_condition = spearmanr(ours.values[1:], true.values[1:]).statistic
        print(
            f"{labelled.name}: stability_c {ours.corrupted:.1f}, mIoU_c {true.corrupted:.1f}, "
            f"retention {true.retention:.1f}. Spearman's correlation over the 16 corruptions "
            f"{by_corruption:.2f}, and over the 80 conditions {by_condition:.2f}."
        )
        means.append((ours.corrupted, true.corrupted, true.retention))
    pairs = list(itertools.combinations(means, 2))
    for place, title in ((1, "mIoU_c"), (2, "retention")):
        alike = sum((a[0] > b[0]) == (a[place] > b[place]) for a, b in pairs)
        print(f"Stability orders {alike} of {len(pairs)} pairs of models as {title} does.")


if __name__ == "__main__":
    main()
