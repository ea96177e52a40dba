"""The public interface as plain data. `python -m tests.interface` prints a release's record."""

import importlib
import inspect
import json
import re
import tomllib
from pathlib import Path

import click
import pydantic

PACKAGES = ["manifests", "benchmark_builder", "human_parsers", "evaluator", "heteraug"]
PROGRAMS = ["benchmark_builder", "evaluator", "heteraug"]
INSTANCE_MEMBERS = {"Benchmark": ["path"]}


def parameters(function):
    """Each parameter's default, and its place if it may be given by position."""
    found = {}
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        found[parameter.name] = {
            "default": "required" if parameter.default is parameter.empty else parameter.default,
            "place": None if parameter.kind == parameter.KEYWORD_ONLY else place,
        }
    return found


def members(kind):
    names = [name for name in dir(kind) if not name.startswith("_") or name == "__call__"]
    if issubclass(kind, pydantic.BaseModel):
        names = [
            *kind.model_fields,
            *(name for name in names if name not in dir(pydantic.BaseModel)),
        ]
    found = {name: {} for name in [*names, *INSTANCE_MEMBERS.get(kind.__name__, [])]}
    for name in [*names, "__init__"]:
        if inspect.isfunction(member := getattr(kind, name, None)):
            found[name] = parameters(member)
    if kind.__name__ == "Result":
        del found["__init__"]["attacks"]["default"]  # a dataclass shows only a marker for it
    return found


def describe(export):
    if inspect.isclass(export):
        return {} if issubclass(export, Exception) else members(export)
    return parameters(export) if callable(export) else {"value": list(map(str, export))}


def flags(command):
    found = {}
    for place, option in enumerate(command.params):
        if isinstance(option, click.Argument):
            found[f"argument {place}"] = {"required": option.required, "values": option.nargs}
            continue
        default = option.default if isinstance(option.default, str | int | float) else None
        for flag in option.opts:
            kind = getattr(option.type, "item", option.type)  # one item is a list too
            choices = {str(choice): {} for choice in getattr(kind, "choices", ())}
            found[flag] = {"required": option.required, "default": default, "choices": choices}
    return found


def interface(root=Path()):
    from heteraug.recipes import builtin_recipes, load_recipe

    packages = {name: importlib.import_module(name) for name in PACKAGES}
    programs = {name: importlib.import_module(f"{name}.cli").main for name in PROGRAMS}
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    targets = re.findall(r"^([a-z][a-z%-]*):", (root / "Makefile").read_text(), re.M)
    record = {
        "exports": {
            name: {export: describe(getattr(package, export)) for export in package.__all__}
            for name, package in packages.items()
        },
        "commands": {
            name: {word: flags(command) for word, command in program.commands.items()}
            for name, program in programs.items()
        },
        "recipes": {name: load_recipe(name).model_dump(mode="json") for name in builtin_recipes()},
        "scripts": project["scripts"],
        "extras": {name: {} for name in project["optional-dependencies"]},
        "targets": {name: {} for name in targets},
    }
    return json.loads(json.dumps(record, default=str), object_hook=without_wording)


def without_wording(table):
    """A recipe may be described anew, and written in a newer format."""
    return {k: v for k, v in table.items() if k != "format_version" and not is_prose(k, v)}


def is_prose(key, value):
    return key == "description" and isinstance(value, str)


if __name__ == "__main__":
    print(json.dumps(interface(), separators=(",", ":")).replace('}},"', '}},\n"'))
