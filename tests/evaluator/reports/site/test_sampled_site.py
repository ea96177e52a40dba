"""A sampled result on the site, in a real browser."""

import pytest

import evaluator
from evaluator.cli import main
from tests.support import invoke

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


@pytest.mark.slow
def test_a_sample_is_ranked_by_its_estimate_and_marked(bench, submissions, browser, tmp_path):
    evaluator.score(bench, submissions["poor"], out=tmp_path / "results/poor.h5")
    good = evaluator.score(bench, submissions["good"], sample=40, out=tmp_path / "results/good.h5")
    invoke(main, "leaderboard", tmp_path / "results", "--out", tmp_path / "site")
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)
    page.goto((tmp_path / "site/index.html").as_uri())

    first = page.locator("[data-view=ranking] tr.standing").first
    rank, name, score, *_ = first.locator("td, th").all_inner_texts()
    assert (rank, name.split()[0], score) == ("1", "good", f"{good.estimate().value:.2f}")
    assert f"is about {good.estimate().value:.1f}" in page.inner_text(".answer")
    note = "The corrupted scores of good are estimates: each image was tested in K = 40"
    assert page.inner_text(".board").count(note) == 1

    first.locator("a").click()
    cells = page.locator("#severities td").all_inner_texts()
    assert len(cells) == 96 and "corrupted scores are estimates" in page.inner_text("main")
    assert "±" not in "".join(cells)  # three images support no interval
    assert not problems
