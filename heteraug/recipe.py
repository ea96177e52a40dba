"""A recipe: everything that decides a training. Recipes are TOML files that extend one another."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from human_parsers.networks.config import Depth, Stem, Stride, Width
from human_parsers.transforms.preprocessing import Positive, Preprocessing, Side
from manifests.sources.datasets import builtin_datasets
from manifests.support.errors import InputError, unknown_choice
from manifests.support.records import Name, Record, merged, parse_overrides, read_toml, validated

RECIPES = Path(__file__).parent / "recipes"
LENGTHS = {"epochs", "steps"}

Count = Annotated[int, Field(ge=1, strict=True)]
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]


class Network(Record):
    architecture: str  # a built-in one, or file.py:factory
    depth: Depth = 101
    stem: Stem | None = None
    output_stride: Stride | None = None
    head_width: Width = 1.0
    pretrained: str = ""  # ImageNet weights: a file, or a name on the Hugging Face hub


class Geometry(Record):
    """With a letterbox the box is scaled and turned; otherwise the resized image, then cropped."""

    scale_range: tuple[Positive, Positive] = (1.0, 1.0)
    scale_spread: Weight = 0.0  # of a normal scale around 1; with 0 it is uniform in the range
    scale_step: Weight = 0.0
    rotation: Weight = 0.0  # degrees: the spread of a normal angle, clipped at twice this
    rotation_probability: Share = 0.0
    flip_probability: Share = 0.5
    crop: tuple[Side, Side] | None = None  # by default, the preprocessing's size
    largest_class_share: Share = 1.0
    photometric: bool = False


class Optimizer(Record):
    kind: Literal["sgd", "adamw"] = "sgd"
    learning_rate: Positive
    momentum: Share = 0.9
    weight_decay: Weight = 5e-4


class Schedule(Record):
    kind: Literal["poly", "self-correcting"] = "poly"
    final_learning_rate: Weight = 0.0
    power: Positive = 0.9
    # The rest is for the self-correcting schedule, in epochs.
    warmup: Annotated[int, Field(ge=0)] = 10
    cycles_start: Count = 100
    cycle_length: Count = 10

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "self-correcting" and self.warmup >= self.cycles_start:
            raise ValueError("warmup must end before cycles_start")
        return self


class Loss(Record):
    """Each head's weight beside the final one's 1, and what a parsing head's loss is made of."""

    decoder: Weight = 0.0
    auxiliary: Weight = 0.0
    edge: Weight = 0.0
    lovasz: Share = 0.0  # the rest is cross-entropy
    count_ignored: bool = False  # whether cross-entropy is averaged over ignored pixels too


class Augment(Record):
    """`image_aware`, `model_aware` and `grid_mask` are shares of the images."""

    image_aware: Share = 0.0
    mix: bool = True
    swap_red_blue: bool = True
    model_aware: Share = 0.0
    composition: Literal["sequential", "random"] = "sequential"
    grid_mask: Share = 0.0


class Evaluation(Record):
    flip: bool = True
    geometry: Literal["exact", "paper"] = "exact"


class Recipe(Record):
    format_version: Literal[1] = 1
    name: Name
    description: str = ""
    dataset: str
    limit: Count | None = None  # train on only the first ids
    seed: Annotated[int, Field(ge=0, strict=True)] = 0
    epochs: Count | None = None
    steps: Count | None = None
    batch_size: Count  # images in a step, over all devices and accumulations
    accumulate: Count = 1
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    network: Network
    preprocessing: Preprocessing
    geometry: Geometry = Geometry()
    optimizer: Optimizer
    schedule: Schedule = Schedule()
    loss: Loss = Loss()
    augment: Augment = Augment()
    evaluation: Evaluation = Evaluation()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("give either epochs or steps")
        if not (self.geometry.crop or self.preprocessing.size):
            raise ValueError("training needs geometry.crop or preprocessing.size")
        if self.preprocessing.class_map:
            raise ValueError(
                "a network is trained on the data set's own classes, with no class_map"
            )
        return self

    @property
    def frame(self) -> tuple[int, int]:
        """The (height, width) of a training image."""
        frame = self.geometry.crop or self.preprocessing.size
        assert frame is not None
        return frame


def builtin_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def load_recipe(recipe: str | Path, overrides: Iterable[str] | Mapping[str, Any] = ()) -> Recipe:
    """A built-in recipe by name, or a user's by its path, with `--set` values on top."""
    changes = _anchored(parse_overrides(overrides), Path())
    table = _on_top(_resolve(str(recipe), Path(), ()), changes)
    return validated(Recipe, table, f"The recipe {recipe}" + (" with its --set" if changes else ""))


def _resolve(name: str, folder: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    path = RECIPES / f"{name}.toml" if name in builtin_recipes() else (folder / name).resolve()
    if not path.is_file():
        if path.suffix == ".toml":
            raise InputError(f"The recipe {path} does not exist.")
        raise unknown_choice("recipe", name, [*builtin_recipes(), "the path of a TOML file"])
    if path in children:
        raise InputError(f"The recipe {path} extends itself.")
    table = {"name": path.stem, "description": ""} | _anchored(read_toml(path), path.parent)
    parent = table.pop("extends", None)
    return (
        _on_top(_resolve(str(parent), path.parent, (*children, path)), table) if parent else table
    )


def _on_top(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A length in epochs replaces one in steps, and the reverse."""
    replaced = LENGTHS if changes.keys() & LENGTHS else set()
    return merged({key: value for key, value in base.items() if key not in replaced}, changes)


def _anchored(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths in a recipe are relative to its file."""
    dataset, network = table.get("dataset"), table.get("network")
    if isinstance(dataset, str) and dataset not in builtin_datasets() and dataset.endswith(".toml"):
        table["dataset"] = str((folder / dataset).resolve())
    if isinstance(network, dict):
        for key in ("architecture", "pretrained"):
            value = network.get(key)
            if value and isinstance(value, str) and (".py:" in value or (folder / value).is_file()):
                network[key] = str(folder.resolve() / value)
    return table


def differences(first: Recipe, second: Recipe) -> list[str]:
    """Such as `epochs: 150 → 1`. A new description, or a definition that has moved, is none."""
    before, after = (dict(_flat(recipe.model_dump(mode="json"))) for recipe in (first, second))
    changed = [key for key in before if _essence(key, before[key]) != _essence(key, after[key])]
    return [f"{key}: {before[key]} → {after[key]}" for key in changed]


def _essence(key: str, value: Any) -> Any:
    if key == "dataset":  # its content is compared by digest
        return Path(value).name
    return None if key == "description" else value


def _flat(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
        )
