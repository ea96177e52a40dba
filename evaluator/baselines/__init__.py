"""The baseline results that ship with the package. Each file is named after its model."""

from pathlib import Path

from manifests.support.errors import InputError

SHIPPED = Path(__file__).parent


def shipped_names() -> list[str]:
    """Return the sorted model names of the results that ship with the package."""
    return sorted(path.stem for path in SHIPPED.glob("*.h5"))


def result_file(name: str | Path) -> Path:
    """Resolve a file path, or the name of a result that ships with the package, to a file.

    An existing file takes priority over a shipped result of the same name. Any other name is
    returned as a path, which may not exist.
    """
    is_shipped = str(name) in shipped_names() and not Path(name).is_file()
    return SHIPPED / f"{name}.h5" if is_shipped else Path(name)


def result_path(name: str | Path) -> Path:
    """Resolve a folder of results, a result file or a shipped result's name to a path."""
    return Path(name) if Path(name).is_dir() else result_file(name)


def baseline_file(name: str) -> Path | None:
    """Return the result file for a baseline given as a path or as a shipped result's name.

    If there is no such file, return None, or raise `InputError` if the name ends in `.h5`.
    """
    if (file := result_file(name)).is_file():
        return file
    if name.endswith(".h5"):
        raise InputError(f"The baseline {name} does not exist.")
    return None
