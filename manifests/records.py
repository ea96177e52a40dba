"""Typed records, and reading them from the text files that users write."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from manifests.errors import InputError

MAX_TYPED_FILE_BYTES = 1 << 20


class Record(BaseModel):
    """An immutable record that refuses keys it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


AnyRecord = TypeVar("AnyRecord", bound=BaseModel)


def _one_line(text: str) -> str:
    if not text.strip() or not " ".join(text.split()).isprintable() or set(text) & set("\t\r\n"):
        raise ValueError("must be one line of printable text")
    return text.strip()


Name = Annotated[str, AfterValidator(_one_line)]


def read_text(path: Path, *, limit: int = MAX_TYPED_FILE_BYTES) -> str:
    """A UTF-8 file's text, without a byte-order mark and with `\\n` for every line ending."""
    if path.stat().st_size > limit:
        raise InputError(f"{path} is larger than the limit of {limit >> 20} MiB for such a file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    check_format_version(table.get("format_version", 1), 1, path)
    return table


def check_format_version(found: object, newest: int, origin: object) -> None:
    if isinstance(found, int) and found > newest:
        raise InputError(
            f"{origin} has format version {found}, and this release reads up to {newest}. "
            "Upgrade human-parsing-c."
        )


def validated(kind: type[AnyRecord], values: object, origin: object) -> AnyRecord:
    """`values` as a record, or an error that names `origin` and each wrong key."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        lines = [f"{origin} is not valid:"]
        for fault in error.errors()[:20]:
            key = ".".join(map(str, fault["loc"]))
            message = fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "extra_forbidden":
                message = "unknown key; check its spelling and the table that it is in"
            lines.append(f"  {key}: {message}" if key else f"  {message}")
        raise InputError("\n".join(lines)) from error
