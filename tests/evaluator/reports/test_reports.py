"""Tables in every format, figures and the gallery."""

import csv
import html
import io
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

import evaluator
from evaluator.choices import TABLES
from evaluator.cli import main
from evaluator.metrics.segmentation import Metric
from evaluator.reports import figures
from evaluator.reports.grouping import compare
from evaluator.reports.published import read_published
from manifests import CONDITIONS
from tests.evaluator.conftest import ODD_NAMES
from tests.support import ROOT, invoke, report_json, save

EVERY_TABLE = [word for name in TABLES if name != "benchmarks" for word in ("--table", name)]


def report(*arguments):
    done = invoke(main, "report", *arguments)
    assert done.exit_code == 0, done.stderr
    return done.stdout


def rows_of(*arguments):
    return list(csv.DictReader(io.StringIO(report(*arguments, "--format", "csv"))))


def test_the_tables_hold_the_scores_of_the_files(bench, submissions, results):
    def miou(condition):
        truth = np.concatenate([bench.label(i).ravel() for i in bench.ids])
        files = (submissions["good"] / condition.name / f"{i}.png" for i in bench.ids)
        guess = np.concatenate([np.ravel(Image.open(file)) for file in files])
        return 100 * jaccard_score(truth, guess, average="macro")

    clean, *rest = map(miou, CONDITIONS)
    cells = np.reshape(rest, (16, 5))
    (body,), (row,) = report_json(results["good"]), rows_of(results["good"])
    assert (body["benchmark"], body["split"], body["complete"]) == (bench.id, "custom", True)
    assert [body["miou_c"], float(row["corrupted"])] == pytest.approx([cells.mean()] * 2)
    assert [body["clean"]["miou"], float(row["clean"])] == pytest.approx([clean] * 2)
    assert body["cells"]["fog"]["2"]["miou"] == pytest.approx(cells[12, 1])
    assert body["groups"]["noise"]["miou"] == pytest.approx(cells[4:8].mean())
    assert float(row["glass_blur"]) == pytest.approx(cells[3].mean())
    by_severity = rows_of(results["good"], "--table", "severities")
    assert [float(line["severity_4"]) for line in by_severity[:16]] == pytest.approx(cells[:, 3])
    assert evaluator.read_result(results["good"]).metrics().loc["snow_5", "miou"] == pytest.approx(
        cells[14, 4]
    )


def test_gains_are_paired_and_a_twin_gains_exactly_nothing(crowd_results, results, variant):
    files = crowd_results["good"], crowd_results["poor"], variant("twin", crowd_results["good"])
    good, poor, twin = report_json(*files, "--baseline", "good")
    assert twin["baseline"]["gains"]["corrupted"] == {"value": 0, "low": 0, "high": 0}
    gain = poor["baseline"]["gains"]["corrupted"]
    assert gain["value"] == pytest.approx(poor["miou_c"] - good["miou_c"])
    assert gain["low"] < gain["value"] < gain["high"] < 0
    assert good["baseline"]["mce"] == pytest.approx(100)
    assert poor["baseline"]["mce"] > 100
    assert good["warnings"] == []
    assert (
        "Did you mean good?" in invoke(main, "report", results["good"], "--baseline", "god").stderr
    )


@pytest.mark.slow
def test_a_folder_stands_for_the_results_under_it(variant, tmp_path):
    files = variant("first"), variant("second", "poor")
    (tmp_path / "results" / "._0.h5").write_text("what macOS leaves beside a copied file")
    assert report(tmp_path) == report(*files)
    (tmp_path / "empty").mkdir()
    assert "holds no result" in invoke(main, "report", tmp_path / "empty").stderr


def test_text_fits_100_columns_and_says_where_it_is_from(bench, results, variant):
    text = report(*results.values(), variant("long name " * 20), *EVERY_TABLE, "--baseline", "poor")
    assert max(map(len, text.splitlines())) <= 100
    assert text.count(f"1. Benchmark {bench.id}: custom split") == 1
    assert text.count("See notes 1,") == text.count("LIP-C: ") == 10


@pytest.mark.slow
def test_partial_published_and_specially_trained_rows_are_never_bold(results, variant):
    others = (
        variant("part", conditions=["clean"]),
        variant("apart", trained_on_test_corruptions=True),
    )
    files = results["poor"], variant("twin", "poor", flip=True), *others
    text = report(*files, "--published", "paper", "--table", "corruptions", "--format", "markdown")
    assert [line.split()[1] for line in text.splitlines() if "**" in line] == ["poor", "twin"]
    for words in (
        "† part: partial",
        "| CE2P + HeterAug† |",
        "CE2P + HeterAug: published, derived",
        "45.03",
        "other images",
        "test settings differ",
    ):
        assert words in text


def test_results_of_other_pixels_get_a_table_of_their_own(results, variant):
    other = variant("other", digests={"fog_1": "0" * 64})
    text = report(results["poor"], other, "--table", "summary", "--format", "markdown")
    assert text.count("### LIP-C") == text.count("See notes") == 2
    assert text.count("differ in their images") == 1
    assert "**" not in text


