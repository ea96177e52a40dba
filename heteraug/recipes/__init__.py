"""Read recipes: TOML files that extend one another. The built-in ones lie in this folder."""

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
from manifests.support.user_code import names_function

RECIPES = Path(__file__).parent
MAIN_RECIPES = r"dinov2-.*|(?!frozen-|resnet18-).*-(baseline|heteraug|prime)"
LENGTHS = {"epochs", "steps"}
DEFAULT_WEIGHTS = [kind.DEFAULT_WEIGHTS for kind in BACKBONES.values()]
FINETUNE = "finetune"  # it is a whole recipe only with a model
PATH_KEYS = {
    "network": ["architecture", "pretrained"],
    "augment": ["custom", "train_on"],
    "loss": ["custom"],
    "preprocessing": ["postprocess"],
}
# These may also name a folder, or a model that is no file.
MODEL_KEYS = {"network": ["init", "weights"], "teacher": ["model", "weights", "preprocessing"]}
FILE_KEYS = {"dataset"} | {
    f"{table}.{key}" for kind in (PATH_KEYS, MODEL_KEYS) for table in kind for key in kind[table]
}

Overrides = Iterable[str] | Mapping[str, Any]


def builtin_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.toml") if path.stem != FINETUNE)


def main_recipes() -> list[str]:
    """Without the ablations, and the further arms of the study."""
    return [name for name in builtin_recipes() if re.fullmatch(MAIN_RECIPES, name)]


def load_recipe(recipe: str | Path, overrides: Overrides = ()) -> Recipe:
    """A built-in recipe by name, or a user's by its path, with `--set` values on top."""
    return validated(Recipe, *recipe_table(recipe, overrides))


def recipe_table(recipe: str | Path, overrides: Overrides = ()) -> tuple[RawRecord, str]:
    """Return a recipe's values before they are checked, and what to call it in a message."""
    changes = _anchored(parse_overrides(overrides), Path())
    table: RawRecord = {}
    for _, layer in _layers(str(recipe), Path(), ()):
        table = _on_top(table, layer)
    origin = f"The recipe {recipe}" + (" with its --set" if changes else "")
    return _on_top(table, changes), origin


def takes_whole_model(table: RawRecord) -> bool:
    """Tell whether a recipe leaves its network and preprocessing to the model of `network.init`."""
    network = table.get("network")
    return isinstance(network, dict) and bool(
        network.get("init") and not network.get("architecture")
    )


def typed_keys(recipe: str | Path, overrides: Overrides) -> set[str]:
    """The dotted keys that the user wrote, and did not inherit from a built-in recipe."""
    layers = [layer for path, layer in _layers(str(recipe), Path(), ()) if path.parent != RECIPES]
    return {key for layer in [*layers, parse_overrides(overrides)] for key, _ in flattened(layer)}


def _layers(
    name: str, folder: Path, children: tuple[Path, ...]
) -> Iterator[tuple[Path, RawRecord]]:
    """The recipe's ancestors, and then itself."""
    is_builtin = name in (*builtin_recipes(), FINETUNE)
    path = RECIPES / f"{name}.toml" if is_builtin else (folder / name).resolve()
    if not path.is_file():
        if path.suffix == ".toml":
            raise InputError(f"The recipe {path} does not exist.")
        raise unknown_choice("recipe", name, [*builtin_recipes(), "the path of a TOML file"])
    if path in children:
        raise InputError(f"The recipe {path} extends itself.")
    stored = Recipe.FORMAT.upgraded(read_toml(path), path)
    table = {"name": path.stem, "description": ""} | _anchored(stored, path.parent)
    if parent := table.pop("extends", None):
        yield from _layers(str(parent), path.parent, (*children, path))
    yield path, table


