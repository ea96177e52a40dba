"""A program written against a release keeps working, and `help()` explains what it may use."""

import json

from tests.interface import interface
from tests.support import ROOT

RELEASED = json.loads((ROOT / "tests/records/interface-0.1.0.json").read_text())


def losses(before, now, path=""):
    """What the record `before` has and `now` lacks. A new parameter must have a default."""
    if not isinstance(before, dict):
        return [] if before == now else [f"{path}: {before!r} became {now!r}"]
    found = [f"{path}/{key} is gone" for key in before if key not in now]
    for key, value in now.items():
        if key in before:
            found += losses(before[key], value, f"{path}/{key}")
        elif isinstance(value, dict) and "required" in (value.get("default"), *marks(value)):
            found.append(f"{path}/{key} is new and required")
    return found


def marks(flag):
    return [key for key, value in flag.items() if value is True]


def test_every_released_name_parameter_flag_and_recipe_is_still_there():
    assert losses(RELEASED, interface(ROOT)) == []


def test_the_guard_sees_a_loss_a_changed_default_and_a_new_demand():
    before = {"f": {"a": {"default": 1}, "b": {"default": 2}}}
    now = {"f": {"a": {"default": 3}, "c": {"default": "required"}, "--d": {"required": True}}}
    assert len(losses(before, now)) == 4
