"""Helpers with which the demos print each step, and print and run each command."""

import shlex
import subprocess
import sys

import click


def step(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def command(program: str, *arguments: object) -> None:
    words = [str(argument) for argument in arguments]
    click.echo(f"$ {shlex.join([program, *words])}")
    if status := subprocess.call([sys.executable, "-m", program.replace("-", "_"), *words]):
        sys.exit(status)
