"""The default report in the terminal, and the lines that end a run."""

import re

import pytest

import evaluator
from evaluator.cli import main
from evaluator.reports.closing import closing_text
from manifests import CORRUPTIONS, InputError
from tests import models
from tests.evaluator.conftest import FIVE_SHIPPED
from tests.support import ROOT, invoke, write_predictions

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def prose(results, **options):
    return " ".join(evaluator.report(results, **options).split())


@pytest.fixture(scope="module")
def five():
    return [evaluator.read_result(name) for name in FIVE_SHIPPED]


def test_one_result_takes_at_most_40_lines(five, results):
    for result in (five[0], results["good"]):
        lines = evaluator.report(result).splitlines()
        assert len(lines) <= 40 and max(map(len, lines)) <= 100


@pytest.mark.parametrize("baseline", [None, FIVE_SHIPPED[0]])
def test_five_results_are_ranked_in_at_most_60_lines_with_nothing_split(five, baseline):
    text = evaluator.report(five, baseline=baseline)
    lines = text.splitlines()
    assert len(lines) <= 60 and max(map(len, lines)) <= 100
    ranked = sorted(five, key=lambda result: -result.scores().corrupted)
    assert re.findall(r"(?m)^#\d (\S+) +(\S+)", text) == [
        (result.name, f"{result.scores().corrupted:.2f}") for result in ranked
    ]
    rows = re.findall(r"(?m)^([A-Z][A-Za-z ]+?)((?: +[\d.]+){5})$", text)
    means = [result.metrics().groupby("corruption")["miou"].mean() for result in ranked]
    assert [(name.lower().replace(" ", "_"), cells.split()) for name, cells in rows] == [
        (name, [f"{own[name]:.2f}" for own in means])
        for name in means[0][list(CORRUPTIONS)].sort_values().index
    ]
    assert (text.count("estimates"), text.count("≈")) == (1, 0)


def test_it_says_what_differs_besides_the_models_and_that_a_small_gain_may_be_the_seed(five):
    text = prose(five)
    assert "The test settings differ" in text and "which is significant" in text
    assert "only resnet18-ccp-baseline-finetuned and dinov2-small-ccp used extra data" in text
    close = prose(["resnet18-ccp-prime", "resnet18-ccp-baseline-finetuned"])
    assert (
        "a lead this small may come from the training seed" in close
        and "settings differ" not in close
    )
    assert "training seed" not in prose(
        ["resnet18-ccp-baseline+norm", "resnet18-ccp-baseline+tent"]
    )


def test_a_lead_within_the_spread_of_the_seeds_is_called_so(crowd_results, variant):
    arms = {"a": ("good", "poor"), "b": ("fair", "poor")}
    files = [variant(name, crowd_results[own]) for name, runs in arms.items() for own in runs]
    assert "between a and b is within the variation between their" in prose(files, seeds=True)


def test_a_new_name_is_printed_exactly_as_it_was_typed(five):
    options = {"rename": {"dinov2-small-ccp": "Ours (ViT-S)"}, "table": "corruptions"}
    assert "\n| Ours (ViT-S) | " in evaluator.report(five, format="markdown", **options)
    assert "\n{Ours (ViT-S)} & " in evaluator.report(five, format="latex", **options)
    latex = evaluator.report(five[0], format="latex", rename={five[0].name: "≈1M"})
    assert r"{$\approx$1M}" in latex and latex.isascii()


def test_decimals_round_every_printed_table_and_no_csv(results):
    score = evaluator.read_result(results["good"]).miou_c
    for format in ("text", "markdown", "latex", "html"):
        assert f"{score:.3f}" in evaluator.report(results["good"], format=format, decimals=3)
    assert f"{score:.9f}"[:-1] in evaluator.report(results["good"], format="csv", decimals=0)
    with pytest.raises(InputError, match="from 0 to 4"):
        evaluator.report(results["good"], decimals=1.5)


