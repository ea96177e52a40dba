"""The examples in the docstrings run, and each command's help is complete."""

import ast
import doctest
import importlib
import warnings
from pathlib import Path

import click
import pytest
import torch

from tests import models
from tests.docs.pages import PACKAGES, PROGRAMS, unknown_flags
from tests.support import ROOT, invoke

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

FILES = sorted(
    file.relative_to(ROOT).as_posix()
    for package in PACKAGES
    for file in (ROOT / package).rglob("*.py")
    if ">>> " in file.read_text("utf-8")
)
COMMANDS = [(program, command) for program, main in PROGRAMS.items() for command in main.commands]


def known_names():
    """The names that an example may use without defining them."""
    names = {package: importlib.import_module(package) for package in PACKAGES}
    bench = names["manifests"].open_benchmark("LIP-C")
    return names | {
        "Path": Path,
        "torch": torch,
        "warnings": warnings,
        "bench": bench,
        "image": bench.image(bench.ids[0]),
        "images": torch.rand(4, 3, 16, 16),
        "network": models.small(20),
        "result": names["evaluator"].read_result("results/schp.h5"),
    }


@pytest.mark.slow
@pytest.mark.parametrize("file", FILES)
def test_the_examples_run_and_give_any_value_that_they_show(file, at_desk):
    kinds = ast.Module | ast.ClassDef | ast.FunctionDef
    nodes = ast.walk(ast.parse((ROOT / file).read_text("utf-8")))
    texts = [ast.get_docstring(node) or "" for node in nodes if isinstance(node, kinds)]
    docstrings = [found for text in texts if (found := doctest.DocTestParser().get_examples(text))]
    assert docstrings
    for examples in docstrings:
        names = known_names()
        for example in examples:
            if example.want:
                assert repr(eval(example.source, names)) == example.want.strip()
            else:
                exec(example.source, names)


@pytest.mark.parametrize(("program", "name"), COMMANDS)
def test_a_commands_help_explains_each_option_once_and_has_an_example(program, name):
    text = invoke(PROGRAMS[program], name, "--help").stdout
    for option in PROGRAMS[program].commands[name].params:
        if isinstance(option, click.Option):
            assert option.help and text.count(f"\n  {option.opts[0]} ") == 1
    examples = text.partition("Example")[2].partition("\n\n")[0]
    assert f"{program} {name} " in examples and not unknown_flags(examples)
