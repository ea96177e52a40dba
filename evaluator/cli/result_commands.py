"""The evaluator's commands that read result files: `report`, `leaderboard` and `check`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

import evaluator
from evaluator.baselines import result_path
from evaluator.choices import (
    ABSENT_CLASS_RULES,
    FORMAT_BY_SUFFIX,
    METRICS,
    MOST_DECIMALS,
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
    Command,
    mistakes_exit_with_two,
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
metric_option = click.option(
    "--metric",
    type=click.Choice(METRICS | STABILITIES),
    default="miou",
    metavar="M",
    help=f"One of {', '.join(METRICS)}. For results with no labels, it is stability (their "
    "default) or foreground_stability.",
)
site_option = click.option(
    "--site",
    type=EXISTING_FILE,
    help="The leaderboard's settings file. [default: site.toml in or next to the results' folder]",
)


@click.command(
    cls=Command,
    sections={
        "What to compare": "--baseline --metric --seeds --absent-classes --published",
        "The output": "--table --out --format --pictures --figures --plain-figures",
        "Tables for a paper": "--rename --order --decimals --intervals --label --tabular",
        "A gate for continuous integration": "--max-drop --judge",
    },
)
@results_argument
@click.option(
    "--table",
    type=click.Choice(TABLES),
    multiple=True,
    metavar="NAME",
    help=f"Print this table in place of the overview: {', '.join(TABLES)}. Repeat it for more.",
)
@metric_option
@click.option(
    "--baseline",
    metavar="NAME",
    help="Add each model's gain over this baseline. It is a model's name, a result file or the "
    "name of a shipped result.",
)
@click.option(
    "--seeds",
    is_flag=True,
    help="Combine the results of one name into one row, with their mean ± standard deviation.",
)
@click.option(
    "--rename", multiple=True, metavar="OLD=NEW", help="Rename a row. Repeat it for more."
)
@click.option("--order", multiple=True, metavar="A,B", help="Put these rows first, in this order.")
@click.option(
    "--absent-classes",
    type=click.Choice(ABSENT_CLASS_RULES),
    default="exclude",
    help="What to do with a class that appears in no label: exclude it from the means, count it as "
    "zero, or skip it unless it is predicted.",
)
@click.option(
    "--published",
    metavar="CSV",
    help="Add rows of published scores from this CSV file. The word `paper` adds the scores that "
    "the HeterAug paper's text gives.",
)
@click.option(
    "--format",
    type=click.Choice(FORMAT_BY_SUFFIX.values()),
    help="The report's format. [default: from the suffix of --out, or else text]",
)
@click.option(
    "--decimals",
    type=click.IntRange(0, MOST_DECIMALS),
    default=2,
    metavar="N",
    help="The number of decimal places in a table.",
)
@click.option("--intervals", is_flag=True, help="Print the 95% margin of error next to each score.")
@click.option("--label", metavar="KEY", help="Give the LaTeX table this \\label.")
@click.option(
    "--tabular", is_flag=True, help="Write only the LaTeX tabular, with no float or caption."
)
@click.option(
    "--out", type=OUTPUT_FILE, help="Write the report to this file instead of printing it."
)
@click.option(
    "--figures", type=OUTPUT_FOLDER, help="Also draw the figures in this folder, as PNG and PDF."
)
@click.option("--plain-figures", is_flag=True, help="Draw the figures with no title or footer.")
@click.option(
    "--pictures",
    type=EXISTING_PATH,
    metavar="BENCH",
    help="Show each model's worst cases in an HTML report, with images from this benchmark.",
)
@click.option(
    "--max-drop",
    type=click.FloatRange(min=0),
    metavar="X",
    help="Exit with status 1 if a result scores more than X points below --baseline, or lacks one "
    "of its conditions.",
)
@click.option(
    "--judge",
    type=CommaList(),
    metavar="A,B",
    help="Apply --max-drop to only these conditions, corruptions, groups, attacks or severities.",
)
def report(**options: Any) -> None:
    """Report which model is most robust, and what hurts it.

    Each RESULT is a result file, a folder of them, or the name of a result that ships with the
    package.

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


@click.command(cls=Command)
@click.argument("results", metavar="RESULTS_DIR", type=EXISTING_FOLDER)
@click.option("--out", type=OUTPUT_FOLDER, required=True, help="The folder to write the site to.")
@metric_option
@site_option
@click.option(
    "--publish-file-names",
    is_flag=True,
    help="Also offer results on your own datasets for download. A result lists its images' names.",
)
def leaderboard(**options: Any) -> None:
    """Make a static leaderboard site from a folder of results.

    \b
    Example:
      evaluator leaderboard results --out site
    """
    from evaluator.reports.site.leaderboard import write_leaderboard

    click.echo(write_leaderboard(**options))


@click.command(cls=Command)
@results_argument
@site_option
def check(results: tuple[Path, ...], site: Path | None) -> None:
    """Check whether a leaderboard can accept these results.

    Each result must be complete, be on an accepted benchmark, declare how it was trained and
    tested, and pass the sanity checks. The exit status is 1 if any result is refused.

    \b
    Example:
      evaluator check results
    """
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
