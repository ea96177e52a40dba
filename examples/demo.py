"""A demo of a shipped parser on real photographs. Run it with `python -m examples.demo OUT`."""

from pathlib import Path

import click
from PIL import Image
from skimage import data

from evaluator.baselines import SHIPPED
from examples.narration import command, step

MODEL = "dinov2-small-pascal"
PHOTOGRAPHS = {"astronaut": data.astronaut, "camera": data.camera}


@click.command()
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--sample", default=80, help="Run each photograph in this many of the 80 conditions.")
def main(out: Path, sample: int) -> None:
    """Parse two photographs, measure how corruptions change the masks, and build a leaderboard."""
    photos, bench, report = out / "photos", out / "Photos-C", out / "report.html"
    step("1. Parse two of scikit-image's photographs. The first time, this fetches 88 MB of DINOv2")
    photos.mkdir(parents=True, exist_ok=True)
    for name, read in PHOTOGRAPHS.items():
        Image.fromarray(read()).save(photos / f"{name}.png")
    command("evaluator", "predict", photos, "--model", MODEL, "--out", out / "parsed")

    step("2. Corrupt them in 80 ways, and measure how much the parser's masks change")
    command("benchmark-builder", "build", "photos", "--source", photos, "--out", bench, "--jobs", 1)
    sampled = ["--sample", sample] if sample < 80 else []
    command("evaluator", "run", bench, "--model", MODEL, *sampled, "--out", f"{out / 'results'}/")
    command("evaluator", "report", out / "results", "--pictures", bench, "--out", report)

    step("3. Build the leaderboard of the shipped results, which are on labelled datasets")
    command("evaluator", "leaderboard", SHIPPED, "--out", out / "site")

    step("Done. Open these:")
    click.echo(f"  {report.absolute().as_uri()}  the report")
    click.echo(f"  {(out / 'site' / 'index.html').absolute().as_uri()}  the leaderboard")
    click.echo(f"  {out / 'parsed' / 'overlays'}  the masks, drawn over the photographs")
    click.echo("Next, run step 2 on your own photographs: docs/guides/photographs.md.")


if __name__ == "__main__":
    main()
