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
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.goto((tmp_path / "site/index.html").as_uri())

    first, second = page.locator("[data-view=overview] tr.standing").all()
    rank, name, score, lead, clean, *_ = first.locator("td, th").all_inner_texts()
    assert (rank, name) == ("1", "good estimate at K = 40")
    assert score.startswith(f"≈{good.estimate().value:.2f}") and lead.startswith("≈+")
    assert "≈" not in clean + second.inner_text()
    ours, theirs, gain, _ = page.locator(".compare tbody tr").first.locator("td").all_inner_texts()
    assert ours[0] == gain[0] == "≈" != theirs[0]
    assert page.locator(".side-a circle.estimated").count() == 80
    assert page.locator(".side-b circle.estimated").count() == 0

    first.locator("a").click()
    cells = page.locator("#severities td").all_inner_texts()
    assert len(cells) == 96 and all(cell[0] == "≈" for cell in cells)
    assert "±" not in "".join(cells)  # three images support no interval
    assert not faults
