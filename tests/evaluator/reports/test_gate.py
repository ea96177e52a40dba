"""`report --max-drop`."""

import re

import numpy as np
import pytest

import evaluator
from evaluator.baselines import SHIPPED
from evaluator.cli import main
from manifests import CONDITIONS, InputError
from tests import scenes
from tests.scenes import by_colour
from tests.support import invoke, write_predictions

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def gate(new, old, most, *flags):
    return invoke(main, "report", new, "--baseline", old, "--max-drop", most, *flags)


def test_it_fails_just_past_the_drop_and_still_reports(results, tmp_path):
    good, poor = (evaluator.read_result(results[name]).scores() for name in ("good", "poor"))
    drops = good.clean - poor.clean, good.corrupted - poor.corrupted
    assert gate(results["poor"], results["good"], max(drops) + 0.001).exit_code == 0
    assert gate(results["good"], results["poor"], 0).exit_code == 0
    done = gate(results["poor"], results["good"], min(drops) - 0.001)
    assert (done.exit_code, "good scores highest" in done.stdout) == (1, True)
    assert f"clean mIoU is {drops[0]:.2f} below good's" in done.stderr
    assert f"mIoU_c is {drops[1]:.2f} below good's" in done.stderr
    with pytest.raises(evaluator.DropError) as raised:
        evaluator.report(results.values(), baseline="good", max_drop=1, out=tmp_path / "r.md")
    assert (tmp_path / "r.md").read_text("utf-8") == raised.value.report


def test_a_result_that_lacks_conditions_fails_unless_the_others_are_named(results, variant):
    good, poor = (evaluator.read_result(results[name]).scores() for name in ("good", "poor"))
    partial = variant("New", "poor", ["clean", "fog_3"])
    done = gate(partial, results["good"], 100)
    assert (done.exit_code, "New lacks defocus_blur_1" in done.stderr) == (1, True)
    for judged, status in {"fog_3": 0, "fog,3": 0, "fog": 1, "weather,3": 1, "mist": 2}.items():
        assert gate(partial, results["good"], 100, "--judge", judged).exit_code == status
    done = gate(partial, results["good"], 1, "--judge", "fog_3")
    assert f"one corrupted condition is {good['fog_3'] - poor['fog_3']:.2f} below" in done.stderr
    assert gate(results["good"], partial, 0).exit_code == 0  # it may have more than the baseline
    no_clean = variant("Dirty", conditions=["fog_3"])
    assert "lacks clean" in gate(no_clean, results["good"], 100, "--judge", "fog_3").stderr


def failures(old, new, **options):
    try:
        evaluator.report(new, baseline=old, max_drop=1, table="summary", **options)
    except evaluator.DropError as error:
        return str(error)
    return ""


@pytest.mark.parametrize("corruptions", ["night", "night,brightness"])
def test_each_extra_corruption_is_judged(corruptions, tmp_path):
    (tmp_path / "own.py").write_text("def night(image, severity, random): return image // 4 * 3")
    bench = scenes.labelled(tmp_path, noise=2, extras=f"{tmp_path}/own.py:night")
    options = {"corruptions": corruptions, "severities": 1}
    old, same = (evaluator.run(bench, by_colour, name=n, **options) for n in ("old", "same"))
    new = evaluator.run(bench, lambda image: by_colour(image) * (image.max() > 190), **options)
    assert failures(old, same) == ""
    assert re.fullmatch(r".*\n.*its mIoU on night is \d\d\.\d\d below old's.", failures(old, new))
    same.digests["night_1"] = "0" * 64
    assert "different images of night_1" in failures(old, same)


def test_an_attack_of_the_baseline_is_judged(tmp_path):
    bench = scenes.labelled(tmp_path, noise=0, corruptions=[])
    attack = evaluator.PGD(epsilon=40 / 255)
    old = scenes.run(bench, scenes.ByColour(), name="old", attack=attack)
    assert "lacks pgd_40_10_10_0" in failures(old, scenes.run(bench, scenes.ByColour()))
    weaker = scenes.run(bench, scenes.ByColour(bias=2.5), attack=attack)
    assert weaker.scores().clean == 100 and "under PGD 40/255" in failures(old, weaker)
    assert failures(old, weaker, judge="clean") == ""


