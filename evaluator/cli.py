"""The `evaluator` command."""

import shlex
from collections.abc import Callable
from contextlib import nullcontext
from fractions import Fraction
from pathlib import Path
from typing import Any

import click

import evaluator
from evaluator.baselines import result_path
from evaluator.choices import (
    ABSENT_CLASS_RULES,
    ATTACK_KINDS,
    FORMAT_BY_SUFFIX,
    METRICS,
    MOST_DECIMALS,
    RESIZE_RULES,
    STABILITIES,
    TABLES,
)
from manifests.support.commands import (
    EXISTING_FILE,
    EXISTING_FOLDER,
    EXISTING_PATH,
    OUTPUT_FILE,
    OUTPUT_FOLDER,
    CommaList,
    Program,
    corruptions_option,
    device_option,
    jobs_option,
    mistakes_exit_with_two,
    preprocessing_option,
    severities_option,
    weights_key_option,
    weights_option,
)

bench_argument = click.argument("benchmark", metavar="BENCH", type=EXISTING_PATH)
name_option = click.option("--name", help="The model's name in tables. [default: from its file]")
metric_option = click.option(
    "--metric",
    type=click.Choice(METRICS | STABILITIES),
    default="miou",
    metavar="M",
    help=f"{', '.join(METRICS)}. With no labels: stability, by default, or foreground_stability.",
)
palette_option = click.option(
    "--palette", metavar="P", help="Of colour masks: voc, lip, mman, grey, indices, or a file."
)
pattern_option = click.option(
    "--pattern", metavar="P", help="File names, such as '{id}_fake_B.png'."
)
resize_option = click.option(
    "--resize", type=click.Choice(RESIZE_RULES), help="Undo this resize on masks of another size."
)


stored_values_option = click.option(
    "--stored-values", is_flag=True, help="The masks hold values as the download's labels do."
)


sample_option = click.option(
    "--sample",
    type=click.IntRange(1, 80),
    metavar="K",
    help="Each image clean and in only K of the 80 conditions. Scores are estimates.",
)


overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace a result in --out that would otherwise be kept."
)
results_argument = click.argument(
    "results",
    metavar="RESULT...",
    nargs=-1,
    required=True,
    callback=lambda context, parameter, names: tuple(
        EXISTING_PATH.convert(result_path(name), parameter, context) for name in names
    ),
)
site_option = click.option(
    "--site", type=EXISTING_FILE, help="The maintainer's settings. [default: a site.toml nearby]"
)


MODEL_HELP = (
    "A name from `evaluator models`, a checkpoint, a training's folder, file.py:factory, a "
    "TorchScript, .pt2 or .onnx file, or a Hugging Face folder or name."
)
# What belongs to one model, and so cannot be given for several.
ONE_MODELS_OPTIONS = (
    "name",
    "weights",
    "weights_key",
    "preprocessing",
    "set",
    "save_predictions",
    "submission",
)
precision_option = click.option(
    "--precision", type=click.Choice(["fp32", "bf16", "fp16"]), default="fp32"
)
adapt_option = click.option(
    "--adapt",
    metavar="METHOD",
    help="Adapt the network to each image: norm, norm=SHARE, tent, tent=RATE or file.py:function.",
)


