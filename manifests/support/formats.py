"""Format versions of stored files, and migration from older versions.

Each kind of file has its own version number, and is always written entirely in the current version.
"""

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
    """The current format version of one kind of file, with the migrations from earlier versions.

    `migrations[n]` converts a file's parsed content from version n to version n + 1. No migration
    is needed if version n + 1 only added keys.
    """

    version: int
    migrations: Mapping[int, Callable[[RawRecord], RawRecord]] = field(default_factory=dict)

    def check(self, found: object, origin: object) -> int:
        """Return the version `found` in a file, or raise `InputError` if it is invalid or too new.

        `origin` names the file in the error message.
        """
        if not isinstance(found, int) or found < 1:
            raise InputError(f"{origin} has {VERSION_KEY} {found!r}, which is not a version.")
        if found > self.version:
            raise InputError(
                f"{origin} has format version {found}, and this release reads up to "
                f"{self.version}. Upgrade human-parsing-c."
            )
        return found

    def migrated(self, table: RawRecord, found: object, origin: object) -> RawRecord:
        """Return a file's parsed content, converted from version `found` to the current version."""
        for version in range(self.check(found, origin), self.version):
            if migrate := self.migrations.get(version):
                table = migrate(table)
        return table

    def upgraded(self, table: RawRecord, origin: object) -> RawRecord:
        """Convert parsed content to the current version, from the one in its `format_version` key.

        Content without that key is assumed to be current, and is returned unchanged.
        """
        if VERSION_KEY not in table:
            return table
        return self.migrated(table, table[VERSION_KEY], origin) | {VERSION_KEY: self.version}


class VersionedRecord(Record):
    """A record that stores its own format version, and is migrated when it is loaded.

    It can be saved as a separate file, and it keeps its own version when nested in another file.
    """

    FORMAT: ClassVar[Format]

    format_version: Annotated[int, Field(repr=False)] = 0  # always set to `FORMAT.version`

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return cls.FORMAT.upgraded(values, "it") | {VERSION_KEY: cls.FORMAT.version}

    def to_toml(self) -> str:
        """Return the record as TOML text.

        Default values are written too, so that a later change of a default cannot change the file's
        meaning.
        """
        return format_toml(self.model_dump(mode="json"))
