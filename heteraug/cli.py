"""The `heteraug` command."""

from pathlib import Path
from typing import Any

import click

import heteraug
from manifests.support.commands import (
    EXISTING_FILE,
    EXISTING_PATH,
    OUTPUT_FILE,
    OUTPUT_FOLDER,
    Program,
    device_option,
    exif_option,
    label_palette_option,
    truncated_option,
)


@click.group(cls=Program)
def main() -> None:
    """Train human parsers with HeterAug, PRIME or your own method, and their baselines."""


@main.command()
@click.argument("recipe")
@click.option("--source", type=EXISTING_PATH, required=True, help="The unpacked download.")
@click.option("--out", type=OUTPUT_FOLDER, required=True, help="The run's folder.")
@click.option(
    "--benchmark",
    type=EXISTING_PATH,
    help="End by evaluating on this, into result.h5. Training images get its --max-side too.",
)
@click.option("--name", help="The result's name in tables. [default: the recipe's]")
@click.option(
    "--set",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a value, such as epochs=1 or network.depth=50. Repeat it for more.",
)
@exif_option
@label_palette_option
@truncated_option
@device_option
@click.option("--jobs", type=click.IntRange(min=0), metavar="N", help="Loading processes.")
def train(**options: Any) -> None:
    """Train a recipe. Run it again to resume.

    RECIPE is a name from `heteraug recipes`, or the path of your own TOML file.
    """
    from heteraug.recipes import load_recipe
    from human_parsers.runtime.ranks import rank

    load_recipe(options["recipe"], options["set"])  # a typo is refused before torch is imported

    model = heteraug.train(**options)
    if rank() == 0:
        click.echo(model)


@main.command()
@click.argument("recipe", required=False)
@click.option("--all", "every", is_flag=True, help="Also list the ablations and the study's.")
def recipes(recipe: str | None, every: bool) -> None:
    """List the built-in recipes, or print one with every value filled in."""
    from heteraug.recipes import builtin_recipes, load_recipe, main_recipes

    if recipe:
        click.echo(load_recipe(recipe).to_toml(), nl=False)
        return
    names = builtin_recipes() if every else main_recipes()
    width = max(map(len, names))
    for name in names:
        click.echo(f"{name:{width}}  {load_recipe(name).description}")
    if others := len(builtin_recipes()) - len(names):
        click.echo(f"--all also lists {others} ablations and arms of the study.", err=True)


@main.command()
@click.argument("image", type=EXISTING_FILE)
@click.option("--out", type=OUTPUT_FILE, required=True, help="The PNG sheet to write.")
@click.option("--seed", type=click.IntRange(min=0), default=0)
def preview(image: Path, **options: Any) -> None:
    """Draw the augmentations of one image on a sheet."""
    from heteraug.preview import write_preview

    write_preview(image, **options)
    click.echo(options["out"])
