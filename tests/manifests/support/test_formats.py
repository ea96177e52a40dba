import pytest

from manifests import InputError
from manifests.support.formats import Format, VersionedRecord
from manifests.support.records import Record, validated


def in_metres(table):
    return table | {"length": table["length"] / 100}


def renamed(table):
    return {"metres" if key == "length" else key: value for key, value in table.items()}


class Rod(VersionedRecord):
    FORMAT = Format(4, {1: in_metres, 3: renamed})

    metres: float
    colour: str = "red"


class Box(Record):
    rod: Rod


@pytest.mark.parametrize(
    "table",
    [
        {"format_version": 1, "length": 250},
        {"format_version": 2, "length": 2.5},
        {"format_version": 3, "length": 2.5},
        {"format_version": 4, "metres": 2.5},
        {"metres": 2.5},
    ],
)
def test_each_version_takes_only_the_steps_after_it_also_inside_another_file(table):
    assert Rod(**table) == Box(rod=table).rod == Rod(metres=2.5)


def test_a_record_is_written_whole_at_the_current_version():
    written = Rod(format_version=1, length=250).to_toml()
    assert written == 'format_version = 4\nmetres = 2.5\ncolour = "red"\n'


@pytest.mark.parametrize(
    ("version", "message"),
    [(5, "reads up to 4. Upgrade"), (0, "not a version"), ("2", "not a version")],
)
def test_another_version_is_named_before_any_unknown_key(version, message):
    with pytest.raises(InputError, match=message) as refusal:
        validated(Rod, {"format_version": version, "inches": 3}, "rod.toml")
    assert "inches" not in str(refusal.value)
