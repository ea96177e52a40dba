"""Loading and comparison of recipes, the TOML files that configure a training.

A recipe may extend another recipe. The built-in recipes are stored in this folder.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from heteraug.network_settings import BACKBONE_KEYS
from heteraug.recipe import Recipe
from human_parsers.backbones import BACKBONES
from human_parsers.network_config import registered
from human_parsers.zoo import model_names
from manifests.sources.datasets import builtin_datasets
from manifests.support.errors import InputError, first_few, unknown_choice
from manifests.support.formats import RawRecord
from manifests.support.records import merged, parse_overrides, read_toml, validated
from manifests.support.user_code import is_function_reference

RECIPES = Path(__file__).parent
MAIN_RECIPES = r"dinov2-.*|(?!frozen-|resnet18-).*-(baseline|heteraug|prime)"
LENGTH_KEYS = {"epochs", "steps"}
DEFAULT_WEIGHTS = [kind.DEFAULT_WEIGHTS for kind in BACKBONES.values()]
FINETUNE = "finetune"  # this recipe is incomplete until a model is given
PATH_KEYS = {
    "network": ["architecture", "pretrained"],
    "augment": ["custom", "train_on"],
    "loss": ["custom"],
    "preprocessing": ["postprocess"],
}
# Besides a file, these keys may name a folder or a model that is known by name.
MODEL_KEYS = {"network": ["init", "weights"], "teacher": ["model", "weights", "preprocessing"]}
FILE_KEYS = {"dataset"} | {
    f"{table}.{key}" for kind in (PATH_KEYS, MODEL_KEYS) for table in kind for key in kind[table]
}

Overrides = Iterable[str] | Mapping[str, Any]


def builtin_recipes() -> list[str]:
    """Return the sorted names of the built-in recipes, except `finetune`, which needs a model."""
    return sorted(path.stem for path in RECIPES.glob("*.toml") if path.stem != FINETUNE)


def main_recipes() -> list[str]:
    """Return the names of the built-in recipes that `heteraug recipes` lists by default.

    The ablations, and the extra variants from the augmentation study, are left out.
    """
    return [name for name in builtin_recipes() if re.fullmatch(MAIN_RECIPES, name)]


def load_recipe(recipe: str | Path, overrides: Overrides = ()) -> Recipe:
    """Load and validate a recipe, given by built-in name or by path, with overrides applied."""
    return validated(Recipe, *recipe_table(recipe, overrides))


def recipe_table(recipe: str | Path, overrides: Overrides = ()) -> tuple[RawRecord, str]:
    """Return a recipe's values before validation, and a name for the recipe in error messages.

    The values include those inherited through `extends`, and the overrides.
    """
    changes = _with_absolute_paths(parse_overrides(overrides), Path())
    table: RawRecord = {}
    for _, layer in _layers(str(recipe), Path(), ()):
        table = _overridden(table, layer)
    origin = f"The recipe {recipe}" + (" with its --set values" if changes else "")
    return _overridden(table, changes), origin


def trains_loaded_model(table: RawRecord) -> bool:
    """Return whether a recipe's raw values give `network.init` but no `network.architecture`.

    Such a recipe trains that existing model, with the model's own network and preprocessing.
    """
    network = table.get("network")
    return isinstance(network, dict) and bool(
        network.get("init") and not network.get("architecture")
    )


def typed_keys(recipe: str | Path, overrides: Overrides) -> set[str]:
    """Return the dotted recipe keys that the user set, in their own files or as overrides.

    Keys that are only inherited from a built-in recipe are left out.
    """
    layers = [layer for path, layer in _layers(str(recipe), Path(), ()) if path.parent != RECIPES]
    return {key for layer in [*layers, parse_overrides(overrides)] for key, _ in flattened(layer)}


def _layers(
    name: str, folder: Path, children: tuple[Path, ...]
) -> Iterator[tuple[Path, RawRecord]]:
    """Yield the path and values of each recipe in an `extends` chain, from the base to `name`."""
    is_builtin = name in (*builtin_recipes(), FINETUNE)
    path = RECIPES / f"{name}.toml" if is_builtin else (folder / name).resolve()
    if not path.is_file():
        if path.suffix == ".toml":
            raise InputError(f"The recipe {path} does not exist.")
        raise unknown_choice("recipe", name, [*builtin_recipes(), "the path of a TOML file"])
    if path in children:
        raise InputError(f"The recipe {path} extends itself.")
    stored = Recipe.FORMAT.upgraded(read_toml(path), path)
    table = {"name": path.stem, "description": ""} | _with_absolute_paths(stored, path.parent)
    if parent := table.pop("extends", None):
        yield from _layers(str(parent), path.parent, (*children, path))
    yield path, table


def _overridden(base: RawRecord, changes: RawRecord) -> RawRecord:
    """Return the recipe values `base` with `changes` merged over them.

    Setting either `epochs` or `steps` drops the inherited value of both. Choosing a backbone that
    has default weights replaces the inherited backbone's settings and pretrained weights.
    """
    replaced = LENGTH_KEYS if changes.keys() & LENGTH_KEYS else set()
    base = {key: value for key, value in base.items() if key not in replaced}
    network = changes.get("network")
    name = network.get("backbone") if isinstance(network, dict) else None
    if name and (weights := registered(BACKBONES, "backbone", name).DEFAULT_WEIGHTS):
        kept = {k: v for k, v in base.get("network", {}).items() if k not in BACKBONE_KEYS}
        base["network"] = kept | {"pretrained": "" if kept.get("pretrained") == "" else weights}
    return merged(base, changes)


def _with_absolute_paths(table: RawRecord, folder: Path) -> RawRecord:
    """Make the paths in a recipe's values absolute, given that they are relative to `folder`."""

    def absolute(path: str) -> str:
        return os.path.normpath(folder.resolve() / path)

    def resolved(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(resolved, value))
        is_text = isinstance(value, str) and value not in ("", *DEFAULT_WEIGHTS)
        is_path = is_text and (
            is_function_reference(value) or value.startswith("../") or (folder / value).is_file()
        )
        return absolute(value) if is_path else value

    dataset = table.get("dataset")
    if isinstance(dataset, str) and dataset not in builtin_datasets() and dataset.endswith(".toml"):
        table["dataset"] = str((folder / dataset).resolve())
    for name, keys in PATH_KEYS.items():
        if isinstance(inner := table.get(name), dict):
            inner |= {key: resolved(inner[key]) for key in keys if key in inner}
    for name, keys in MODEL_KEYS.items():
        if not isinstance(inner := table.get(name), dict):
            continue
        for key in filter(inner.get, keys):
            value = str(inner[key])
            is_path = (
                (folder / value).exists() or is_function_reference(value) or value.startswith(".")
            )
            inner[key] = absolute(value) if is_path and value not in model_names() else value
    return table


