"""A program written against a release keeps working, and `help()` explains what it may use."""

import importlib
import inspect
import json
import pydoc
import re

import pytest

import evaluator
from tests import models
from tests.interface import PACKAGES, interface, without_wording
from tests.support import ROOT

# The defaults that have changed on purpose. CHANGELOG.md gives the upgrade step for each.
IN_THE_CHANGELOG = (
    r"absent.classes/default: 'zero' became 'exclude'|run/(--)?step/default: .* became None"
)


def losses(before, now, path=""):
    """What the record `before` has and `now` lacks. A new parameter must have a default."""
    if not isinstance(before, dict):
        return [] if before == now else [f"{path}: {before!r} became {now!r}"]
    if before.get("required") is True:  # whoever gave it still can, so it may gain a default
        before = before | {key: now[key] for key in ("required", "default") if key in before}
    found = [f"{path}/{key} is gone" for key in before if key not in now]
    for key, value in now.items():
        if key in before:
            found += losses(before[key], value, f"{path}/{key}")
        elif isinstance(value, dict) and "required" in (value.get("default"), *marks(value)):
            found.append(f"{path}/{key} is new and required")
    return found


def marks(flag):
    return [key for key, value in flag.items() if value is True]


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])
def test_every_released_name_parameter_flag_and_recipe_is_still_there(release):
    record = (ROOT / f"tests/records/interface-{release}.json").read_text()
    found = losses(json.loads(record, object_hook=without_wording), interface(ROOT))
    assert [loss for loss in found if not re.search(IN_THE_CHANGELOG, loss)] == []


def test_the_guard_sees_a_loss_a_changed_default_and_a_new_demand():
    before = {"f": {"a": {"default": 1}, "b": {"default": 2}}}
    now = {"f": {"a": {"default": 3}, "c": {"default": "required"}, "--d": {"required": True}}}
    assert len(losses(before, now)) == 4
    needed, optional = {"required": True, "default": None}, {"required": False, "default": "a"}
    assert (len(losses(needed, optional)), len(losses(optional, needed))) == (0, 2)


def test_the_released_attributes_of_a_benchmark_and_a_result_are_there(bench):
    result = evaluator.read_result(ROOT / "tests/fixtures/0.1.0/result.h5")
    assert bench.manifest.description.dataset is bench.dataset
    assert (result.description.id, result.provenance.name) == (result.benchmark, result.name)
    assert set(result.counts) < set(result.digests)
    assert result.scores("f1", absent_classes="skip").clean == result.metrics()["f1"].iloc[0]
    assert len(result.attacks) == 1


@pytest.mark.filterwarnings("ignore::manifests.InputWarning")
def test_a_results_scores_keep_their_released_arrays(bench):
    result = evaluator.run(bench, models.by_redness)
    scores, expected = result.scores(), result.metrics()["miou"].to_numpy()
    assert scores.values == pytest.approx(expected)
    assert scores.cells == pytest.approx(expected[1:].reshape(16, 5))
    assert scores.by_corruption == pytest.approx(expected[1:].reshape(16, 5).mean(1))
    assert scores.by_group == pytest.approx(expected[1:].reshape(4, 20).mean(1))
    assert scores.of_group("noise") == pytest.approx(expected[21:41].mean())
    assert scores.retention == pytest.approx(100 * expected[1:].mean() / expected[0])
    assert scores.mce(scores) == pytest.approx(100)


@pytest.mark.parametrize("name", PACKAGES)
def test_help_shows_every_export_with_its_arguments_return_value_and_an_example(name):
    package = importlib.import_module(name)
    page = pydoc.render_doc(package, renderer=pydoc.plaintext)
    assert set(package.__all__) <= set(dir(package))
    for export in package.__all__:
        assert export in page
        subject = getattr(package, export)
        if not callable(subject):
            continue
        assert ">>>" in subject.__doc__, export
        own = vars(subject).items() if inspect.isclass(subject) else [(export, subject)]
        for member, function in own:
            if inspect.isfunction(function) and (member[0] != "_" or member == "__call__"):
                arguments = [f"{a}:" for a in inspect.signature(function).parameters if a != "self"]
                for part in [*arguments, "Returns:", ">>>"]:
                    assert part in function.__doc__, (export, member, part)
