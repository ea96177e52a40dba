"""The model zoo: the models that can be loaded by name.

Each model is described by a TOML file in this folder. The heads that this project trained are
stored next to their TOML files.
"""

from pathlib import Path
from typing import Any, Self

from pydantic import StrictBool, model_validator

from human_parsers.weights.downloads import Download
from manifests.sources.datasets import load_dataset
from manifests.support.errors import InputError
from manifests.support.records import Record, Text, read_toml, validated

ZOO = Path(__file__).parent


class ModelEntry(Record):
    """The description of a model that `load` accepts by name.

    Attributes:
        name: The model's name, which is the stem of its TOML file.
        description: A short description of the model.
        terms: The model's licence terms, as far as we know them.
        trained_on: A description of the model's training data.
        million_parameters: The number of parameters, in millions.
        we_ran_it: Whether this project has run the model with exactly these weights.
        classes: The class names, or the name of a built-in dataset with the same classes.
        download: Where a third party's weights are downloaded from. It is None for a head that
            ships with this package, which downloads only its backbone.
        preprocessing: The preprocessing settings that the model's own file does not state.
        class_maps: For each built-in dataset's name, a table from that dataset's classes to the
            model's classes that map to them.
        declared: The `submission.toml` keys, such as `extra_data`, that apply to the model's
            results.
        trained_on_test_images: The datasets whose test images the model may have seen with labels.

    Examples:
        >>> [entry.name for entry in human_parsers.list_models() if entry.we_ran_it]
    """

    name: str
    description: Text
    terms: Text
    trained_on: Text
    million_parameters: float
    we_ran_it: StrictBool
    classes: str | tuple[str, ...]
    download: Download | None = None
    preprocessing: dict[str, Any] = {}
    class_maps: dict[str, dict[str, tuple[str, ...]]] = {}
    declared: dict[str, Any] = {}
    trained_on_test_images: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check_class_maps(self) -> Self:
        for dataset, table in self.class_maps.items():
            if sorted(name for names in table.values() for name in names) != sorted(self.classes):
                raise ValueError(
                    f"class_maps.{dataset} must list each of the model's classes exactly once"
                )
        return self

    @property
    def head(self) -> Path:
        """Return the path of the head's checkpoint, for a model that ships with this package."""
        return ZOO / f"{self.name}.safetensors"

    @property
    def class_names(self) -> tuple[str, ...]:
        """Return the model's class names, in the order of their ids."""
        return load_dataset(self.classes).classes if isinstance(self.classes, str) else self.classes


def names_extra_data(declaration: str) -> bool:
    """Tell whether an `extra_data` declaration names extra training data, instead of "none"."""
    return declaration.lower().strip(" .\n") not in ("", "no", "none", "none beyond imagenet")


def preprocessing_of(entry: ModelEntry) -> dict[str, Any]:
    """Return a named model's preprocessing settings, with any postprocess as a full path."""
    settings = dict(entry.preprocessing)
    if "postprocess" in settings:
        settings["postprocess"] = str(ZOO / settings["postprocess"])
    return settings


def model_names() -> list[str]:
    """Return the sorted names of all models that can be loaded by name."""
    return sorted(path.stem for path in ZOO.glob("*.toml"))


def read_entry(name: str) -> ModelEntry:
    """Read and validate the TOML file that describes the named model."""
    path = ZOO / f"{name}.toml"
    return validated(ModelEntry, read_toml(path) | {"name": name}, path)


def entry_named(model: object) -> ModelEntry | None:
    """Return the zoo's entry if `model` is the name of a model in the zoo, and otherwise None.

    A local model file or folder with the same name takes precedence, and gives None.
    """
    is_name = isinstance(model, str) and model in model_names() and not _is_a_model(Path(model))
    return read_entry(str(model)) if is_name else None


def check_bare_name(model: str) -> None:
    """Raise `InputError` if `model` is a bare name that is neither a file nor a zoo model.

    A bare name has no folder and no suffix. The message lists the valid names.
    """
    path = Path(model)
    if model == path.stem and not path.exists() and model not in model_names():
        raise InputError(
            f"The model {model} does not exist, as a file or as one of the names: "
            f"{', '.join(model_names())}."
        )


def _is_a_model(path: Path) -> bool:
    """Tell whether a path holds a model, unlike a folder of masks that is named after one."""
    return path.is_file() or any(path.glob("*.safetensors")) or (path / "config.json").is_file()


def list_models() -> list[ModelEntry]:
    """List the models that `load` accepts by name.

    Returns:
        An entry for each model. The models whose heads ship with this package come first.
    """
    return sorted(map(read_entry, model_names()), key=lambda entry: entry.download is not None)
