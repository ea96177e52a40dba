"""The manual gives the figures of the stored results."""

import pytest

import evaluator
from evaluator.baselines import SHIPPED
from tests.support import ROOT, report_json

PAGES = {
    ROOT / "study/bodypix-800.h5": "sampling",
    ROOT / "study/frozen-baseline.h5": "study",
    ROOT / "study/frozen-heteraug.h5": "study",
    ROOT / "study/frozen-prime.h5": "study",
    SHIPPED / "dinov2-base-pascal.h5": "models",
    SHIPPED / "dinov2-small-ccp.h5": "models",
    SHIPPED / "dinov2-small-pascal.h5": "models",
    SHIPPED / "resnet18-baseline.h5": "study",
    SHIPPED / "resnet18-heteraug.h5": "study",
    SHIPPED / "resnet18-prime.h5": "study",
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
@pytest.mark.parametrize(
    "stem", [SHIPPED / "resnet18", ROOT / "study/frozen"], ids=["resnet18", "frozen"]
)
def test_the_studys_gains_are_those_of_the_stored_results(stem):
    arms = [f"{stem}-{arm}.h5" for arm in ("heteraug", "prime")]
    bodies = report_json(*arms, "--baseline", f"{stem}-baseline.h5")
    gains = [body["baseline"]["gains"] for body in bodies if not body["name"].endswith("baseline")]
    assert len(gains) == len(arms)
    page = text_of("study")
    for score in ("clean", "corrupted", "blur", "noise", "digital", "weather"):
        for gain in gains:
            assert "{value:+.2f} [{low:+.2f}, {high:+.2f}]".format(**gain[score]) in page


@pytest.mark.slow
def test_the_readmes_leaderboard_is_that_of_the_shipped_results():
    def rows(text):
        return [line for line in text.splitlines() if line.startswith("|")]

    readme = (ROOT / "README.md").read_text("utf-8")
    section = readme.partition("## Leaderboard")[2].partition("\n## ")[0]
    assert rows(section) == rows(evaluator.report(SHIPPED, table="benchmarks", format="markdown"))