def _on_top(base: RawRecord, changes: RawRecord) -> RawRecord:
    """A length in epochs replaces one in steps.

    A backbone that has default weights replaces the earlier one's settings and weights.
    """
    replaced = LENGTHS if changes.keys() & LENGTHS else set()
    base = {key: value for key, value in base.items() if key not in replaced}
    network = changes.get("network")
    name = network.get("backbone") if isinstance(network, dict) else None
    if name and (weights := registered(BACKBONES, "backbone", name).DEFAULT_WEIGHTS):
        kept = {k: v for k, v in base.get("network", {}).items() if k not in BACKBONE_KEYS}
        base["network"] = kept | {"pretrained": "" if kept.get("pretrained") == "" else weights}
    return merged(base, changes)


def _anchored(table: RawRecord, folder: Path) -> RawRecord:
    """Paths in a recipe are relative to its file."""

    def absolute(path: str) -> str:
        return os.path.normpath(folder.resolve() / path)

    def anchored(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(anchored, value))
        is_text = isinstance(value, str) and value not in ("", *DEFAULT_WEIGHTS)
        is_path = is_text and (
            names_function(value) or value.startswith("../") or (folder / value).is_file()
        )
        return absolute(value) if is_path else value

    dataset = table.get("dataset")
    if isinstance(dataset, str) and dataset not in builtin_datasets() and dataset.endswith(".toml"):
        table["dataset"] = str((folder / dataset).resolve())
    for name, keys in PATH_KEYS.items():
        if isinstance(inner := table.get(name), dict):
            inner |= {key: anchored(inner[key]) for key in keys if key in inner}
    for name, keys in MODEL_KEYS.items():
        if not isinstance(inner := table.get(name), dict):
            continue
        for key in filter(inner.get, keys):
            value = str(inner[key])
            is_path = (folder / value).exists() or names_function(value) or value.startswith(".")
            inner[key] = absolute(value) if is_path and value not in model_names() else value
    return table


def relative_path(value: Any, folder: Path) -> Any:
    """Make an absolute path, or each in a list, relative to `folder`. Other values are kept."""

    def relative(path: Path) -> str:
        try:
            return Path(os.path.relpath(path, folder.resolve())).as_posix()
        except ValueError:  # on Windows, no relative path leads to another drive
            return str(path)

    return _with_paths(value, relative)


def relative_to(recipe: Recipe, folder: Path) -> Recipe:
    """Return the recipe as a file in `folder` states it, with every path relative to that."""
    stated = dict(flattened(recipe.model_dump(mode="json")))
    changes = {key: relative_path(stated[key], folder) for key in FILE_KEYS}
    return Recipe.model_validate(merged(recipe.model_dump(mode="json"), parse_overrides(changes)))


def _with_paths(value: Any, change: Callable[[Path], str]) -> Any:
    """Apply `change` to a value that is an absolute path, or to each such item of a list."""
    if isinstance(value, list):
        return [_with_paths(item, change) for item in value]
    return change(Path(value)) if isinstance(value, str) and Path(value).is_absolute() else value


def differences(first: Recipe, second: Recipe) -> list[str]:
    """Such as `epochs: 150 → 1`. A new description, or a file that has moved, is none."""
    before, after = (dict(flattened(recipe.model_dump(mode="json"))) for recipe in (first, second))
    changed = [key for key in before if not _means_the_same(key, before[key], after[key])]
    return [f"{key}: {_brief(key, before[key])} → {_brief(key, after[key])}" for key in changed]


def _brief(key: str, value: object) -> object:
    """Shorten a list, and name a file without its folders, which may be private."""
    if key in FILE_KEYS:
        value = _with_paths(value, lambda path: path.name)
    return f"[{first_few(value)}]" if isinstance(value, list) else value


def _means_the_same(key: str, before: Any, after: Any) -> bool:
    if key == "network.pretrained":  # no hash covers it, so only a file that is gone has moved
        has_moved = Path(before).is_absolute() and not Path(before).exists()
        return before == after or (has_moved and Path(before).name == Path(after).name)
    return key == "description" or without_folders(key, before) == without_folders(key, after)


def without_folders(key: str, value: Any) -> Any:
    """A file's content is compared by its hash."""
    if key not in FILE_KEYS:
        return value
    return [Path(path).name for path in ([value] if isinstance(value, str) else value or ())]


def flattened(table: RawRecord, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
