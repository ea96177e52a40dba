"""Measure how well stability, which needs no labels, agrees with mIoU on models and conditions.

SOURCE is a download of Pascal-Person-Part. Stability is measured as a user would measure it, on
some of the validation photographs. Its ranking of models is compared with the mIoU of those same
masks. Its ranking of conditions is compared with a stored result on many more images, which does
not have the same sampling error.
"""

import itertools
import warnings
from pathlib import Path

import click
from scipy.stats import spearmanr

import benchmark_builder
import evaluator
from evaluator.baselines import SHIPPED
from evaluator.inference.saved_predictions import masks_folder_of
from manifests.sources.datasets import load_dataset
from manifests.sources.splits import find_examples
from manifests.support.commands import EXISTING_FOLDER, OUTPUT_FOLDER

DATASET = "pascal-person-part"
# Each model's own input size, and two smaller sizes that make it weaker.
SIZES = {"bodypix": (513, 353, 225), "dinov2-small-pascal": (336, 224, 140)}
STORED = {
    "bodypix": Path(__file__).parents[1] / "study/bodypix-800.h5",
    "dinov2-small-pascal": SHIPPED / "dinov2-small-pascal.h5",
}


def unstamped(masks: Path) -> Path:
    """Return a folder of links to the masks, without their `submission.toml`.

    That file names the unlabelled benchmark, so the masks could not be scored on the labelled one.
    """
    links = masks.with_name(f"{masks.name}-unstamped")
    links.mkdir(exist_ok=True)
    for folder in masks.iterdir():
        if folder.is_dir():
            (links / folder.name).unlink(missing_ok=True)
            (links / folder.name).symlink_to(folder.absolute())
    return links


@click.command(help=__doc__)
@click.argument("source", type=EXISTING_FOLDER)
@click.option("--images", default=200)
@click.option("--sample", default=2)
@click.option(
    "--out",
    type=OUTPUT_FOLDER,
    default="out/stability",
    help="The folder for benchmarks and results.",
)
def main(source: Path, images: int, sample: int, out: Path) -> None:
    warnings.filterwarnings("ignore", ".* does not say which benchmark its masks are for")
    samples = find_examples(load_dataset(DATASET), source)
    ids = out / "ids.txt"
    out.mkdir(parents=True, exist_ok=True)
    ids.write_text("\n".join(found.id for found in samples[:: len(samples) // images][:images]))
    photos = benchmark_builder.build(
        "photos", source=samples[0].image.parent, ids=ids, out=out / "photos", container="on-demand"
    )
    labels = benchmark_builder.build(
        DATASET, source=source, ids=ids, out=out / "labels", labels_only=True
    )
    means = []
    for model, sizes in SIZES.items():
        for size in sizes:
            file = out / f"{model}-{size}.h5"
            ours = evaluator.run(
                photos, model, set={"size": size}, sample=sample, out=file
            ).scores()
            true = evaluator.score(labels, unstamped(masks_folder_of(file)), sample=sample).scores()
            means.append((ours.corrupted, true.corrupted, true.retention))
            figures = "stability_c {:.1f}, mIoU_c {:.1f}, retention {:.1f}".format(*means[-1])
            print(f"{model} at {size} px: {figures}")
            if size == sizes[0]:
                stored = evaluator.read_result(STORED[model]).scores()
                by_corruption = spearmanr(ours.by_corruption, stored.by_corruption).statistic
                by_condition = spearmanr(ours.values[1:], stored.values[1:]).statistic
                print(
                    f"  Spearman's correlation over the 16 corruptions {by_corruption:.2f}, and "
                    f"over the 80 conditions {by_condition:.2f}"
                )
    pairs = list(itertools.combinations(means, 2))
    for place, title in ((1, "mIoU_c"), (2, "retention")):
        alike = sum((a[0] > b[0]) == (a[place] > b[place]) for a, b in pairs)
        print(f"Stability orders {alike} of {len(pairs)} pairs of models as {title} does.")


if __name__ == "__main__":
    main()
