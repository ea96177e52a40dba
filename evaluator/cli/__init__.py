"""The `evaluator` program. Each of its commands parses options, calls the library and prints."""

import click

from evaluator.cli.mask_commands import gallery, score
from evaluator.cli.model_commands import export, models, predict, run
from evaluator.cli.result_commands import check, leaderboard, report
from manifests.support.commands import Program


@click.group(
    cls=Program,
    commands=[run, score, predict, export, models, report, gallery, leaderboard, check],
)
def main() -> None:
    """Score parsers on a corruption benchmark, and make reports and a leaderboard.

    Start with `evaluator run` if you have a model, or with `evaluator score` if you have its masks.
    Both write a result file, which `evaluator report` reads.
    """
