"""A run of some conditions, or of some images, is served as a full one is."""

import csv
import io
import json

import numpy as np
import pytest

import evaluator
from evaluator.metrics.segmentation import Metric
from evaluator.reports import figures
from evaluator.reports.grouping import compare
from manifests import Condition

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

THREE = [f"{name}_{level}" for name in ("shot_noise", "fog", "snow") for level in range(1, 6)]
TABLES = ["summary", "corruptions", "severities", "classes", "metrics", "benchmarks"]


@pytest.fixture
def pair(crowd_results, variant):
    return [variant(name, crowd_results[name], ["clean", *THREE]) for name in ("good", "poor")]


def rows_of(results, **options):
    return list(csv.DictReader(io.StringIO(evaluator.report(results, format="csv", **options))))


def bodies(results, **options):
    return json.loads(evaluator.report(results, format="json", **options))["results"]


def test_scores_go_by_name_and_take_their_means_over_any_conditions(results):
    result = evaluator.read_result(results["good"])
    miou, scores = result.metrics()["miou"], result.scores()
    some = scores.over([Condition("fog", 1), Condition("fog", 4), Condition("snow", 2)])
    assert scores["fog_3"] == scores[Condition("fog", 3)] == miou["fog_3"]
    assert some.corrupted == pytest.approx(miou[["fog_1", "fog_4", "snow_2"]].mean())
    assert some.by_corruption == pytest.approx([miou[["fog_1", "fog_4"]].mean(), miou["snow_2"]])
    assert np.isnan([scores.get("pixelate_1"), some.of_group("blur")]).all()
    assert "fog_3" in scores and "pixelate_1" not in scores and list(scores) == list(miou.index)
    with pytest.raises(KeyError, match="fog3"):
        scores["fog3"]


def test_json_and_csv_give_a_subsets_means_under_other_names_than_the_papers(crowd_results, pair):
    good, poor = (evaluator.read_result(crowd_results[name]).metrics() for name in ("good", "poor"))
    mean = good.loc[THREE, "miou"].mean()
    errors = [100 - found.loc[THREE].groupby("corruption")["miou"].mean() for found in (good, poor)]
    expected = {
        "subset_mean": mean,
        "subset_f1": good.loc[THREE, "f1"].mean(),
        "subset_retention": 100 * mean / good.loc["clean", "miou"],
        "subset_mean_gain": mean - poor.loc[THREE, "miou"].mean(),
        "subset_mce": 100 * (errors[0] / errors[1]).mean(),
    }
    row, _ = rows_of(pair, table="summary", baseline="poor")
    assert {key: float(row[key]) for key in expected} == pytest.approx(expected)
    assert [row[key] for key in ("corrupted", "f1_c", "retention", "mce")] == [""] * 4

    body, _ = bodies(pair, baseline="poor")
    assert body["subset"]["conditions"] == THREE
    assert {
        "subset_mean": body["estimates"]["subset_mean"]["value"],
        "subset_f1": body["subset"]["mean"]["f1"],
        "subset_retention": body["estimates"]["subset_retention"]["value"],
        "subset_mean_gain": body["baseline"]["gains"]["subset_mean"]["value"],
        "subset_mce": body["baseline"]["subset_mce"],
    } == pytest.approx(expected)
    assert body["estimates"]["subset_mean"]["low"] == pytest.approx(float(row["subset_mean_low"]))
    weather = good.loc[THREE[5:], "miou"].mean()
    assert body["subset"]["groups"]["weather"]["miou"] == pytest.approx(weather)
    assert [body["miou_c"], body["groups"]["weather"]["miou"], body["baseline"]["mce"]] == [
        None
    ] * 3


def test_a_subsets_classes_and_metrics_are_its_conditions_means(crowd_results, pair):
    result = evaluator.read_result(crowd_results["good"])
    rows = rows_of(pair, table="classes")
    assert [row["images"] for row in rows] == ["clean", "clean", "subset", "subset"]
    assert float(rows[2]["Hair"]) == pytest.approx(result.class_iou().loc[THREE, "Hair"].mean())
    _, text = evaluator.report(pair, table="metrics", format="csv").split("\n\n")
    row = next(csv.DictReader(io.StringIO(text)))
    assert float(row["recall"]) == pytest.approx(result.metrics().loc[THREE, "recall"].mean())


@pytest.mark.parametrize("conditions", [THREE, ["fog_3", "snow_3"], ["fog_1", "snow_2"]])
@pytest.mark.parametrize("table", TABLES)
def test_every_table_of_a_subset_has_its_mean(results, variant, table, conditions):
    result = evaluator.read_result(results["good"])
    by_condition = result.class_iou()["Hair"] if table == "classes" else result.metrics()["miou"]
    text = evaluator.report(variant("part", conditions=["clean", *conditions]), table=table)
    assert f"{by_condition[conditions].mean():.2f}" in text


def test_beside_a_full_result_a_subset_is_compared_on_the_same_conditions(results, variant):
    both = [results["good"], variant("part", "poor", ["clean", "fog_3", "snow_3"])]
    miou = evaluator.read_result(results["good"]).metrics()["miou"]
    full, part = rows_of(both, table="corruptions")
    assert float(full["corrupted"]) == pytest.approx(miou[1:].mean())
    assert float(full["fog"]) == pytest.approx(miou.filter(like="fog").mean())
    assert float(full["subset_mean"]) == pytest.approx(miou[["fog_3", "snow_3"]].mean())
    assert part["corrupted"] == part["fog"] == "" != part["subset_mean"]
    _, second = evaluator.report(both, table="corruptions").split("at severity 3\n", 1)
    assert f"{miou['fog_3']:.2f}" in second


@pytest.mark.slow
def test_a_subsets_figures_have_no_empty_panel_or_cell(variant, tmp_path):
    part = variant("part", conditions=["clean", "fog_3", "snow_3", "shot_noise_3"])
    (comparison,) = compare([part], Metric())
    panels = figures.severity_curves(comparison).axes
    assert [axes.get_title() for axes in panels] == ["Shot noise", "Fog", "Snow"]
    cells = figures.heat_map(comparison, comparison.entries[0]).axes[0].images[0].get_array()
    miou = evaluator.read_result(part).metrics()["miou"]
    assert cells.tolist() == [[score] for score in miou[1:]]
    evaluator.report(part, figures=tmp_path / "figures")
    drawn = {path.stem for path in (tmp_path / "figures").iterdir()}
    assert drawn == {"severity-curves", "heat-map-part", "class-loss"}


def test_clean_results_draw_no_figure_and_say_so(variant, tmp_path):
    with pytest.warns(UserWarning, match="No figure is drawn"):
        evaluator.report(variant("clean", conditions=["clean"]), figures=tmp_path / "figures")
    assert not (tmp_path / "figures").exists()
