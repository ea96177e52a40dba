"""What an author needs of tables and figures: seeds, names, order, labels and fonts."""

import csv
import io
import json
import shutil
import statistics
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image

import benchmark_builder
import evaluator
from evaluator.cli import main
from evaluator.metrics.segmentation import Metric
from evaluator.reports import figures
from evaluator.reports.grouping import compare
from manifests import InputError, InputWarning
from tests import models
from tests.support import invoke, save, write_predictions

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def rows_of(results, **options):
    return list(csv.DictReader(io.StringIO(evaluator.report(results, format="csv", **options))))


@pytest.mark.slow
def test_seeds_give_a_mean_a_deviation_and_gains_over_the_baselines_mean(crowd_results, variant):
    good, fair, poor = (evaluator.read_result(file).miou_c for file in crowd_results.values())
    files = [variant("base", crowd_results[name]) for name in ("poor", "good")]
    files += [variant("ours", file) for file in crowd_results.values()]
    base, ours = rows_of(files, seeds=True, baseline="base", table="summary")
    assert (base["model"], ours["marks"]) == ("base", "3 runs")
    assert float(ours["corrupted"]) == pytest.approx((good + fair + poor) / 3)
    assert float(ours["corrupted_std"]) == pytest.approx(statistics.stdev([good, fair, poor]))
    gain = (good + fair + poor) / 3 - (good + poor) / 2
    assert float(ours["corrupted_gain"]) == pytest.approx(gain)
    assert float(ours["corrupted_gain_low"]) < gain < float(ours["corrupted_gain_high"])
    text = invoke(main, "report", *files, "--seeds").stdout
    assert f"{(good + poor) / 2:.2f} ± {statistics.stdev([good, poor]):.2f}" in text
    body = json.loads(evaluator.report(files, seeds=True, format="json"))
    assert (len(body["results"]), [found["runs"] for found in body["seeds"]]) == (5, [2, 3])


def test_runs_of_other_test_settings_are_not_averaged(variant):
    assert (
        len(rows_of([variant("a"), variant("a", "poor"), variant("a", flip=True)], seeds=True)) == 2
    )


def test_rows_are_renamed_and_ordered(results, variant):
    files = [*results.values(), variant("a, b")]
    done = invoke(
        main,
        "report",
        *files,
        "--rename",
        "poor=Ours",
        "--order",
        "a, b",
        "--order",
        "poor,good",
        "--format",
        "csv",
    )
    assert [row["model"] for row in csv.DictReader(io.StringIO(done.stdout))] == [
        "a, b",
        "Ours",
        "good",
    ]
    text = evaluator.report(files, rename={"poor": "Ours"}, baseline="poor", format="markdown")
    assert "Gains are over Ours" in text
    with pytest.raises(InputError, match="Did you mean poor"):
        evaluator.report(files, rename={"por": "Ours"})


