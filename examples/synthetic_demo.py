"""A demo of the whole workflow on synthetic figures, which does not need torch.

Run it with `python -m examples.synthetic_demo OUT`.
"""

from pathlib import Path

import click

import evaluator
from examples.gaussian_parser import GaussianParser, plain_features, steady_features
from examples.narration import command, step
from examples.synthetic_figures import draw_figure, write_dataset

TRAINING_FIGURES, TEST_FIGURES = 60, 24
PARSERS = {"plain": plain_features, "steady": steady_features}


@click.command()
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
def main(out: Path) -> None:
    """Draw a dataset, build its benchmark, and score two small parsers on it."""
    bench, results = out / "benchmark", out / "results"
    step(f"1. Draw {TEST_FIGURES} synthetic figures with their labels")
    definition = write_dataset(out / "source", TEST_FIGURES)

    step("2. Build their benchmark, and verify it")
    command("benchmark-builder", "build", definition, "--source", out / "source", "--out", bench)
    command("benchmark-builder", "verify", bench, "--jobs", 1)

    step(f"3. Fit two pixel classifiers on {TRAINING_FIGURES} other figures, run them, score them")
    training = [draw_figure(TEST_FIGURES + index) for index in range(TRAINING_FIGURES)]
    for name, features in PARSERS.items():
        masks = out / "predictions" / name
        evaluator.run(bench, GaussianParser(features, training), name=name, save_predictions=masks)
        command("evaluator", "score", bench, masks, "--out", results / f"{name}.h5")

    step("4. Print the tables. The data is synthetic, so they say nothing about real parsers")
    files = [results / f"{name}.h5" for name in PARSERS]
    command("evaluator", "report", *files, "--baseline", "plain")

    step("5. Draw the predictions, and build the leaderboard")
    folders = [out / "predictions" / name for name in PARSERS]
    command("evaluator", "gallery", bench, *folders, "--out", out / "gallery.png")
    command("evaluator", "leaderboard", results, "--out", out / "site")

    step("Done. Open these:")
    click.echo(f"  {(out / 'site' / 'index.html').absolute().as_uri()}  the leaderboard")
    click.echo(f"  {out / 'gallery.png'}  the two parsers' masks as noise grows")
    step("Next, run your own parser on real data (see README.md for details):")
    click.echo("  pip install '.[torch]'")
    click.echo("  benchmark-builder build lip --source LIP --out LIP-C --container on-demand")
    click.echo("  evaluator run LIP-C --model schp.pth --out results/schp.h5")


if __name__ == "__main__":
    main()
