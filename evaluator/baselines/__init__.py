"""The results that ship with the package. Each file is named as its model."""

from pathlib import Path

from manifests.support.errors import InputError

SHIPPED = Path(__file__).parent


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.h5"))


def result_file(name: str | Path) -> Path:
    """Return the file of that name if there is one, and else the shipped result of that name."""
    is_shipped = str(name) in shipped_names() and not Path(name).is_file()
    return SHIPPED / f"{name}.h5" if is_shipped else Path(name)


def result_path(name: str | Path) -> Path:
    """Do the same as `result_file`, where a folder of results may be given too."""
    return Path(name) if Path(name).is_dir() else result_file(name)


def baseline_file(name: str) -> Path | None:
    """Return the result file that a baseline's name stands for, if it stands for one."""
    if (file := result_file(name)).is_file():
        return file
    if name.endswith(".h5"):
        raise InputError(f"The baseline {name} does not exist.")
    return None