@pytest.mark.parametrize("metric", ["stability", "foreground_stability"])
@pytest.mark.parametrize(
    ("change", "lost"),
    [
        (lambda mask: np.where(np.arange(36)[:, None] % 8 == 0, mask, 0), "foreground"),
        (
            lambda mask: np.where(np.arange(36)[:, None] < 3, mask, np.maximum(mask, 1)),
            "background",
        ),
        (lambda mask: np.minimum(mask, 1), "Class 2"),
    ],
)
def test_with_no_labels_a_model_that_is_stable_because_it_sees_little_fails(
    change, lost, metric, tmp_path
):
    bench = scenes.unlabelled(tmp_path)
    options = {"corruptions": "jpeg_compression", "severities": 1}
    old, same = (evaluator.run(bench, by_colour, name=n, **options) for n in ("old", "same"))
    new = evaluator.run(bench, lambda image: change(by_colour(image)), **options)
    assert f"finds {lost} in" in failures(old, new, metric=metric)
    assert failures(old, same, metric=metric) == ""


def test_with_no_labels_a_model_that_ignores_its_input_fails(tmp_path):
    bench = scenes.unlabelled(tmp_path)
    fixed = scenes.scene(0)[1]
    old, new = (
        evaluator.run(bench, model, corruptions="fog", severities=3)
        for model in (by_colour, lambda image: fixed)
    )
    assert "gives every photograph the same areas" in failures(old, new)


def test_a_mistake_in_the_command_exits_with_2(results, tmp_path):
    (tmp_path / "damaged.h5").write_text("no result")
    mistakes = [
        (results["poor"], "nobody", 1),
        (results["poor"], tmp_path / "absent.h5", 1),
        (tmp_path / "damaged.h5", results["good"], 1),
        (results["poor"], results["good"], 1, "--out", tmp_path / "report.xyz"),
    ]
    assert [gate(*mistake).exit_code for mistake in mistakes] == [2] * 4
    (tmp_path / "empty").mkdir()
    assert invoke(main, "check", tmp_path / "empty").exit_code == 2


def test_a_sample_is_judged_by_its_estimate():
    done = gate(SHIPPED / "resnet18-baseline.h5", "resnet18-heteraug", 0.4)
    assert (done.exit_code, "mIoU_c is ≈0.43 below" in done.stderr) == (1, True)
    assert gate(SHIPPED / "resnet18-baseline.h5", "resnet18-heteraug", 0.5).exit_code == 0


def test_what_cannot_be_compared_never_passes(results, variant):
    fog, snow = (variant(name, conditions=["clean", f"{name}_1"]) for name in ("fog", "snow"))
    cases = {
        "snow lacks fog_1": ([fog, snow], "fog"),
        "not scored on the same benchmark": (
            [fog, variant("B", digests={"fog_1": "0" * 64})],
            "fog",
        ),
        "one result besides the baseline": ([fog], "fog"),
        "needs a baseline": ([fog, snow], None),
    }
    for cause, (files, baseline) in cases.items():
        with pytest.raises(InputError, match=cause):
            evaluator.report(files, baseline=baseline, max_drop=100)
    with pytest.raises(InputError, match="a number of points"):
        evaluator.report(results.values(), baseline="good", max_drop=float("nan"))


def test_it_names_the_sanity_check_that_keeps_a_result_from_being_ranked(bench, results, tmp_path):
    mirrored = np.array(bench.dataset.mirrored_classes, np.uint8)
    masks = write_predictions(
        bench, tmp_path / "masks", lambda label, *_: mirrored[label], CONDITIONS
    )
    swapped, copied = evaluator.score(bench, masks, out=tmp_path / "copies.h5", jobs=1).doubts
    done = gate(tmp_path / "copies.h5", results["good"], 100)
    assert "left" in swapped.lower()
    assert done.exit_code == 1 and f"cannot be judged: {copied}" in done.stderr
