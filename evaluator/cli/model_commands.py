"""The evaluator's commands that work with a model: `run`, `predict`, `export` and `models`."""

import shlex
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import click

import evaluator
from evaluator.choices import ATTACK_KINDS
from evaluator.cli.options import bench_argument, name_option, overwrite_option, sample_option
from manifests.support.commands import (
    EXISTING_FILE,
    EXISTING_PATH,
    OUTPUT_FILE,
    OUTPUT_FOLDER,
    CommaList,
    Command,
    corruptions_option,
    device_option,
    loading_jobs_option,
    preprocessing_option,
    severities_option,
    weights_key_option,
    weights_option,
)

MODEL_HELP = (
    "A name from `evaluator models`, a checkpoint, a training's folder, file.py:factory, a "
    "TorchScript, .pt2 or .onnx file, or a Hugging Face folder or name."
)
# These options describe one model, so they cannot be given with several.
SINGLE_MODEL_OPTIONS = (
    "name",
    "weights",
    "weights_key",
    "preprocessing",
    "set",
    "save_predictions",
    "submission",
)
precision_option = click.option(
    "--precision",
    type=click.Choice(["fp32", "bf16", "fp16"]),
    default="fp32",
    help="The floating-point precision of the network.",
)
adapt_option = click.option(
    "--adapt",
    metavar="METHOD",
    help="Adapt the network to each image at test time. METHOD is norm, norm=SHARE, tent, "
    "tent=RATE or file.py:function.",
)