def test_a_typed_csv_is_read_as_saved_and_its_faults_are_named(results, tmp_path):
    typed = tmp_path / "typed.csv"
    typed.write_bytes(
        "\ufeffName, Dataset, Clean, corrupted\r\nRésNet, LIP-C, 50.5%, 40\r\n,,,\r\n".encode()
    )
    row = rows_of(results["good"], "--published", typed)[1]
    assert (row["model"], row["clean"], row["benchmark"]) == ("RésNet", "50.5", "")
    assert (
        len(rows_of(results["good"], "--published", ROOT / "examples/published-template.csv")) == 2
    )
    for line, cause in {"A,lip,0.45": "per cent", "A,lip,45,03": "with a point"}.items():
        typed.write_text(f"name,dataset,clean\n{line}\n")
        assert cause in invoke(main, "report", results["good"], "--published", typed).stderr


@pytest.mark.slow
def test_odd_names_stay_text(variant):
    files = [*map(variant, ODD_NAMES), "--table", "corruptions"]
    assert all(name in report(*files) for name in ODD_NAMES)
    assert [row["model"] for row in rows_of(*files)] == [*ODD_NAMES[:2], "'=1+1"]
    page = report(*files, "--format", "html")
    assert "<b>" not in page
    assert all(html.escape(name) in page for name in ODD_NAMES)
    lines = [
        line for line in report(*files, "--format", "markdown").splitlines() if line[:1] == "|"
    ]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in lines} == {20}
    assert lines[2].startswith(r"| &lt;b&gt;x&lt;/b&gt; &amp; 50%\_a |")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_without_overflow(results, variant, tmp_path):
    files = map(variant, [*ODD_NAMES, r"[a] \input{x} $#~^"])
    report(
        results["poor"],
        *files,
        *EVERY_TABLE,
        "--baseline",
        "poor",
        "--published",
        "paper",
        "--out",
        tmp_path / "tables.tex",
    )
    document = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    document += r"\begin{document}\input{tables}\end{document}"
    (tmp_path / "page.tex").write_text(document)
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "page"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert not re.search(r"Overfull \\hbox \(\d\d", done.stdout)
    assert r"\multicolumn{4}{c}{Weather}" in (tmp_path / "tables.tex").read_text()


@pytest.mark.slow
def test_figures_draw_the_scores_and_keep_names_as_text(results, variant, tmp_path):
    files = [results["poor"], variant(r"_$\oops$")]
    report(*files, "--figures", tmp_path / "figures")
    stems = ["class-loss", "heat-map-oops", "heat-map-poor", "severity-curves"]
    assert sorted(p.name for p in (tmp_path / "figures").iterdir()) == [
        f"{s}.{k}" for s in stems for k in ("pdf", "png")
    ]
    (comparison,) = compare(files, Metric())
    curves, body = figures.severity_curves(comparison), report_json(files[0])[0]
    assert curves.legends[0].get_texts()[1].get_text() == r"_$\oops$"
    assert curves.axes[12].get_title() == "Fog"
    expected = [body["clean"]["miou"], *(cell["miou"] for cell in body["cells"]["fog"].values())]
    assert curves.axes[12].lines[0].get_ydata() == pytest.approx(expected)


def test_the_gallery_goes_across_severities_or_corruptions_or_finds_the_worst(
    bench, submissions, tmp_path
):
    def draw(*folders, **options):
        return evaluator.gallery(bench.path, folders, out=tmp_path / "panel.png", **options).cases

    assert draw(*submissions.values(), corruptions=["fog"], images=["a"]) == [
        ("a", c) for c in ["clean", *(f"fog_{s}" for s in range(1, 6))]
    ]
    assert draw(submissions["good"], corruptions=["fog", "snow"], images=["c"]) == [
        ("c", c) for c in ("clean", "fog_3", "snow_3")
    ]
    spoilt = shutil.copytree(submissions["good"], tmp_path / "spoilt")
    save(spoilt / "frost_2" / "b_1.png", 0 * bench.label("b_1"))
    assert draw(spoilt, worst=1) == [("b_1", "frost_2")]
    assert (0, 119, 221) in map(tuple, np.reshape(Image.open(tmp_path / "panel.png"), (-1, 3)))


@pytest.mark.parametrize("row", ['{},lip,"45,03"', "{};lip;45,03", "{}\tlip\t45.03"])
def test_published_rows_may_be_saved_as_any_spreadsheet_saves_them(row, tmp_path):
    name, delimiter = "Zero\u200cwidth", row[2]
    header = delimiter.join(["name", "dataset", "corrupted"])
    (tmp_path / "p.csv").write_text(f"{header}\r\n{row.format(name)}\r\n", encoding="utf-8-sig")
    (found,) = read_published(tmp_path / "p.csv")
    assert (found.name, found.scores) == (name, {"corrupted": 45.03})


def test_a_report_is_not_written_as_text_under_another_formats_name(tmp_path):
    done = invoke(
        main, "report", ROOT / "tests/fixtures/0.1.0/result.h5", "--out", tmp_path / "t.pdf"
    )
    assert (done.exit_code, ".tex" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])
