"""The manual gives the figures of the stored results."""

import re
import subprocess

import pytest

import evaluator
from evaluator.baselines import SHIPPED
from study import tables
from tests.docs.pages import PROGRAMS, blocks, commands
from tests.support import ROOT, invoke, report_json

PAGES = {
    ROOT / "study/bodypix-800.h5": "results/estimates",
    SHIPPED / "dinov2-base-pascal.h5": "reference/models",
    SHIPPED / "dinov2-small-ccp.h5": "reference/models",
    SHIPPED / "dinov2-small-pascal.h5": "reference/models",
}


def text_of(page):
    return " ".join(
        (ROOT / f"docs/{page}.md").read_text("utf-8").replace("\N{MINUS SIGN}", "-").split()
    )


@pytest.mark.slow
@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_each_stored_results_scores_are_on_its_page(path):
    page = text_of(PAGES[path])
    (body,) = report_json(path)
    assert body["reference"] == "the reference benchmark"
    for estimate in (body["estimates"]["clean"], body["estimates"]["corrupted"]):
        assert "{value:.2f} [{low:.2f}, {high:.2f}]".format(**estimate) in page


@pytest.mark.slow
def test_the_studys_tables_and_the_readmes_are_those_of_the_stored_results():
    page = (ROOT / "docs/results/study.md").read_text("utf-8")
    for table in tables.tables().values():
        assert table in page
    assert tables.seeds_table() in (ROOT / "README.md").read_text("utf-8")


@pytest.mark.slow
def test_the_gains_of_fine_tuning_and_adaptation_are_those_of_the_stored_results():
    table = tables.robustness_table()
    assert table in (ROOT / "docs/guides/robustness.md").read_text("utf-8")
    assert tables.strong_model_table() in (ROOT / "docs/guides/robustness.md").read_text("utf-8")
    readme = " ".join((ROOT / "README.md").read_text("utf-8").split())
    for row in table.splitlines()[5:7]:
        clean, corrupted = (cell.split()[0][1:] for cell in row.split("|")[4:6])
        assert re.search(rf"gains {corrupted} [^.]* loses {clean}", readme)


@pytest.mark.slow
def test_make_table_trains_the_stored_runs_and_its_report_gives_their_means():
    make = ["make", "--dry-run", "table", "TABLE=ccp", "SOURCE=s", "BENCH=b"]
    commands = subprocess.run(make, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert "--seeds --baseline resnet18-ccp-baseline" in commands
    files = []
    for arm in tables.ARMS:
        for seed in tables.SEEDS:
            option = f" --set seed={seed}" if seed else ""
            assert f"train resnet18-ccp-{arm}{option} --source" in commands
            files.append(tables.ccp_result(arm, seed))
    assert {body["reference"] for body in report_json(*files)} == {"the reference benchmark"}
    report = evaluator.report(files, seeds=True, table="summary", format="markdown")
    rows = [line for line in report.splitlines() if line.startswith("| resnet18")]
    for ours, row in zip(tables.seeds_table().splitlines()[2:], rows, strict=True):
        assert all(cell in row for cell in ours.split(" | ")[1:3])


@pytest.mark.slow
def test_the_readmes_leaderboard_is_that_of_the_shipped_results():
    def rows(text):
        return [line for line in text.splitlines() if line.startswith("|")]

    readme = (ROOT / "README.md").read_text("utf-8")
    section = readme.partition("## Leaderboard")[2].partition("\n## ")[0]
    assert rows(section) == rows(evaluator.report(SHIPPED, table="benchmarks", format="markdown"))


def test_the_manuals_sample_report_is_what_the_command_prints():
    page = (ROOT / "docs/guides/reports.md").read_text("utf-8")
    names = re.search(r"evaluator report (.*)", page.partition("```sh")[2])[1].split()
    shown = page.partition("```text\n")[2].partition("…")[0]
    assert len(shown) > 500 and evaluator.report(names).startswith(shown)


def test_the_manuals_failed_gate_is_what_the_command_prints():
    page = ROOT / "docs/guides/gate.md"
    (_, command), (_, shown) = blocks(page, "bash", "text")
    done = invoke(PROGRAMS["evaluator"], *commands(command)[0][1:])
    assert (done.exit_code, done.stderr) == (1, shown)
