"""`report --max-drop`."""

import pytest

import evaluator
from evaluator.baselines import SHIPPED
from evaluator.cli import main
from manifests import InputError
from tests.support import invoke

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def gate(new, old, most, *flags):
    return invoke(main, "report", new, "--baseline", old, "--max-drop", most, *flags)


def test_it_fails_just_past_the_drop_and_still_reports(results, tmp_path):
    good, poor = (evaluator.read_result(results[name]).scores() for name in ("good", "poor"))
    drops = good.clean - poor.clean, good.corrupted - poor.corrupted
    assert gate(results["poor"], results["good"], max(drops) + 0.001).exit_code == 0
    assert gate(results["good"], results["poor"], 0).exit_code == 0
    done = gate(results["poor"], results["good"], min(drops) - 0.001)
    assert (done.exit_code, "LIP-C: summary" in done.stdout) == (1, True)
    assert f"clean mIoU is {drops[0]:.2f} below good's" in done.stderr
    assert f"mIoU_c is {drops[1]:.2f} below good's" in done.stderr
    with pytest.raises(evaluator.DropError) as raised:
        evaluator.report(results.values(), baseline="good", max_drop=1, out=tmp_path / "r.md")
    assert (tmp_path / "r.md").read_text("utf-8") == raised.value.report


def test_a_partial_result_is_judged_on_what_it_shares_with_the_baseline(results, variant):
    good, poor = (evaluator.read_result(results[name]).scores() for name in ("good", "poor"))
    partial = variant("New", "poor", ["clean", "fog_3"])
    done = gate(partial, results["good"], 1, variant("Other", conditions=["clean", "snow_1"]))
    assert f"one corrupted condition is {good['fog_3'] - poor['fog_3']:.2f} below" in done.stderr
    assert "Other:" not in done.stderr


def test_a_sample_is_judged_by_its_estimate():
    done = gate(SHIPPED / "resnet18-baseline.h5", "resnet18-heteraug", 0.4)
    assert (done.exit_code, "mIoU_c is ≈0.43 below" in done.stderr) == (1, True)
    assert gate(SHIPPED / "resnet18-baseline.h5", "resnet18-heteraug", 0.5).exit_code == 0


def test_what_cannot_be_compared_never_passes(results, variant):
    fog, snow = (variant(name, conditions=["clean", f"{name}_1"]) for name in ("fog", "snow"))
    cases = {
        "share no corrupted condition": ([fog, snow], "fog"),
        "not of the same benchmark": ([fog, variant("B", digests={"fog_1": "0" * 64})], "fog"),
        "another result than the baseline": ([fog], "fog"),
        "needs a baseline": ([fog, snow], None),
    }
    for cause, (files, baseline) in cases.items():
        with pytest.raises(InputError, match=cause):
            evaluator.report(files, baseline=baseline, max_drop=100)
    with pytest.raises(InputError, match="a number of points"):
        evaluator.report(results.values(), baseline="good", max_drop=float("nan"))
