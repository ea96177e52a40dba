"""What a visitor sees first, and a sampled report on a phone and on A4 paper."""

import itertools
import re
import shutil
from dataclasses import replace

import pytest

import evaluator
from evaluator.baselines import SHIPPED
from evaluator.reports.site.leaderboard import write_leaderboard
from tests.evaluator.conftest import FIVE_SHIPPED
from tests.printing import read_pdf
from tests.support import ROOT

pytestmark = pytest.mark.slow

A4_POINTS = 595
MARGIN_POINTS = 34  # 12 mm


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A report of five shipped results, and a site with those and a board of one row."""
    folder = tmp_path_factory.mktemp("shipped")
    (folder / "results").mkdir()
    for name in FIVE_SHIPPED:
        shutil.copy(SHIPPED / f"{name}.h5", folder / "results")
    evaluator.report(folder / "results", baseline=FIVE_SHIPPED[0], out=folder / "site/report.html")
    lone = evaluator.read_result(ROOT / "tests/fixtures/0.1.0/result.h5")
    dataset = lone.dataset.model_copy(update={"title": "A name that sorts first"})
    description = lone.description.model_copy(update={"dataset": dataset})
    replace(lone, description=description).save(folder / "results/lone.h5")
    write_leaderboard(folder / "results", out=folder / "site")
    return (folder / "site").as_uri()


def visit(page, address, width=1280, height=800):
    page.set_viewport_size({"width": width, "height": height})
    page.goto(address)
    page.add_style_tag(content="body { font-family: 'DejaVu Sans' !important; }")


def bottom(locator):
    box = locator.first.bounding_box()
    return box["y"] + box["height"]


@pytest.mark.parametrize("name", ["index.html", "report.html"])
@pytest.mark.parametrize("size", [(1280, 800), (360, 740)])
def test_the_first_screen_names_the_best_model_and_its_weakest_point(page, site, name, size):
    visit(page, f"{site}/{name}", *size)
    answer = page.locator(".answer").first
    assert re.match("dinov2-small-ccp holds up best.* under motion blur", answer.inner_text())
    assert bottom(answer) <= size[1]
    assert size[0] < 1280 or bottom(page.locator(".bar i").nth(4)) <= size[1]
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]


def test_the_site_folds_away_hashes_and_has_no_chart_of_one_point_and_no_submit(page, site):
    visit(page, f"{site}/index.html")
    assert [board.locator(".scatter").count() for board in page.locator(".board").all()] == [1, 0]
    benchmark = evaluator.read_result(FIVE_SHIPPED[0]).benchmark
    assert benchmark not in page.inner_text("main") and benchmark in page.text_content("main")
    assert "Submit" not in page.text_content("main")
    links = page.evaluate("[...document.links].map(link => link.href)")
    assert "https://arxiv.org/abs/2309.00938" in links
    assert "https://github.com/bearpaw/clothing-co-parsing" in links
    boxes = sorted(
        (t.bounding_box() for t in page.locator(".point text").all()), key=lambda b: b["y"]
    )
    assert all(a["y"] + a["height"] <= b["y"] + 1 for a, b in itertools.pairwise(boxes))


def test_a_model_with_extra_data_does_not_deny_that_it_saw_the_test_images(page, site):
    visit(page, f"{site}/models/ccp-c-dinov2-small-ccp/index.html")
    text = " ".join(page.inner_text("main").split())
    assert "may include test images" in text and "Trained on the test labels no" in text
    assert "Trained on the test images" not in text


def test_on_a4_every_table_of_a_sampled_report_keeps_its_last_column_at_7_points(page, site):
    visit(page, f"{site}/report.html")
    rows = page.locator("tbody tr").evaluate_all(
        "all => all.map(row => [...row.querySelectorAll('td:not(.text)')].map(c => c.textContent))"
    )
    page.add_style_tag(content="svg { display: none !important; }")  # only tables are measured
    printed = read_pdf(page.pdf(format="A4"))
    assert len(rows) > 100 and round(printed.page_width) in (A4_POINTS, A4_POINTS + 1)
    assert [row for row in rows if " ".join(" ".join(row).split()) not in printed.text] == []
    assert printed.smallest_digit >= 7
    assert printed.right <= printed.page_width - MARGIN_POINTS + 1
