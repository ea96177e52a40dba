"""Validated pydantic records, and helpers to read them from users' text and TOML files."""

import io
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import tomli_w
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from manifests.support.errors import InputError

MAX_TEXT_FILE_BYTES = 1 << 20


class Record(BaseModel):
    """An immutable pydantic model that rejects unknown keys, infinities and NaN."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


AnyRecord = TypeVar("AnyRecord", bound=BaseModel)


def _one_line(text: str) -> str:
    # Some writing systems need the zero-width joiners, although they are not printable.
    visible = " ".join(text.split()).replace("\u200c", "").replace("\u200d", "")
    if not visible or not visible.isprintable() or set(text) & set("\t\r\n"):
        raise ValueError("must be one line of printable text")
    return text.strip()


def without_controls(text: str) -> str:
    """Replace control characters and text-direction overrides with spaces.

    Tabs and newlines are kept.
    """
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", " ", text)


Name = Annotated[str, AfterValidator(_one_line)]
Text = Annotated[str, AfterValidator(without_controls)]


def read_text(path: Path, *, limit: int = MAX_TEXT_FILE_BYTES) -> str:
    """Return the text of a UTF-8 file, without a byte-order mark and with `\\n` line endings.

    Raises `InputError` if the file is larger than `limit` bytes or is not UTF-8.
    """
    return _decode_text(_read_limited(path, limit), path, limit)


def _read_limited(path: Path, limit: int) -> bytes:
    _check_size(path.stat().st_size, path, limit)
    with open(path, "rb") as file:
        return file.read(limit + 1)


def _check_size(size: int, origin: object, limit: int) -> None:
    if size > limit:
        raise InputError(f"{origin} is larger than the limit of {limit >> 20} MiB for such a file.")


def _decode_text(data: bytes, origin: object, limit: int) -> str:
    _check_size(len(data), origin, limit)
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InputError(f"{origin} is not UTF-8 text. Save it with the UTF-8 encoding.") from error


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file of at most 1 MiB, and raise `InputError` if it is larger or invalid."""
    return parse_toml(_read_limited(path, MAX_TEXT_FILE_BYTES), path)


def parse_toml(data: bytes, origin: object) -> dict[str, Any]:
    """Parse the bytes of a TOML file. `origin` names the file in the `InputError` for bad input."""
    try:
        return tomllib.loads(_decode_text(data, origin, MAX_TEXT_FILE_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{origin} is not valid TOML: {error}.") from error


def parse_overrides(overrides: Iterable[str] | Mapping[str, Any]) -> dict[str, Any]:
    """Convert `--set` overrides with dotted keys into a nested dictionary.

    Both `["a.b=1", "c=text"]` and `{"a.b": 1, "c": "text"}` give `{"a": {"b": 1}, "c": "text"}`.
    """
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_key_value, overrides)
    table: dict[str, Any] = {}
    for key, value in pairs:
        for part in reversed(key.split(".")):
            value = {part.strip(): value}
        table = merged(table, value)
    return table


def _key_value(text: str) -> tuple[str, Any]:
    """Split `KEY=VALUE`, and parse the value as TOML, as a list without brackets, or as text."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, not {text!r}.")
    for spelling in (value, f"[{value}]"):  # brackets are optional, as a shell needs them quoted
        with suppress(tomllib.TOMLDecodeError):
            return key, tomllib.loads(f"value = {spelling}")["value"] if value else ""
    return key, value.strip()


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `base` updated with `changes`, merging nested dictionaries recursively."""
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result


def format_toml(table: Mapping[str, Any]) -> str:
    """Return a dictionary as TOML text. Keys whose value is None are omitted: TOML has no null."""
    return tomli_w.dumps(_without_none(table))


def _without_none(table: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in table.items() if value is not None}
    return {k: _without_none(v) if isinstance(v, dict) else v for k, v in kept.items()}


def validated(kind: type[AnyRecord], values: object, origin: object) -> AnyRecord:
    """Validate `values` against the pydantic model `kind`, and return the model instance.

    Raises an `InputError` that names `origin` and lists the invalid keys.
    """
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        lines = [f"{origin} is not valid:"]
        for problem in error.errors()[:20]:
            key = ".".join(map(str, problem["loc"]))
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                message = "unknown key; check its spelling and the table that it is in"
            lines.append(f"  {key}: {message}" if key else f"  {message}")
        raise InputError("\n".join(lines)) from error


def checked_name(text: str, option: str) -> str:
    """Return a user-supplied display name, such as a model's, without surrounding whitespace.

    Raises an `InputError` that names `option` unless the name is one line of printable text.
    """
    try:
        return _one_line(str(text))
    except ValueError as error:
        raise InputError(f"{option} {error}, not {text!r}.") from error
