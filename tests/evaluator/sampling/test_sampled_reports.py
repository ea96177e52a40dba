"""Every output marks an estimate, and gives it its own uncertainty."""

import csv
import io
import json
import re
from dataclasses import replace

import pytest

import evaluator
from evaluator.choices import TABLES
from evaluator.metrics.segmentation import Metric
from evaluator.reports import figures
from evaluator.reports.grouping import compare
from tests import models

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def bodies(*results, **options):
    return json.loads(evaluator.report(results, format="json", **options))["results"]


def width(estimate):
    return estimate["high"] - estimate["low"]


def test_json_has_the_estimate_and_no_exact_score(full, sampled):
    exact, body = bodies(full, sampled, baseline="Full")
    assert (exact["sample"], body["sample"], body["complete"]) == (None, 4, False)
    assert [body[key] for key in ("miou_c", "f1_c", "miou_c_noise3", "retention")] == [None] * 4
    assert [*body["estimates"]["corrupted"].values()] == [*sampled.estimate()]
    assert body["estimates"]["clean"] == exact["estimates"]["clean"]
    assert body["clean"] == exact["clean"] and "estimate" not in exact["cells"]["fog"]["3"]
    cell = body["cells"]["fog"]["3"]
    assert cell["estimate"]["value"] == cell["miou"]
    assert body["corruptions"]["fog"]["estimate"]["value"] == body["corruptions"]["fog"]["miou"]


def test_a_gain_is_paired_between_samples_and_full_runs_and_counts_their_error(
    crowd, full, sampled
):
    larger = evaluator.run(crowd, models.by_redness, name="Larger", sample=40)
    found = bodies(full, larger, sampled, baseline="Full")
    gains = [body["baseline"]["gains"]["corrupted"] for body in found]
    assert 0 == width(gains[0]) < width(gains[1]) < width(gains[2])
    assert width(gains[1]) < width(found[0]["estimates"]["corrupted"])
    assert all(gain["low"] <= 0 <= gain["high"] for gain in gains)


@pytest.mark.parametrize("table", sorted({*TABLES} - {"attacks", "extras", "confidence"}))
def test_each_table_says_once_that_it_has_estimates_and_whose(full, sampled, table):
    assert "estimates" not in evaluator.report(full, table=table)
    text = evaluator.report([full, sampled], table=table, baseline="Full", format="markdown")
    for title in re.findall(r"^### (?!Notes)(.*)", text, re.M):
        # A sample has no corrupted scores by size.
        is_exact = re.search(r", clean$|of Full|subject size", title)
        assert title.endswith("(with estimates)") == (not is_exact), title
    assert re.search(r"scores (of Sampled )?are estimates: each image was tested in K = 4", text)
    assert not re.search(r"^\|.*(≈|estimate)", text, re.M)


def test_a_gain_over_a_sampled_baseline_is_an_estimate_too(full, sampled):
    (comparison,) = compare([full, sampled], Metric())
    exact, estimated = comparison.entries
    assert exact.gain(comparison.ranking.scope.mean, over=estimated).is_sampled
    text = evaluator.report([full, sampled], table="summary", baseline="Sampled", format="csv")
    assert next(csv.DictReader(io.StringIO(text)))["baseline_sample"] == "4"


def test_a_sample_is_not_taken_for_another_seed_of_its_full_run(full, sampled):
    twin = replace(sampled, provenance=full.provenance)
    assert len(compare([full, twin], Metric(), seeds=True)[0].entries) == 2


def test_sampled_extras_leave_an_exact_result_exact(full, sampled):
    arrays = full.arrays | {"pixelate_1": sampled.arrays["defocus_blur_1"]}
    mixed = replace(full, arrays=arrays, samples={"pixelate_1": 4})
    assert (mixed.sample, mixed.complete, mixed.headline) == (None, True, full.headline)
    assert "Full under extra corruptions are estimates" in evaluator.report(mixed, table="extras")
    assert "corrupted scores are estimates" not in evaluator.report(mixed)


def test_a_corruptions_margin_is_in_every_format_on_request(crowd):
    sampled = evaluator.run(crowd, models.by_redness, sample=16)  # 22 images in each corruption
    (body,) = bodies(sampled)
    fog = body["corruptions"]["fog"]["estimate"]
    half = fog["high"] - fog["value"]
    for table in ("corruptions", "severities"):
        for format in ("text", "markdown", "html"):
            text = evaluator.report(sampled, table=table, format=format, intervals=True)
            assert f"{fog['value']:.2f} (±{half:.2f})" in text
        latex = evaluator.report(sampled, table=table, format="latex", intervals=True)
        assert rf"{fog['value']:.2f} ($\pm${half:.2f})" in latex and latex.isascii()
    widest = max(width(own["estimate"]) / 2 for own in body["corruptions"].values())
    plain = evaluator.report(sampled, table="corruptions", format="markdown")
    assert "(±" not in plain
    assert widest <= float(re.search(r"at most ±(\d+\.\d)", plain)[1]) < widest + 0.1
    (row,) = csv.DictReader(io.StringIO(evaluator.report(sampled, format="csv")))
    assert float(row["fog_margin"]) == pytest.approx(half)
    assert "clean_margin" not in row and "estimate at K = 16" in row["marks"]


def test_too_few_images_for_an_interval_are_spoken_of_once(results, sampled, recwarn):
    assert evaluator.report(results["good"]).count("No intervals are given") == 1
    assert (
        " ".join(evaluator.report(sampled, table=["corruptions", "severities"]).split()).count(
            "has no interval if"
        )
        == 1
    )
    assert not [found for found in recwarn if "interval" in str(found.message)]


def test_a_rare_class_is_named_as_the_cause_of_missing_intervals(full):
    true = full.counts["clean"].true.copy()
    true[5:, 1] = 0
    rare = replace(full, arrays={"clean": full.arrays["clean"] | {"true": true}})
    assert bodies(full)[0]["warnings"] == []
    assert "fewer than 10 images have Hat" in bodies(rare)[0]["warnings"][0]


def test_the_figures_mark_an_estimate(full, sampled):
    (comparison,) = compare([full, sampled], Metric())
    curves = figures.severity_curves(comparison, plain=True)
    assert [text.get_text() for text in curves.legends[0].texts] == [
        "Full",
        "Sampled (estimate, K=4)",
    ]
    assert len(curves.axes[0].collections) == 1  # its band
    for entry, marks in zip(comparison.entries, (0, 80), strict=True):
        cells = figures.heat_map(comparison, entry, plain=True).axes[0].texts
        assert sum(text.get_text().startswith("≈") for text in cells) == marks
