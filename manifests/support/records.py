"""Typed records, and reading them from the text files that users write."""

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

MAX_TYPED_FILE_BYTES = 1 << 20


class Record(BaseModel):
    """An immutable record that refuses keys it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


AnyRecord = TypeVar("AnyRecord", bound=BaseModel)


def _one_line(text: str) -> str:
    visible = " ".join(text.split()).replace("\u200c", "").replace("\u200d", "")  # scripts' joiners
    if not visible or not visible.isprintable() or set(text) & set("\t\r\n"):
        raise ValueError("must be one line of printable text")
    return text.strip()


def without_controls(text: str) -> str:
    """Control characters, and those that reverse a line's direction, become spaces."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", " ", text)


Name = Annotated[str, AfterValidator(_one_line)]
Text = Annotated[str, AfterValidator(without_controls)]


def read_text(path: Path, *, limit: int = MAX_TYPED_FILE_BYTES) -> str:
    """A UTF-8 file's text, without a byte-order mark and with `\\n` for every line ending."""
    return _text(_head(path, limit), path, limit)


def _head(path: Path, limit: int) -> bytes:
    _check_size(path.stat().st_size, path, limit)
    with open(path, "rb") as file:
        return file.read(limit + 1)


def _check_size(size: int, origin: object, limit: int) -> None:
    if size > limit:
        raise InputError(f"{origin} is larger than the limit of {limit >> 20} MiB for such a file.")


def _text(data: bytes, origin: object, limit: int) -> str:
    _check_size(len(data), origin, limit)
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InputError(f"{origin} is not UTF-8 text. Save it with the UTF-8 encoding.") from error


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(_head(path, MAX_TYPED_FILE_BYTES), path)


def parse_toml(data: bytes, origin: object) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(data, origin, MAX_TYPED_FILE_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{origin} is not valid TOML: {error}.") from error


def parse_overrides(overrides: Iterable[str] | Mapping[str, Any]) -> dict[str, Any]:
    """`["a.b=1", "c=text"]`, or `{"a.b": 1, "c": "text"}`, as `{"a": {"b": 1}, "c": "text"}`."""
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_key_value, overrides)
    table: dict[str, Any] = {}
    for key, value in pairs:
        for part in reversed(key.split(".")):
            value = {part.strip(): value}
        table = merged(table, value)
    return table


def _key_value(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, not {text!r}.")
    for spelling in (value, f"[{value}]"):  # a shell would need quotes around brackets
        with suppress(tomllib.TOMLDecodeError):
            return key, tomllib.loads(f"value = {spelling}")["value"] if value else ""
    return key, value.strip()


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes`, table by table."""
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result


def format_toml(table: Mapping[str, Any]) -> str:
    """TOML has no null, so a key whose value is None is left out."""
    return tomli_w.dumps(_without_none(table))


def _without_none(table: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in table.items() if value is not None}
    return {k: _without_none(v) if isinstance(v, dict) else v for k, v in kept.items()}


def validated(kind: type[AnyRecord], values: object, origin: object) -> AnyRecord:
    """`values` as a record, or an error that names `origin` and each wrong key."""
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
    """A name that the user gave for a table's row, as one printable line."""
    try:
        return _one_line(str(text))
    except ValueError as error:
        raise InputError(f"{option} {error}, not {text!r}.") from error