def relative_path(value: Any, folder: Path) -> Any:
    """Make an absolute path, or each one in a list, relative to `folder`. Keep any other value."""

    def relative(path: Path) -> str:
        try:
            return Path(os.path.relpath(path, folder.resolve())).as_posix()
        except ValueError:  # on Windows, no relative path leads to another drive
            return str(path)

    return _with_paths(value, relative)


def relative_to(recipe: Recipe, folder: Path) -> Recipe:
    """Return a copy of the recipe with its paths relative to `folder`, ready to be saved there."""
    stated = dict(flattened(recipe.model_dump(mode="json")))
    changes = {key: relative_path(stated[key], folder) for key in FILE_KEYS}
    return Recipe.model_validate(merged(recipe.model_dump(mode="json"), parse_overrides(changes)))


def _with_paths(value: Any, change: Callable[[Path], str]) -> Any:
    """Apply `change` to a value that is an absolute path, or to each such item of a list."""
    if isinstance(value, list):
        return [_with_paths(item, change) for item in value]
    return change(Path(value)) if isinstance(value, str) and Path(value).is_absolute() else value


def differences(first: Recipe, second: Recipe) -> list[str]:
    """Return a line such as `epochs: 150 → 1` for each key that differs between two recipes.

    A changed description does not count as a difference, and neither does a file that has moved.
    """
    before, after = (dict(flattened(recipe.model_dump(mode="json"))) for recipe in (first, second))
    changed = [key for key in before if not _means_the_same(key, before[key], after[key])]
    return [f"{key}: {_brief(key, before[key])} → {_brief(key, after[key])}" for key in changed]


def _brief(key: str, value: object) -> object:
    """Format a value for a message: shorten a list, and omit folders, which may be private."""
    if key in FILE_KEYS:
        value = _with_paths(value, lambda path: path.name)
    return f"[{first_few(value)}]" if isinstance(value, list) else value


def _means_the_same(key: str, before: Any, after: Any) -> bool:
    if key == "network.pretrained":
        # This file's hash is not stored, so it counts as moved only if the old path is gone.
        has_moved = Path(before).is_absolute() and not Path(before).exists()
        return before == after or (has_moved and Path(before).name == Path(after).name)
    return key == "description" or without_folders(key, before) == without_folders(key, after)


def without_folders(key: str, value: Any) -> Any:
    """Return a recipe value in a form that does not depend on where its files are stored.

    For a key that names files, this is a list of the bare file names, since their contents are
    compared separately by hash. The value of any other key is returned unchanged.
    """
    if key not in FILE_KEYS:
        return value
    return [Path(path).name for path in ([value] if isinstance(value, str) else value or ())]


def flattened(table: RawRecord, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of a nested table with its dotted key, such as `("loss.edge", 1)`."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