def test_a_run_of_a_subset_ends_with_the_scores_that_it_measured(bench, tmp_path):
    conditions = [c for c in bench.conditions if c.name in ("clean", "fog_1", "fog_2", "snow_3")]
    masks = write_predictions(bench, tmp_path / "m", lambda label, *_: label // 2, conditions)
    out = tmp_path / "r.h5"
    flags = "--partial", "--measures", "boundary", "--out", out
    text = invoke(main, "score", bench.path, masks, *flags).stdout
    frame = evaluator.read_result(out).metrics()
    miou = frame["miou"]
    assert f"mean mIoU {miou[1:].mean():.2f} in 3 corrupted conditions" in text
    assert f"fog at severities 1, 2: mIoU {miou[1:3].mean():.2f}" in text
    assert f"Boundary mIoU: clean {frame['boundary_miou']['clean']:.2f}, corrupted" in text


def test_a_result_with_only_attacks_shows_them(bench):
    options = {"preprocessing": models.PLAIN, "corruptions": [], "iterations": [1]}
    result = evaluator.run(bench, models.redness(), attack="pgd", **options)
    (attack,) = result.attacks
    score = f"{result.scores()[attack.name]:.2f}"
    assert score in evaluator.report(result).partition("under attack")[2]
    assert f"PGD 8/255, step 2/255, 1 iteration: mIoU {score}" in closing_text(result)


def test_seeds_whose_runs_do_not_overlap_give_a_significant_lead():
    names = [f"resnet18-ccp-{arm}" for arm in ("heteraug", "prime")]
    files = [file for arm in ("heteraug", "prime") for file in ROOT.glob(f"study/ccp/{arm}.?.h5")]
    text = prose([*names, *files], seeds=True)
    assert "mean of 3 runs" in text and "which is significant" in text and "seeds." not in text


def test_a_rows_mean_is_that_of_its_cells_and_unlike_severities_name_no_weakest(results, variant):
    miou = evaluator.read_result(results["good"]).metrics()["miou"]
    text = prose(variant("Ragged", conditions=["clean", "fog_1", "fog_5", "snow_1"]))
    cells = miou["fog_1"], miou["fog_5"], miou[["fog_1", "fog_5"]].mean()
    assert "Fog " + " ".join(f"{cell:.2f}" for cell in cells) in text
    assert "Snow (severity 1)" in text and "lowest" not in text and "Weakest" not in text


def test_the_weakest_of_the_shared_corruptions_is_not_called_the_weakest_of_all(variant):
    shared = ["clean", "fog_1", "snow_1"]
    files = variant("A", conditions=[*shared, "frost_5"]), variant("B", "poor", shared)
    assert "Among the 2 corruptions compared, it scores lowest" in prose(files)


def test_a_partial_baseline_gives_the_gain_on_its_conditions_and_gets_no_rank(results, variant):
    good, poor = (evaluator.read_result(results[name]).scores() for name in ("good", "poor"))
    text = prose(results["good"], baseline=variant("Trial", "poor", ["clean", "fog_3"]))
    assert f"{good['fog_3']:.2f} {good['fog_3'] - poor['fog_3']:+.2f}" in text
    assert "#1 good" in text and "(2) Trial†" in text


def test_an_unranked_models_extra_data_is_named_too(variant):
    apart = variant("C", extra_data="LAION", trained_on_test_images=True)
    text = prose([variant("A", extra_data="COCO"), variant("B", "poor"), apart])
    assert "only A and C used extra data" in text


def test_a_name_that_looks_like_markup_or_a_metric_stays_as_it_is(variant):
    files = variant("1. netF1_c"), variant("high_accuracy_c", "poor")
    assert "\n1\\. netF1_c scores highest" in evaluator.report(files, format="markdown")
    assert r"{high\_accuracy\_c}" in evaluator.report(files, format="latex")
    page = evaluator.report(files, format="html")
    assert "F1<sub>c</sub>" in page and not re.search("(netF1|accuracy)<sub>", page)
