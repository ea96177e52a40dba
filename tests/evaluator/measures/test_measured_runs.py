"""The further measures through samples, growth, resuming, ranks and every report."""

import csv
import io
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest

import benchmark_builder
import evaluator
from evaluator.cli import main
from evaluator.inference.journal import Journal
from evaluator.metrics.segmentation import Metric
from evaluator.reports.grouping import compare
from evaluator.reports.reliability import curves_of
from manifests import InputError, InputWarning
from tests import models
from tests.support import invoke, report_json, torchrun, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

BOTH = ("confidence", "boundary")
SETTINGS = [f"--set={key}={value}" for key, value in models.PLAIN.items()]


def run(bench, out=None, **options):
    options = {"preprocessing": models.PLAIN, "name": "Red", "resume": True} | options
    return evaluator.run(bench, models.redness(), out=out, **options)


def same_measures(first, second):
    return first.measures.keys() == second.measures.keys() and all(
        np.array_equal(found[name], second.measures[condition][name])
        for condition, found in first.measures.items()
        for name in BOTH
    )


@pytest.fixture(scope="module")
def whole(bench, tmp_path_factory):
    out = tmp_path_factory.mktemp("measured") / "red.h5"
    run(bench, out, measures=BOTH)
    return out


def test_a_sample_keeps_its_measures_as_it_grows_to_the_full_runs(bench, whole, tmp_path):
    run(bench, tmp_path / "r.h5", sample=30, measures=BOTH)
    assert same_measures(run(bench, tmp_path / "r.h5"), evaluator.read_result(whole))


def test_they_are_added_to_a_result_one_after_the_other(bench, whole, tmp_path):
    run(bench, tmp_path / "r.h5", measures="boundary")
    result = run(bench, tmp_path / "r.h5", measures="confidence")
    assert same_measures(result, evaluator.read_result(whole))


def test_they_are_resumed(bench, whole, tmp_path, monkeypatch, notes):
    def write_and_stop(journal, block, write=Journal.write):
        write(journal, block)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "write", write_and_stop)
        run(bench, tmp_path / "r.h5", measures=BOTH)
    assert same_measures(run(bench, tmp_path / "r.h5", measures=BOTH), evaluator.read_result(whole))
    assert "81 of 243 predictions are done" in notes()


@pytest.mark.slow
def test_two_ranks_count_what_one_does(bench, whole, tmp_path):
    options = ["--model=tests/models.py:redness", *SETTINGS, "--measures=confidence,boundary"]
    torchrun("-m", "evaluator", "run", bench.path, *options, "--out", tmp_path / "r.h5")
    assert same_measures(evaluator.read_result(tmp_path / "r.h5"), evaluator.read_result(whole))


def test_a_run_that_does_not_ask_counts_neither(bench):
    assert run(bench, corruptions=[]).measures == {"clean": {}}


def test_an_unknown_measure_is_refused_with_the_choices(bench):
    with pytest.raises(InputError, match=r"boundaries.*boundary"):
        run(bench, measures="boundaries")


def test_json_and_the_tables_hold_each_conditions_scores(whole):
    frame = evaluator.read_result(whole).metrics()
    (body,) = report_json(whole)
    text = evaluator.report(whole, table=["confidence", "boundaries"], format="csv")
    rows = {row["metric"]: row for row in csv.DictReader(io.StringIO(text))}
    assert list(rows) == ["ece", "auroc", "foreground_ece", "foreground_auroc", "boundary_miou"]
    for key, row in rows.items():
        scores = frame[key]
        assert body["cells"]["fog"]["3"][key] == scores["fog_3"]
        assert body[f"{key}_c"] == pytest.approx(scores[1:].mean())
        expected = {
            "clean": scores["clean"],
            "severity_2": scores[frame.severity == 2].mean(),
            "noise": scores[frame.group == "noise"].mean(),
            "corrupted": scores[1:].mean(),
        }
        assert {column: float(row[column]) for column in expected} == pytest.approx(expected)


@pytest.mark.parametrize("format", ["text", "markdown", "latex", "html"])
def test_every_format_has_them(whole, format):
    clean = evaluator.read_result(whole).metrics().loc["clean"]
    text = evaluator.report(whole, table=["confidence", "boundaries"], format=format)
    for key in ("ece", "foreground_auroc", "boundary_miou"):
        assert f"{clean[key]:.2f}" in text
    assert "by subject size" in evaluator.report(whole, table="sizes", format=format)


def test_a_sample_is_marked_and_has_no_exact_mean(bench):
    result = run(bench, sample=40, measures=BOTH)
    text = evaluator.report(result, table="confidence")
    assert "scores are estimates" in text and "few images overstate ECE" in " ".join(text.split())
    assert '"ece_c": null' in evaluator.report(result, format="json")