def test_benchmarks_stand_side_by_side(results, source, tmp_path):
    people = benchmark_builder.build(
        "lip-person", source=source, out=tmp_path / "b", container="on-demand"
    )
    other = evaluator.run(people, lambda image: image[..., 0] // 128, name="good")
    good, poor = rows_of([*results.values(), other], table="benchmarks")
    assert float(good["LIP-Person-C corrupted"]) == other.miou_c
    assert float(good["LIP-C corrupted"]) == evaluator.read_result(results["good"]).miou_c
    assert poor["LIP-Person-C clean"] == ""


def test_a_run_at_one_severity_gets_a_real_table_and_no_repeated_warning(bench, tmp_path):
    (tmp_path / "net.py").write_text("from tests.models import redness as my_parser\n")
    settings = [word for key, value in models.PLAIN.items() for word in ("--set", f"{key}={value}")]
    flags = [
        "--model",
        f"{tmp_path}/net.py:my_parser",
        "--severities",
        3,
        "--out",
        tmp_path / "r.h5",
    ]
    assert "partial" not in invoke(main, "run", bench.path, *flags, *settings).stderr
    result = evaluator.read_result(tmp_path / "r.h5")
    tables = "summary", "corruptions", "severities"
    text, scores = (
        evaluator.report(result, table=tables, format="markdown"),
        result.metrics()["miou"],
    )
    assert "–" not in text
    assert "by corruption, at severity 3" in text
    assert text.count(f"| {scores[1:].mean():.2f} |") >= 3
    assert (result.name, result.miou_c) == ("my_parser", None)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_label_and_a_bare_tabular_compile(results, variant, tmp_path):
    files = [*results.values(), variant("good", "poor")]
    evaluator.report(files, seeds=True, table="summary", label="tab:lip", out=tmp_path / "a.tex")
    bare = evaluator.report(files, table="benchmarks", tabular=True, out=tmp_path / "b.tex")
    assert ("table*" in bare, "Bold marks the best" in bare) == (False, True)
    body = r"Table~\ref{tab:lip}.\input{a}\begin{table}\input{b}\caption{Mine}\end{table}"
    (tmp_path / "page.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "page"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    assert r"\newlabel{tab:lip}" in (tmp_path / "page.aux").read_text()


@pytest.mark.slow
def test_a_figure_embeds_its_fonts_fits_its_axis_and_can_be_plain(results, tmp_path):
    (comparison,) = compare([results["good"]], Metric())
    full, plain = (figures.severity_curves(comparison, plain=plain) for plain in (False, True))
    assert (len(full.texts), len(plain.texts)) == (2, 0)
    assert 0.9 * comparison.entries[0].scores.values.min() < plain.axes[0].get_ylim()[0]
    figures.save_figure(plain, tmp_path / "a.pdf")
    data = (tmp_path / "a.pdf").read_bytes()
    assert (b"/Type3" in data, b"/FontFile2" in data) == (False, True)


def test_the_gallery_starts_from_an_image_with_a_large_subject(source, tmp_path):
    for name in ("a", "c"):
        label = np.array(Image.open(source / f"val_segmentations/{name}.png"))
        label[8:] = 0
        save(source / f"val_segmentations/{name}.png", label)
    bench = benchmark_builder.build("lip", source=source, out=tmp_path / "b", corruptions=[])
    masks = write_predictions(bench, tmp_path / "masks")
    assert evaluator.gallery(bench.path, [masks], out=tmp_path / "a.png").cases == [
        ("b_1", "clean")
    ]


def test_results_are_saved_read_from_a_folder_and_shown_in_a_notebook(bench, tmp_path):
    result = evaluator.run(bench, models.by_redness, name="<b>", corruptions="fog")
    result.save(tmp_path / "deep/r.h5")
    (again,) = evaluator.read_results(tmp_path)
    assert again.metrics().equals(result.metrics())
    page = again._repr_html_()
    assert f"<td>{result.metrics().loc['fog_2', 'miou']:.2f}</td>" in page
    assert "<b>" not in page
    with pytest.raises(InputError, match="lacks"):
        evaluator.run(bench, models.by_redness, name="<b>", corruptions=[]).save(
            tmp_path / "deep/r.h5"
        )


def test_every_cell_of_a_partial_table_is_at_the_severities_in_its_title(bench, tmp_path):
    wide = evaluator.run(bench, models.by_redness, name="wide", corruptions="contrast,fog")
    narrow = evaluator.run(bench, models.by_redness, name="narrow", corruptions="fog", severities=1)
    first, _ = rows_of([wide, narrow], table="corruptions")
    assert float(first["contrast"]) == pytest.approx(wide.metrics().loc["contrast_1", "miou"])

    torch.jit.trace(models.redness(), torch.zeros(1, 3, 8, 8)).save(tmp_path / "m.pt")
    for choice in ({"severities": 3}, {"corruptions": "fog"}):
        grown = evaluator.run(
            bench, tmp_path / "m.pt", preprocessing=models.PLAIN, out=tmp_path / "r.h5", **choice
        )
    assert "by corruption, at severity 3" in evaluator.report(grown, table="corruptions")
    (row,) = rows_of(grown, table="corruptions")
    assert float(row["fog"]) == pytest.approx(grown.metrics().loc["fog_3", "miou"])


def test_a_copy_among_the_seeds_is_named(variant):
    with pytest.warns(InputWarning, match="Each such copy counts once"):
        evaluator.report([variant("ours"), variant("ours")], seeds=True, table="summary")


@pytest.mark.slow
def test_a_sites_copies_are_no_further_runs_and_twins_are_told_apart(variant, tmp_path):
    folder = variant("ours").parent
    variant("ours", "poor")
    invoke(main, "leaderboard", folder, "--out", folder / "site")
    assert rows_of(folder, seeds=True, table="summary")[0]["marks"] == "2 runs"
    assert len(evaluator.read_results(folder / "site")) == 2
    with pytest.raises(
        InputError, match=r"Several results are named ours\. Join them with --seeds"
    ):
        evaluator.report(folder, baseline="ours")


def test_a_clean_result_prints_no_table_of_dashes_and_is_not_replaced_by_anothers(bench, tmp_path):
    masks, out = write_predictions(bench, tmp_path / "masks"), ["--out", tmp_path / "r.h5"]
    invoke(main, "score", bench.path, masks, "--partial", "--name", "first", *out)
    said = invoke(main, "score", bench.path, masks, "--partial", "--name", "second", *out).stderr
    assert "holds the result of first" in said
    assert "–" not in evaluator.report(tmp_path / "r.h5")
    assert "by severity" not in evaluator.report(tmp_path / "r.h5", format="html")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "minus"), [("latex", "$-$"), ("markdown", "-"), ("html", "-"), ("text", "-")]
)
def test_a_loss_and_its_interval_keep_their_signs(crowd_results, format, minus):
    files = [crowd_results["good"], crowd_results["poor"]]
    options = {"baseline": "good", "table": "summary"}
    _, body = json.loads(evaluator.report(files, format="json", **options))["results"]
    gain = body["baseline"]["gains"]["corrupted"]
    value, low, high = (f"{minus}{-gain[key]:.2f}" for key in ("value", "low", "high"))
    text = evaluator.report(files, format=format, **options).replace("\\[", "[").replace("\\]", "]")
    assert value in text
    assert f"[{low}, {high}]" in text
