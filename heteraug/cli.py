"""The `heteraug` program, whose commands parse options, call the library and print."""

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
    loading_jobs_option,
    preprocessing_option,
    truncated_option,
    weights_key_option,
    weights_option,
)


@click.group(cls=Program)
def main() -> None:
    """Train a human parser with HeterAug, PRIME or your own method, or fine-tune any parser."""


@main.command(
    sections={
        "The training": "--source --out --set",
        "Scoring the trained model": "--benchmark --name",
        "Unusual source files": "--exif --palette --allow-truncated",
    }
)
@click.argument("recipe")
@click.option(
    "--source", type=EXISTING_PATH, required=True, help="The folder of the unpacked dataset."
)
@click.option(
    "--out", type=OUTPUT_FOLDER, required=True, help="The folder for the model and its logs."
)
@click.option(
    "--benchmark",
    type=EXISTING_PATH,
    help="Score the trained model on this benchmark, and write result.h5. If the benchmark's "
    "images were shrunk, the training images are shrunk in the same way.",
)
@click.option("--name", help="The model's name in reports. [default: the recipe's name]")
@click.option(
    "--set",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a value of the recipe, such as epochs=1 or network.depth=50. Repeat it for more.",
)
@exif_option
@label_palette_option
@truncated_option
@device_option
@loading_jobs_option
def train(**options: Any) -> None:
    """Train a model from a recipe.

    RECIPE is a name from `heteraug recipes`, or the path of your own TOML file. If the command is
    interrupted, run it again to continue.

    \b
    Example:
      heteraug train schp-lip-heteraug --source LIP --benchmark LIP-C --out runs/schp-heteraug
    """
    from heteraug.recipes import load_recipe, recipe_table, trains_loaded_model
    from human_parsers.runtime.ranks import rank

    if not trains_loaded_model(recipe_table(options["recipe"], options["set"])[0]):
        # Report a typo in the recipe before the slow import of torch.
        load_recipe(options["recipe"], options["set"])

    model = heteraug.train(**options)
    if rank() == 0:
        click.echo(model)


@main.command(
    sections={
        "The fine-tuning": "--source --out --dataset --teacher --train-on --set",
        "Scoring before and after": "--benchmark --name",
        "Loading the model": "--weights --weights-key --preprocessing",
        "Unusual source files": "--exif --palette --allow-truncated --skip-damaged",
    }
)
@click.argument("model")
@click.option(
    "--source",
    type=EXISTING_PATH,
    required=True,
    help="A folder of photographs. With --dataset, it is the folder of the unpacked dataset.",
)
@click.option(
    "--out", type=OUTPUT_FOLDER, required=True, help="The folder for the model and its logs."
)
@click.option(
    "--dataset",
    metavar="D",
    help="Train on the labels of this dataset, given as a name or a TOML file.",
)
@click.option(
    "--benchmark",
    type=EXISTING_PATH,
    help="Score the model on this benchmark before and after, and print the gains.",
)
@click.option(
    "--teacher",
    metavar="MODEL",
    help="Train on this model's predictions. [default: a frozen copy of MODEL]",
)
@click.option(
    "--train-on",
    type=CommaList(),
    metavar="A,B",
    help="Also train on these corruptions, such as low_light or file.py:function.",
)
@click.option(
    "--name", help="The new model's name in reports. [default: the old name with -finetuned]"
)
@weights_option
@weights_key_option
@preprocessing_option
@click.option(
    "--set",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a setting, such as steps=200. Repeat it for more. `heteraug recipes finetune` "
    "prints the settings.",
)
@exif_option
@label_palette_option
@truncated_option
@click.option("--skip-damaged", is_flag=True, help="Leave out photographs that cannot be read.")
@device_option
@loading_jobs_option
def finetune(**options: Any) -> None:
    """Fine-tune a parser to make it more robust, with or without labels.

    MODEL is any torch model that `evaluator run --model` accepts. Without --dataset, the model sees
    distorted photographs, and learns to predict the masks that it gave for the clean ones. If the
    command is interrupted, run it again to continue.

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
@click.option(
    "--all",
    "every",
    is_flag=True,
    help="Also list the recipes for ablations and small experiments.",
)
def recipes(recipe: str | None, every: bool) -> None:
    """List the built-in recipes, or print all the values of one.

    \b
    Example:
      heteraug recipes schp-lip-heteraug
    """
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
        click.echo(
            f"--all also lists {others} recipes for ablations and small experiments.", err=True
        )


@main.command()
@click.argument("image", type=EXISTING_FILE)
@click.option("--out", type=OUTPUT_FILE, required=True, help="The PNG file to write.")
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="The seed of the augmentations."
)
def preview(image: Path, **options: Any) -> None:
    """Draw one image under each training augmentation.

    \b
    Example:
      heteraug preview photo.jpg --out augmentations.png
    """
    from heteraug.preview import write_preview

    write_preview(image, **options)
    click.echo(options["out"])
