"""The manual's pages, their code blocks, and the programs that those call."""

import re
import shlex

from benchmark_builder import cli as builder_cli
from evaluator import cli as evaluator_cli
from heteraug import cli as heteraug_cli
from tests.support import ROOT

PACKAGES = ("manifests", "benchmark_builder", "human_parsers", "evaluator", "heteraug")
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
PROGRAMS = {
    "benchmark-builder": builder_cli.main,
    "evaluator": evaluator_cli.main,
    "heteraug": heteraug_cli.main,
}


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    return [(language, text) for language, text in found if language in languages]


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def unknown_flags(text):
    """The flags in the text's commands that those commands do not have."""
    unknown = set()
    for program, command, rest in re.findall(rf"({'|'.join(PROGRAMS)}) (\w+) (.*)", text):
        options = PROGRAMS[program].commands[command].params
        unknown |= set(re.findall(r"--[\w-]+", rest)) - {f for o in options for f in o.opts}
    return unknown
