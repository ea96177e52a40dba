"""A long board of two benchmarks, on small screens and on paper."""

import re
from dataclasses import replace

import pypdfium2
import pytest

import benchmark_builder
import evaluator
from evaluator.cli import main
from tests.support import invoke, write_split

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::manifests.InputWarning")]

LONG_NAME = "A parser with a long name, trained for many epochs on the whole of its data (run 2)"
PAGES = ["index.html", "index.html?view=corruptions", "models/lip-c-m1/index.html", "report.html"]

# The numbers of which an edge hides a part, and that can still be read.
CUT_NUMBERS = """() => [...document.querySelectorAll('tbody td:not(.text)')].filter(cell => {
    if (!cell.offsetWidth || getComputedStyle(cell).color.endsWith(' 0)')) return false;
    const range = document.createRange();
    range.selectNodeContents(cell);
    const text = range.getBoundingClientRect();
    scrollTo(0, scrollY + text.top - 200);
    const y = range.getBoundingClientRect().top + 5;
    const [first, last] = [text.left + 1, text.right - 1].map(x => {
        return document.elementFromPoint(x, y)?.closest('td') === cell;
    });
    return first !== last;
}).map(cell => cell.textContent)"""
IS_FOCUS_SEEN = """() => {
    const focused = document.activeElement;
    if (!focused.parentElement?.closest('.scroll')) return true;
    const box = focused.getClientRects()[0];
    const seen = x => focused.contains(document.elementFromPoint(x, box.top + box.height / 2));
    return seen(box.left + 1) && seen(box.right - 1);
}"""


@pytest.fixture(scope="module")
def site(results, tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    for number, name in enumerate([LONG_NAME, *(f"M{n}" for n in range(1, 24))]):
        result = evaluator.read_result(results["poor" if number % 2 else "good"])
        renamed = replace(result, provenance=result.provenance.model_copy(update={"name": name}))
        renamed.save(folder / f"results/{number}.h5")
    source = write_split(folder / "source", "ab")
    other = benchmark_builder.build(
        "lip-person", source=source, out=folder / "b", corruptions="fog"
    )
    for level in (60, 120, 180):
        out = folder / f"results/person-{level}.h5"
        evaluator.run(other, lambda x, n=level: 1 * (x[..., 0] > n), name=f"P{level}", out=out)
    invoke(main, "leaderboard", folder / "results", "--out", folder / "site")
    few = [folder / f"results/{number}.h5" for number in range(3)]
    tables = ["summary", "corruptions", "classes"]
    evaluator.report(few, table=tables, baseline="M1", out=folder / "site/report.html")
    return (folder / "site").as_uri()


@pytest.mark.parametrize("width", [360, 768, 1280])
@pytest.mark.parametrize("name", PAGES)
def test_no_number_is_cut_without_a_cue_and_focus_is_never_hidden(page, site, name, width):
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(f"{site}/{name}")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    wide = (
        "[...document.querySelectorAll('.scroll')]"
        ".filter(s => s.checkVisibility() && s.scrollWidth > s.clientWidth + 1)"
    )
    assert page.locator(".cue:visible").count() == page.evaluate(f"{wide}.length")
    for left in (0, 37, 130, 9999):
        page.evaluate(f"{wide}.forEach(s => s.scrollLeft = {left})")
        page.evaluate(
            "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        )
        assert page.evaluate(CUT_NUMBERS) == []
    for key in ["Tab"] * 22 + ["Shift+Tab"] * 14:
        page.keyboard.press(key)
        assert page.evaluate(IS_FOCUS_SEEN), page.evaluate("document.activeElement.textContent")


def printed(page):
    """The text of each sheet."""
    sheets = pypdfium2.PdfDocument(page.pdf(prefer_css_page_size=True))
    return [" ".join(sheet.get_textpage().get_text_bounded().split()) for sheet in sheets]


@pytest.mark.parametrize(
    ("name", "heading"), [(f"{PAGES[0]}?view=details", "Retention"), (PAGES[1], "Frost")]
)
def test_in_print_each_sheet_of_a_table_has_its_headings_and_legible_scores(
    page, site, name, heading
):
    page.goto(f"{site}/{name}")
    sheets = [text for text in printed(page) if re.search(r"M\d+ \d+\.\d\d", text)]
    assert len(sheets) > 1
    assert all(heading in text for text in sheets)
    page.set_viewport_size(
        {"width": 965, "height": 700}
    )  # Letter, the narrower, within its margins
    page.emulate_media(media="print")
    score, note = (
        page.locator(f"{part}:visible").first.evaluate(
            "e => parseFloat(getComputedStyle(e).fontSize)"
        )
        for part in ("td.main", ".note")
    )
    assert score * 0.75 >= 8
    assert note < 1.1 * score


def test_in_print_a_filter_is_stated_and_a_compared_name_is_whole(page, site):
    page.goto(f"{site}/index.html?q=long+name")
    text = " ".join(printed(page))
    assert "Only the models that match “long name” are shown" in text
    assert f"A {LONG_NAME}" in text


def test_each_benchmark_keeps_its_own_pair(page, site):
    page.goto(f"{site}/index.html")
    choices = page.get_by_label("Model B")
    choices.first.select_option(label="M7")
    choices.last.select_option(label="P180")
    page.reload()
    assert choices.evaluate_all("all => all.map(s => s.selectedOptions[0].text)") == ["M7", "P180"]
