"""The manual gives the figures of the stored results."""

import pytest

import evaluator
from evaluator.baselines import SHIPPED
from tests.support import ROOT, report_json

PAGES = {
    ROOT / "study/bodypix-800.h5": "sampling",
    ROOT / "study/frozen-baseline.h5": "study",
    SHIPPED / "dinov2-small-ccp.h5": "models",
    SHIPPED / "dinov2-small-pascal.h5": "models",
    SHIPPED / "resnet18-baseline.h5": "study",
    SHIPPED / "resnet18-heteraug.h5": "study",
}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_each_stored_results_scores_are_on_its_page(path):
    page = " ".join((ROOT / f"docs/{PAGES[path]}.md").read_text("utf-8").split())
    (body,) = report_json(path)
    assert body["reference"] == "the reference benchmark"
    for estimate in (body["estimates"]["clean"], body["estimates"]["corrupted"]):
        assert "{value:.2f} [{low:.2f}, {high:.2f}]".format(**estimate) in page


def test_the_readmes_leaderboard_is_that_of_the_shipped_results():
    def rows(text):
        return [line for line in text.splitlines() if line.startswith("|")]

    readme = (ROOT / "README.md").read_text("utf-8")
    section = readme.partition("## Leaderboard")[2].partition("\n## ")[0]
    assert rows(section) == rows(evaluator.report(SHIPPED, table="benchmarks", format="markdown"))