def test_a_result_without_a_measure_says_how_to_get_it(bench, whole, results):
    with pytest.raises(InputError, match="`evaluator run` counts it with `--measures confidence`"):
        evaluator.report(results["good"], table="confidence")
    with pytest.warns(InputWarning, match="--measures boundary"):
        evaluator.report(results["good"], table=["summary", "boundaries"])
    beside = evaluator.report([whole, results["good"]], table="boundaries", format="markdown")
    assert r"good lacks this measure. \`evaluator run\` or \`score\` counts it" in beside


def test_a_measure_of_some_conditions_leaves_the_others_empty(bench, tmp_path):
    out = tmp_path / "r.h5"
    run(bench, out, sample=40)
    run(bench, out, sample=40, corruptions="fog", measures=BOTH)
    (body,) = report_json(out)
    assert body["cells"]["fog"]["1"]["boundary_miou"] > 0
    assert body["cells"]["snow"]["1"]["boundary_miou"] is body["boundary_miou_c"] is None
    assert "Red lacks this measure in defocus" in evaluator.report(
        out, table="boundaries", format="markdown"
    )
    (row,) = csv.DictReader(io.StringIO(evaluator.report(out, table="boundaries", format="csv")))
    assert float(row["subset_mean"]) == pytest.approx(body["corruptions"]["fog"]["boundary_miou"])
    assert row["absent_classes"] == "exclude"


def test_adding_one_says_what_is_run_again(bench, tmp_path, notes):
    run(bench, tmp_path / "r.h5", corruptions=[])
    assert "run again" not in notes()
    run(bench, tmp_path / "r.h5", corruptions=[], measures="boundary")
    assert "lacks a measure in clean, so" in " ".join(notes().split())


def test_saving_does_not_take_a_measure_from_any_condition(whole, tmp_path):
    result = evaluator.read_result(whole)
    result.save(tmp_path / "r.h5")
    with pytest.raises(InputError, match=r"measures that this one lacks \(boundary, confidence\)"):
        replace(result, arrays=result.arrays | {"fog_3": result.counts["fog_3"]._asdict()}).save(
            tmp_path / "r.h5"
        )


def test_a_result_with_an_unknown_measure_opens_and_is_not_grown(bench, tmp_path):
    run(bench, tmp_path / "r.h5", corruptions=[])
    with h5py.File(tmp_path / "r.h5", "a") as file:
        file["conditions/clean/later"] = np.ones((3, 2), int)
    with pytest.raises(InputError, match=r"cannot count \(later\)"):
        run(bench, tmp_path / "r.h5", corruptions="fog")
    assert list(evaluator.read_result(tmp_path / "r.h5").measures["clean"]) == ["later"]


@pytest.mark.parametrize("name", BOTH)
def test_an_array_that_is_cut_short_is_refused(whole, tmp_path, name):
    with h5py.File(shutil.copy(whole, tmp_path), "a") as file:
        group = file["conditions/fog_3"]
        group[name] = group.pop(name)[:2]
    with pytest.raises(InputError, match="is damaged"):
        evaluator.read_result(tmp_path / whole.name)


def test_the_diagram_weighs_each_condition_alike(whole):
    def shares(result):
        (comparison,) = compare([result], Metric())
        return curves_of(comparison.entries[0], comparison)["All pixels"]["corrupted"].share

    result = evaluator.read_result(whole)
    fog = result.arrays["fog_5"]
    more_fog = {"fog_5": fog | {"confidence": 1000 * fog["confidence"]}}
    assert shares(replace(result, arrays=result.arrays | more_fog)) == pytest.approx(shares(result))


@pytest.mark.slow
def test_the_reliability_diagram_is_a_figure_and_on_the_models_page(whole, results, tmp_path):
    evaluator.report([whole, results["good"]], table="summary", figures=tmp_path)
    assert (tmp_path / "reliability.png").is_file() and (tmp_path / "reliability.pdf").is_file()
    invoke(main, "leaderboard", whole.parent, "--out", tmp_path / "site")
    (page,) = (path.read_text("utf-8") for path in tmp_path.glob("site/models/*/index.html"))
    for text in ("Reliability diagram: Foreground", ": ECE", ": Boundary mIoU", "by subject size"):
        assert text in page


def test_photographs_with_no_labels_have_neither(tmp_path):
    photos = write_split(tmp_path / "source", "ab") / "val_images"
    bench = benchmark_builder.build("photos", source=photos, out=tmp_path / "b", corruptions=[])
    with pytest.raises(InputError, match="The measure boundary needs labels"):
        run(bench, measures="boundary")
