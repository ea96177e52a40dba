"""The versions of stored files. Each kind has its own, and is written whole at the current one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

from pydantic import Field, model_validator

from manifests.support.errors import InputError
from manifests.support.records import Record, format_toml

RawRecord = dict[str, Any]
VERSION_KEY = "format_version"


@dataclass(frozen=True)
class Format:
    """The current version of one kind of file, and how to get there from the earlier ones.

    `migrations[n]` turns a table of version n into one of version n + 1. None is needed where
    version n + 1 only added keys.
    """

    version: int
    migrations: Mapping[int, Callable[[RawRecord], RawRecord]] = field(default_factory=dict)

    def check(self, found: object, origin: object) -> int:
        """The version that a file states, if this release can read it."""
        if not isinstance(found, int) or found < 1:
            raise InputError(f"{origin} has {VERSION_KEY} {found!r}, which is not a version.")
        if found > self.version:
            raise InputError(
                f"{origin} has format version {found}, and this release reads up to "
                f"{self.version}. Upgrade human-parsing-c."
            )
        return found

    def migrated(self, table: RawRecord, found: object, origin: object) -> RawRecord:
        """The content of a file that states the version `found`, in the current version."""
        for version in range(self.check(found, origin), self.version):
            if migrate := self.migrations.get(version):
                table = migrate(table)
        return table

    def upgraded(self, table: RawRecord, origin: object) -> RawRecord:
        """`migrated`, for a table with its own version. One that states none is current."""
        if VERSION_KEY not in table:
            return table
        return self.migrated(table, table[VERSION_KEY], origin) | {VERSION_KEY: self.version}


class VersionedRecord(Record):
    """A record that can be a file of its own. Inside another file, it keeps its own version."""

    FORMAT: ClassVar[Format]

    format_version: Annotated[int, Field(repr=False)] = 0  # always that of `FORMAT`

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return cls.FORMAT.upgraded(values, "it") | {VERSION_KEY: cls.FORMAT.version}

    def to_toml(self) -> str:
        """With every value, so that a changed default cannot change the file's meaning."""
        return format_toml(self.model_dump(mode="json"))
