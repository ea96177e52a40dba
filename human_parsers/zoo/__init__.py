"""Models by name. Each is a TOML file here, and ours have their heads beside them."""

from pathlib import Path
from typing import Any, Self

from pydantic import StrictBool, model_validator

from human_parsers.weights.downloads import Download
from manifests.sources.datasets import load_dataset
from manifests.support.errors import InputError
from manifests.support.records import Record, Text, read_toml, validated

ZOO = Path(__file__).parent


class ModelEntry(Record):
    """What is known of a model that `load` takes by name.

    Attributes:
        name: Its name, which is its file's.
        description: What it is.
        terms: Its licence, as far as we know it.
        trained_on: The data that it has seen.
        million_parameters: Its size.
        we_ran_it: Whether we have run these very weights.
        classes: A built-in dataset's name, or the classes' own names.
        download: Others' weights. One of ours has none, but for its backbone's.
        preprocessing: What its file does not say.
        class_maps: By a built-in dataset, the model's classes that go into each of that one's.
        declared: The keys of a `submission.toml` that hold for its results.
        trained_on_test_images: The datasets whose test images it may have seen with labels.

    Example:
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
                raise ValueError(f"class_maps.{dataset} must have each class once")
        return self

    @property
    def head(self) -> Path:
        """The checkpoint of one of ours."""
        return ZOO / f"{self.name}.safetensors"

    @property
    def class_names(self) -> tuple[str, ...]:
        """In the order of their ids."""
        return load_dataset(self.classes).classes if isinstance(self.classes, str) else self.classes


def names_extra_data(declaration: str) -> bool:
    """Tell whether a declaration of `extra_data` names some, or says that there is none."""
    return declaration.lower().strip(" .\n") not in ("", "no", "none", "none beyond imagenet")


def preprocessing_of(entry: ModelEntry) -> dict[str, Any]:
    settings = dict(entry.preprocessing)
    if "postprocess" in settings:
        settings["postprocess"] = str(ZOO / settings["postprocess"])
    return settings


def model_names() -> list[str]:
    return sorted(path.stem for path in ZOO.glob("*.toml"))


def read_entry(name: str) -> ModelEntry:
    path = ZOO / f"{name}.toml"
    return validated(ModelEntry, read_toml(path) | {"name": name}, path)


def entry_named(model: object) -> ModelEntry | None:
    """None for any other model. A file of that name wins."""
    is_name = isinstance(model, str) and model in model_names() and not _is_a_model(Path(model))
    return read_entry(str(model)) if is_name else None


def check_bare_name(model: str) -> None:
    """Refuse what can only be a name, and is none."""
    path = Path(model)
    if model == path.stem and not path.exists() and model not in model_names():
        raise InputError(
            f"The model {model} does not exist, as a file or as one of the names: "
            f"{', '.join(model_names())}."
        )


def _is_a_model(path: Path) -> bool:
    """A folder that only shares a model's name, such as one of its masks, is none."""
    return path.is_file() or any(path.glob("*.safetensors")) or (path / "config.json").is_file()


def list_models() -> list[ModelEntry]:
    """The models that `load` takes by name.

    Returns:
        Their entries, ours first.

    Example:
        >>> parser = human_parsers.load(human_parsers.list_models()[0].name)
    """
    return sorted(map(read_entry, model_names()), key=lambda entry: entry.download is not None)