def loading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say where a model's weights are and how its input is made."""
    options = [
        weights_option,
        weights_key_option,
        preprocessing_option,
        click.option(
            "--set",
            multiple=True,
            metavar="KEY=VALUE",
            help="Change one preprocessing setting, such as size=473. Repeat it for more.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _parse_fraction(text: str) -> float:
    try:
        return float(Fraction(text))
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter(f"{text!r} is not a number such as 8/255 or 0.03.") from None


@click.command(
    cls=Command,
    sections={
        "The model": "--model --weights --weights-key --preprocessing --set",
        "The result": "--out --name --submission --save-predictions --overwrite --resume",
        "What to test": "--sample --corruptions --severities --limit --measures",
        "Test-time augmentation and adaptation": "--flip --scales --geometry --adapt --online",
        "Adversarial attacks": "--attack --epsilon --step --iterations --seed",
        "Device and speed": "--device --precision --compile --batch-size --jobs",
    },
)
@bench_argument
@click.option(
    "--model", required=True, multiple=True, help=f"{MODEL_HELP} Repeat it to run several models."
)
@name_option
@click.option(
    "--out",
    type=click.Path(),
    default="results/",
    help="The result file (.h5), or a folder/ in which the file is named after the model.",
)
@overwrite_option
@loading_options
@click.option("--flip", is_flag=True, help="Average the predictions for the image and its mirror.")
@click.option(
    "--scales",
    type=CommaList(click.FLOAT),
    metavar="0.5,1",
    help="Average the predictions at these multiples of the input size.",
)
@click.option(
    "--geometry",
    type=click.Choice(["exact", "paper"]),
    default="exact",
    help="How a letterboxed prediction is mapped back to the image. Use paper to round as SCHP's "
    "and CE2P's own code does.",
)
@adapt_option
@click.option(
    "--online",
    is_flag=True,
    help="With --adapt, keep the adapted state from one image to the next within each condition.",
)
@device_option
@precision_option
@click.option("--compile", is_flag=True, help="Compile the network with torch.compile.")
@click.option(
    "--batch-size",
    type=click.IntRange(min=1),
    metavar="N",
    help="The number of images in a batch. [default: chosen from the input size]",
)
@loading_jobs_option
@corruptions_option
@severities_option
@sample_option
@click.option(
    "--measures",
    default="",
    show_default=False,
    metavar="A,B",
    help="Also measure confidence (ECE and AUROC), boundary (Boundary IoU), or both.",
)
@click.option(
    "--limit", type=click.IntRange(min=1), metavar="N", help="Use only the first N images."
)
@click.option("--save-predictions", type=OUTPUT_FOLDER, help="Also write the masks to this folder.")
@click.option(
    "--submission",
    type=EXISTING_FILE,
    help="A submission.toml that describes the model, such as the data that it was trained on.",
)
@click.option(
    "--resume",
    is_flag=True,
    help="Continue the run of a file.py:factory, and confirm that its code has not changed. Other "
    "models resume without this.",
)
@click.option(
    "--attack",
    type=CommaList(click.Choice(ATTACK_KINDS)),
    metavar="A,B",
    help=f"Also run these attacks on the clean images: {', '.join(ATTACK_KINDS)}.",
)
@click.option(
    "--epsilon",
    type=_parse_fraction,
    default="8/255",
    metavar="E",
    help="The most that an attack may change a pixel, rounded to the nearest 1/255.",
)
@click.option(
    "--step",
    type=_parse_fraction,
    metavar="S",
    help="The step size of an attack. [default: a quarter of --epsilon]",
)
@click.option(
    "--iterations",
    type=CommaList(click.IntRange(min=1)),
    default="1,5,10",
    metavar="1,5",
    help="Score each attack with these numbers of steps.",
)
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="The seed of an attack's random start."
)
def run(model: tuple[str, ...], **options: Any) -> None:
    """Run a model on a benchmark, and write its result.

    BENCH is the benchmark's folder. If it has no labels, the score is stability: how well the masks
    of corrupted images agree with the model's own masks of the clean ones. If the command is
    interrupted, run it again to continue.

    \b
    Examples:
      evaluator run Photos-C --model dinov2-small-pascal
      evaluator run LIP-C --model schp.pth --flip --sample 1 --name SCHP
    """
    from evaluator.reports.closing import closing_text
    from human_parsers.runtime.ranks import process_group, rank
    from human_parsers.zoo import check_bare_name
    from manifests.support.user_code import is_function_reference

    if len(model) > 1:
        if own := [f"--{key.replace('_', '-')}" for key in SINGLE_MODEL_OPTIONS if options[key]]:
            raise click.UsageError(
                f"{', '.join(own)} can describe only one model. Run each model by itself."
            )
        if options["out"].endswith(".h5"):
            raise click.UsageError("With several models, --out must be a folder.")
        options["out"] = options["out"].rstrip("/") + "/"
        for chosen in model:  # Find a misspelt name before the first model's long run.
            if not is_function_reference(chosen):
                check_bare_name(chosen)
    with process_group():
        for chosen in model:
            result = evaluator.run(model=chosen, **options, distributed=True)
            if rank() == 0:
                click.echo(closing_text(result))
        if rank() == 0:
            words = ["evaluator", "report", options["out"]]
            if not result.dataset.has_labels:
                words += ["--pictures", str(options["benchmark"]), "--out", "report.html"]
            click.echo(f"For the report: {shlex.join(words)}")


@click.command(cls=Command)
@click.argument("photos", type=EXISTING_PATH)
@click.option("--model", required=True, help=MODEL_HELP)
@click.option("--out", type=OUTPUT_FOLDER, required=True, help="The folder to write to.")
@loading_options
@adapt_option
@device_option
@precision_option
def predict(**options: Any) -> None:
    """Parse photographs, and write their masks and overlays.

    PHOTOS is one photograph, or a folder of them.

    \b
    Example:
      evaluator predict photos --model dinov2-small-ccp --out parsed
    """
    count = len(evaluator.predict(**options))
    out = options["out"]
    click.echo(f"{count:,} × {out / 'masks/<id>.png'} and {out / 'overlays/<id>.jpg'}")


@click.command(cls=Command)
@click.argument("model")
@click.option("--out", type=OUTPUT_FILE, required=True, help="The .onnx file to write.")
@click.option(
    "--int8", is_flag=True, help="Quantise the model, which makes it smaller and faster on a CPU."
)
@click.option(
    "--photos",
    type=EXISTING_PATH,
    help="Photographs on which to check the file. With --int8, a convolutional network also needs "
    "them for calibration.",
)
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
@loading_options
def export(**options: Any) -> None:
    """Export a torch model as one ONNX file.

    MODEL is any torch model that `evaluator run --model` accepts. The file includes the model's
    preprocessing and class names, and its masks are checked against those of the original.

    \b
    Example:
      evaluator export dinov2-small-ccp --out parser.onnx --int8 --photos photos
    """
    click.echo(evaluator.export(**options))


@click.command(cls=Command)
@click.argument("name", required=False)
def models(name: str | None) -> None:
    """List the models that come by name, or describe one.

    \b
    Example:
      evaluator models dinov2-small-ccp
    """
    from evaluator.reports.model_list import described_models

    click.echo(described_models(name))
