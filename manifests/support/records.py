"""Typed records, and reading them from the text files that users write."""

import io
import json
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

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


Name = Annotated[str, AfterValidator(_one_line)]


def read_text(path: Path, *, limit: int = MAX_TYPED_FILE_BYTES) -> str:
    """A UTF-8 file's text, without a byte-order mark and with `\\n` for every line ending."""
    return _text(_head(path, limit), path, limit)


def _head(path: Path, limit: int) -> bytes:
    with open(path, "rb") as file:
        return file.read(limit + 1)


def _text(data: bytes, origin: object, limit: int) -> str:
    if len(data) > limit:
        raise InputError(f"{origin} is larger than the limit of {limit >> 20} MiB for such a file.")
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InputError(f"{origin} is not UTF-8 text. Save it with the UTF-8 encoding.") from error


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(_head(path, MAX_TYPED_FILE_BYTES), path)


def parse_toml(data: bytes, origin: object) -> dict[str, Any]:
    try:
        table = tomllib.loads(_text(data, origin, MAX_TYPED_FILE_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{origin} is not valid TOML: {error}.") from error
    check_format_version(table.get("format_version", 1), 1, origin)
    return table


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


def format_toml(table: Mapping[str, Any], name: str = "") -> str:
    """JSON spells strings, numbers and lists as TOML does. None is left out."""
    lines = [f"\n[{name}]\n"] if name else []
    plain = {k: v for k, v in table.items() if v is not None and not isinstance(v, dict)}
    lines += [f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in plain.items()]
    for key, value in table.items():
        if isinstance(value, dict):
            lines.append(format_toml(value, f"{name}.{key}" if name else key))
    return "".join(lines)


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