def loading_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        weights_option,
        weights_key_option,
        preprocessing_option,
        click.option(
            "--set",
            multiple=True,
            metavar="KEY=VALUE",
            help="One preprocessing setting, such as size=473. Repeat it for more.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _share(text: str) -> float:
    """`8/255` or `0.03`."""
    try:
        return float(Fraction(text))
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter(f"{text!r} is not a number such as 8/255 or 0.03.") from None


@click.group(cls=Program)
def main() -> None:
    """Score parsers on a corrupted benchmark, and make the tables, figures and leaderboard."""


@main.command()
@bench_argument
@click.argument("predictions", type=EXISTING_PATH)
@name_option
@click.option("--out", type=OUTPUT_FILE, required=True, help="The result file (.h5).")
@overwrite_option
@sample_option
@click.option("--measures", default="", metavar="boundary", help="Also count Boundary IoU.")
@click.option("--partial", is_flag=True, help="Accept missing conditions. It is never ranked.")
@palette_option
@pattern_option
@resize_option
@stored_values_option
@jobs_option
def score(**options: Any) -> None:
    """Score a folder or zip of predicted masks.

    PREDICTIONS has a folder for each condition (clean, fog_1 or fog/1, and so on), which holds
    <id>.png or <id>.npy with class ids.
    """
    from evaluator.reports.closing import closing_text

    click.echo(closing_text(evaluator.score(**options)))
    click.echo(f"For the report: {shlex.join(['evaluator', 'report', str(options['out'])])}")


@main.command()
@bench_argument
@click.option("--model", required=True, multiple=True, help=f"{MODEL_HELP} Repeat it for more.")
@name_option
@click.option(
    "--out",
    type=click.Path(),
    default="results/",
    help="The result file (.h5), or a folder/ in which it is named as the model.",
)
@overwrite_option
@loading_options
@click.option("--flip", is_flag=True, help="Average with the mirrored image.")
@click.option("--scales", type=CommaList(click.FLOAT), metavar="0.5,1", help="Average over these.")
@click.option(
    "--geometry",
    type=click.Choice(["exact", "paper"]),
    default="exact",
    help="paper truncates the letterbox's centre, as the published scores do.",
)
@adapt_option
@click.option(
    "--online", is_flag=True, help="Keep the adapted state through each condition's images."
)
@device_option
@precision_option
@click.option("--compile", is_flag=True, help="Use torch.compile.")
@click.option("--batch-size", type=click.IntRange(min=1), metavar="N", help="[default: by size]")
@click.option("--jobs", type=click.IntRange(min=0), metavar="N", help="Loading processes.")
@corruptions_option
@severities_option
@sample_option
@click.option(
    "--measures",
    default="",
    metavar="A,B",
    help="Also count confidence (ECE and AUROC), boundary (Boundary IoU), or both.",
)
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the first N images.")
@click.option("--save-predictions", type=OUTPUT_FOLDER, help="Also write the masks to this folder.")
@click.option("--submission", type=EXISTING_FILE, help="A submission.toml with your declarations.")
@click.option("--resume", is_flag=True, help="Continue a factory's run, although it has no hash.")
@click.option(
    "--attack",
    type=CommaList(click.Choice(ATTACK_KINDS)),
    metavar="A,B",
    help=f"Also attack the clean images: {', '.join(ATTACK_KINDS)}.",
)
@click.option(
    "--epsilon",
    type=_share,
    default="8/255",
    metavar="E",
    help="The attack's budget, rounded to the nearest 1/255.",
)
@click.option(
    "--step", type=_share, metavar="S", help="The attack's step. [default: a quarter of the budget]"
)
@click.option(
    "--iterations", type=CommaList(click.IntRange(min=1)), default="1,5,10", metavar="1,5"
)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Of the attack's random start.")
def run(model: tuple[str, ...], **options: Any) -> None:
    """Run a model over a benchmark and score it. Run it again to resume.

    On photographs with no labels, the score is stability: agreement with its own clean masks.
    """
    from evaluator.reports.closing import closing_text
    from human_parsers.runtime.ranks import process_group, rank
    from human_parsers.zoo import check_bare_name
    from manifests.support.user_code import names_function

    if len(model) > 1:
        if own := [f"--{key.replace('_', '-')}" for key in ONE_MODELS_OPTIONS if options[key]]:
            raise click.UsageError(f"{', '.join(own)} is for one model: run each by itself.")
        if options["out"].endswith(".h5"):
            raise click.UsageError("For several models, --out is a folder.")
        options["out"] = options["out"].rstrip("/") + "/"
        for chosen in model:  # before the first one's long run
            if not names_function(chosen):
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


@main.command()
@click.argument("photos", type=EXISTING_PATH)
@click.option("--model", required=True, help=MODEL_HELP)
@click.option("--out", type=OUTPUT_FOLDER, required=True, help="The folder to write to.")
@loading_options
@adapt_option
@device_option
@precision_option
def predict(**options: Any) -> None:
    """Write the mask of each photograph in a file or folder, and an overlay with a legend."""
    count = len(evaluator.predict(**options))
    out = options["out"]
    click.echo(f"{count:,} × {out / 'masks/<id>.png'} and {out / 'overlays/<id>.jpg'}")


@main.command()
@click.argument("model")
@click.option("--out", type=OUTPUT_FILE, required=True, help="The .onnx file to write.")
@click.option("--int8", is_flag=True, help="Quantise it, which is smaller and faster on a CPU.")
@click.option(
    "--photos",
    type=EXISTING_PATH,
    help="Photographs to check it on. A convolutional network needs them for --int8.",
)
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
@loading_options
def export(**options: Any) -> None:
    """Write a torch model as one ONNX file, with its preprocessing and class names.

    MODEL is any torch model that `run --model` takes. The file is checked against it.

    \b
    Example:
      evaluator export dinov2-small-ccp --out parser.onnx --int8 --photos photos
    """
    click.echo(evaluator.export(**options))


@main.command()
@click.argument("name", required=False)
def models(name: str | None) -> None:
    """List the models that --model takes by name, or describe one."""
    from evaluator.reports.model_list import described_models

    click.echo(described_models(name))


@main.command()
@results_argument
@click.option(
    "--table",
    type=click.Choice(TABLES),
    multiple=True,
    help="Print this table in place of the overview. Repeat it for more.",
)
@metric_option
@click.option(
    "--baseline",
    metavar="NAME",
    help="Add paired gains and mCE against this row, result file, or shipped result.",
)
@click.option("--seeds", is_flag=True, help="One row, mean ± deviation, for results of one name.")
@click.option(
    "--rename", multiple=True, metavar="OLD=NEW", help="Rename a row. Repeat it for more."
)
@click.option("--order", multiple=True, metavar="A,B", help="These rows first, in this order.")
@click.option(
    "--absent-classes",
    type=click.Choice(ABSENT_CLASS_RULES),
    default="exclude",
    help="Exclude a class that no label has, count it as 0, or skip it unless it is predicted.",
)
@click.option("--published", metavar="CSV", help="Add typed rows; `paper` adds the paper's own.")
@click.option(
    "--format", type=click.Choice(FORMAT_BY_SUFFIX.values()), help="[default: by --out, or text]"
)
@click.option(
    "--decimals",
    type=click.IntRange(0, MOST_DECIMALS),
    default=2,
    metavar="N",
    help="The decimal places in a table.",
)
@click.option("--intervals", is_flag=True, help="Print each score's margin of error beside it.")
@click.option("--label", metavar="KEY", help="LaTeX's \\label for the table.")
@click.option("--tabular", is_flag=True, help="Only LaTeX's tabular, with no float or caption.")
@click.option("--out", type=OUTPUT_FILE, help="Write to this file instead.")
@click.option(
    "--figures", type=OUTPUT_FOLDER, help="Also draw the figures in this folder, as PNG and PDF."
)
@click.option("--plain-figures", is_flag=True, help="Figures with no title or footer.")
@click.option(
    "--pictures",
    type=EXISTING_PATH,
    metavar="BENCH",
    help="In HTML, embed the worst cases from this benchmark's images.",
)
@click.option(
    "--max-drop",
    type=click.FloatRange(min=0),
    metavar="X",
    help="Exit with 1 if a result lacks what the baseline has, or scores over X points below it.",
)
@click.option(
    "--judge",
    type=CommaList(),
    metavar="A,B",
    help="For --max-drop, only these conditions, corruptions, groups, attacks or severities.",
)
def report(**options: Any) -> None:
    """Say which model is most robust, by how much, and what hurts it.

    Each RESULT is a result file, a folder of them, or the name of a shipped result.

    \b
    Examples:
      evaluator report results
      evaluator report results --out report.html
      evaluator report results --table corruptions --out table.tex
    """
    failure = None
    is_gate = options["max_drop"] is not None or options["judge"]
    with mistakes_exit_with_two() if is_gate else nullcontext():
        try:
            text = evaluator.report(**options)
        except evaluator.DropError as error:
            text, failure = error.report, error
    click.echo(options["out"] or text.removesuffix("\n"))
    if failure:
        raise failure


@main.command()
@bench_argument
@click.argument("predictions", nargs=-1, required=True, type=EXISTING_PATH)
@click.option("--out", type=OUTPUT_FILE, required=True, help="The PNG or PDF panel to write.")
@click.option("--images", type=CommaList(), metavar="ID,ID", help="[default: a large subject]")
@corruptions_option
@severities_option
@click.option("--worst", type=click.IntRange(min=1), metavar="N", help="The first model's N worst.")
@sample_option
@palette_option
@pattern_option
@resize_option
@stored_values_option
def gallery(**options: Any) -> None:
    """Draw image, truth and each model's prediction, across severities or corruptions."""
    evaluator.gallery(**options)
    click.echo(options["out"])


@main.command()
@click.argument("results", metavar="RESULTS_DIR", type=EXISTING_FOLDER)
@click.option("--out", type=OUTPUT_FOLDER, required=True, help="The site's folder.")
@metric_option
@site_option
@click.option(
    "--publish-file-names",
    is_flag=True,
    help="Also offer results on your own data for download. They list the images' names.",
)
def leaderboard(**options: Any) -> None:
    """Make a static site from a folder of results."""
    from evaluator.reports.site.leaderboard import write_leaderboard

    click.echo(write_leaderboard(**options))


@main.command()
@results_argument
@site_option
def check(results: tuple[Path, ...], site: Path | None) -> None:
    """Check results for a leaderboard: the benchmark, completeness, declarations and doubts."""
    from evaluator.reports.site.check import check_results
    from evaluator.reports.site.settings import read_site
    from evaluator.results.storage import results_in

    with mistakes_exit_with_two():
        files = [f for path in results for f in (results_in(path) if path.is_dir() else [path])]
        folder = results[0] if results[0].is_dir() else results[0].parent
        problems = check_results(list(dict.fromkeys(files)), read_site(site, folder))
    for path, found in problems.items():
        click.echo(f"{path}: {'refused' if found else 'accepted'}")
        for problem in found:
            click.echo(f"  {problem}")
    if refused := sum(map(bool, problems.values())):
        raise click.ClickException(f"{refused} of {len(problems)} results cannot be accepted.")
