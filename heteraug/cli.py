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
    CommaList,
    Program,
    device_option,
    exif_option,
    label_palette_option,
    preprocessing_option,
    truncated_option,
    weights_key_option,
    weights_option,
)


@click.group(cls=Program)
def main() -> None:
    """Train human parsers with HeterAug, PRIME or your own method, or fine-tune any parser."""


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
    from heteraug.recipes import load_recipe, recipe_table, takes_whole_model
    from human_parsers.runtime.ranks import rank

    if not takes_whole_model(recipe_table(options["recipe"], options["set"])[0]):
        load_recipe(options["recipe"], options["set"])  # a typo is refused before torch is imported

    model = heteraug.train(**options)
    if rank() == 0:
        click.echo(model)


@main.command()
@click.argument("model")
@click.option(
    "--source",
    type=EXISTING_PATH,
    required=True,
    help="A folder of photographs or, with --dataset, the unpacked download.",
)
@click.option("--out", type=OUTPUT_FOLDER, required=True, help="The run's folder.")
@click.option(
    "--dataset", metavar="D", help="Learn from this dataset's labels: a name or a TOML file."
)
@click.option(
    "--benchmark", type=EXISTING_PATH, help="Score the model on this before and after, and compare."
)
@click.option("--teacher", metavar="MODEL", help="Learn this model's answers. [default: its own]")
@click.option(
    "--train-on",
    type=CommaList(),
    metavar="A,B",
    help="Also train on these corruptions, such as low_light or file.py:function.",
)
@click.option("--name", help="The result's name in tables. [default: the model's, with -finetuned]")
@weights_option
@weights_key_option
@preprocessing_option
@click.option(
    "--set",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a setting, such as steps=200 for the default 1,000. `heteraug recipes finetune` "
    "shows the settings. Repeat it for more.",
)
@exif_option
@label_palette_option
@truncated_option
@click.option("--skip-damaged", is_flag=True, help="Leave out photographs that cannot be read.")
@device_option
@click.option("--jobs", type=click.IntRange(min=0), metavar="N", help="Loading processes.")
def finetune(**options: Any) -> None:
    """Make a parser more robust, with or without labels. Run it again to resume.

    MODEL is any torch model that `evaluator run --model` takes. With no --dataset, it learns to
    give on augmented photographs the answers that it gave on the clean ones.

    \b
    Example:
      heteraug finetune dinov2-small-ccp --source photos --benchmark Test-C --out runs/tuned
    """
    from human_parsers.runtime.ranks import rank

    outcome = heteraug.finetune(**options)
    if rank() == 0:
        click.echo(outcome.summary)


@main.command()
@click.argument("recipe", required=False)
@click.option("--all", "every", is_flag=True, help="Also list the ablations and the study's.")
def recipes(recipe: str | None, every: bool) -> None:
    """List the built-in recipes, or print one with every value filled in."""
    from heteraug.recipes import FINETUNE, RECIPES, builtin_recipes, load_recipe, main_recipes

    if recipe == FINETUNE:
        click.echo((RECIPES / f"{FINETUNE}.toml").read_text("utf-8"), nl=False)
        return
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
