"""The results that ship with the package. Each file is named as its model."""

from pathlib import Path

SHIPPED = Path(__file__).parent


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.h5"))


def baseline_file(name: str) -> Path | None:
    """The file of that name, or else the shipped result."""
    if name in shipped_names() and not Path(name).is_file():
        return SHIPPED / f"{name}.h5"
    return Path(name) if Path(name).is_file() else None
