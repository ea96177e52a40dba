"""The static site, in a real browser, from a file and from a server."""

import functools
import http.server
import threading
import urllib.request

import pytest

import evaluator
from evaluator.cli import main
from manifests import CONDITIONS
from tests import models
from tests.evaluator.conftest import ODD_NAMES, erring
from tests.support import invoke, report_json, write_predictions

RANKED = ["Shifted D", "Shifted A", ODD_NAMES[0]]
EVERYONE = [*RANKED, "Apart", "Copied", "Part"]
SETTINGS = """
title = "Our <board>"
description = "Kept by our lab."
contact = "lab@example.org"
repository = "https://example.org/results"
citation = "@misc{ours}"
"""

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::manifests.InputWarning")]


@pytest.fixture(scope="module")
def folder(crowd, tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    makers = {
        "Shifted D": (erring(0.1), "flip = false"),
        "Shifted A": (erring(0.12), "flip = true"),
        ODD_NAMES[0]: (erring(0.4), 'paper = "javascript:alert(1)"'),
        "Apart": (erring(0), "trained_on_test_corruptions = true"),
        "Copied": (lambda label, *_: label, ""),
        "Part": (erring(0.2), ""),
    }
    for index, (name, (predict, declared)) in enumerate(makers.items()):
        masks = write_predictions(
            crowd,
            folder / "masks" / str(index),
            predict,
            CONDITIONS[: 2 if name == "Part" else None],
        )
        (masks / "submission.toml").write_text(f'benchmark = "{crowd.id}"\n{declared}')
        evaluator.score(
            crowd, masks, name=name, partial=True, jobs=1, out=folder / f"results/{index}.h5"
        )
    (folder / "site.toml").write_text(SETTINGS)
    invoke(main, "leaderboard", folder / "results", "--out", folder / "site")
    evaluator.report(
        folder / "results",
        table=["corruptions", "classes", "summary"],
        baseline="Shifted A",
        out=folder / "site/report.html",
    )
    return folder


@pytest.fixture(scope="module", params=["file", "http"])
def home(request, folder):
    if request.param == "file":
        yield (folder / "site").as_uri()
        return
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/site"  # under a path, as on GitHub Pages
        server.shutdown()


@pytest.fixture
def page(browser, home):
    page, problems, requests = browser.new_page(), [], []
    for event in ("console", "pageerror", "requestfailed"):
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"{home}/index.html")
    yield page
    page.close()
    assert problems == []
    assert all(url.startswith(home) for url in requests)


def shown(page, selector="a"):
    return page.locator(f"tr.standing:visible {selector}").all_inner_texts()


def show_details(page):
    page.get_by_label("Details", exact=True).check()


def compared(page):
    page.evaluate("document.querySelector('.compare details').open = true")
    return page.locator(".compare tbody tr:visible").all_inner_texts()


def reported(folder, name, *flags):
    return next(body for body in report_json(folder / "results", *flags) if body["name"] == name)


def gain_texts(gain):
    return [f"{gain['value']:+z.2f}", f"[{gain['low']:+z.2f}, {gain['high']:+z.2f}]"]


def test_the_front_page_explains_itself_ranks_and_shows_doubts(page):
    text = page.inner_text("main")
    for words in (
        "Our <board>",
        "Kept by our lab.",
        "A human parser labels every pixel",
        "Higher is better",
        "pull request to https://example.org/results",
        "lab@example.org",
        "@misc{ours}",
        "The test settings differ",
        "Copied: Some conditions",
    ):
        assert words in text
    assert (shown(page), shown(page, ".rank")) == (EVERYONE, ["1", "2", "3", "1", "–", "–"])
    assert sorted(page.locator(".point text").all_text_contents()) == sorted([*RANKED, "Apart"])
    assert "echo 'benchmarks" not in text and "echo 'benchmarks" in page.text_content("main")


def test_leads_and_comparisons_are_the_reports_paired_gains(page, folder):
    ahead = reported(folder, "Shifted D", "--baseline", "Shifted A")["baseline"]["gains"]
    show_details(page)
    assert shown(page, "td:nth-child(4)")[0].split("\n") == [
        *gain_texts(ahead["corrupted"]),
        "over Shifted A",
    ]
    for first, second in (("Shifted D", ODD_NAMES[0]), ("Shifted A", "Shifted D")):
        page.get_by_label("Model A").select_option(label=first)
        page.get_by_label("Model B").select_option(label=second)
        page.reload()
        gains = reported(folder, first, "--baseline", second)["baseline"]["gains"]
        keys = ["corrupted", "clean", "retention", "blur", "noise", "digital", "weather"]
        rows = [row.split("\t")[3:] for row in compared(page)]
        assert rows == [gain_texts(gains[key]) for key in keys]
    assert "Shifted D is ahead" in page.inner_text(".verdict")
    assert "test settings differ" in page.inner_text(".verdict")


def test_a_partial_result_is_compared_with_a_full_one_on_the_conditions_that_they_share(
    page, folder
):
    page.get_by_label("Model A").select_option(label="Part")
    page.get_by_label("Model B").select_option(label="Shifted D")
    gains = reported(folder, "Part", "--baseline", "Shifted D")["baseline"]["gains"]
    keys = ["subset_mean", "clean", "subset_retention", "subset_blur"]
    assert [row.split("\t")[3:] for row in compared(page)] == [gain_texts(gains[k]) for k in keys]
    assert "Shifted D is ahead" in page.inner_text(".verdict")
    assert "defocus_blur at severity 1. It is not mIoU_c" in page.inner_text(".verdict")


@pytest.mark.parametrize(
    "choice", [{"corruptions": "fog,snow,shot_noise"}, {"severities": 3}, {"limit": 20}]
)
def test_a_site_of_partial_results_has_no_empty_cell_or_panel(browser, crowd, tmp_path, choice):
    for name, model in {"red": models.by_redness, "blank": lambda x: x[..., 0] * 0}.items():
        evaluator.run(crowd, model, name=name, out=tmp_path / f"results/{name}.h5", **choice)
    invoke(main, "leaderboard", tmp_path / "results", "--out", tmp_path / "site")
    corruptions = 3 if "corruptions" in choice else 16
    page = browser.new_page()
    page.goto((tmp_path / "site/index.html").as_uri())
    show_details(page)
    assert "–" not in shown(page, "td:not(.rank)")[: len(shown(page, "td:not(.rank)")) // 2]
    assert "–" not in "".join(compared(page))
    assert page.locator(".scatter .point").count() == 2
    assert page.locator(".differences .row").count() == corruptions
    page.get_by_label("By corruption", exact=True).check()
    assert len(shown(page, ".heat")) == 2 * corruptions
    page.goto((tmp_path / "site/models/lip-c-red/index.html").as_uri())
    assert "–" not in "".join(page.locator("td, .tiles dd").all_inner_texts())
    page.close()


def test_each_corruption_and_the_worst_are_shown(page, folder):
    scores = {
        name: found["miou"] for name, found in reported(folder, "Shifted D")["corruptions"].items()
    }
    show_details(page)
    assert shown(page, "td:nth-child(7)")[0].startswith(f"{min(scores.values()):.2f}\n")
    page.get_by_label("By corruption", exact=True).check()
    page.reload()
    assert shown(page, ".heat")[:16] == [f"{score:.2f}" for score in scores.values()]


def test_the_filter_is_a_phrase_hides_empty_tables_and_survives_back_and_a_link(page):
    page.fill("#filter", "shifted  D")
    assert (shown(page), page.locator(".standings:visible").count()) == (["Shifted D"], 1)
    assert page.locator(".warning:visible").count() == 0
    address = page.url
    page.get_by_role("link", name="Shifted D", exact=True).first.click()
    page.wait_for_url("**/lip-c-shifted-d/index.html", wait_until="networkidle")
    page.go_back()
    assert (page.input_value("#filter"), shown(page)) == ("shifted  D", ["Shifted D"])
    page.fill("#filter", "not declared")
    assert shown(page) == [ODD_NAMES[0], "Apart", "Copied", "Part"]
    page.fill("#filter", "nobody")
    assert (page.is_visible("#no-match"), page.is_visible(".board")) == (True, False)
    page.goto(address)
    assert shown(page) == ["Shifted D"]


def test_it_sorts_by_keyboard_and_the_order_has_an_address(page):
    page.focus("#filter")
    for _ in range(
        6
    ):  # the columns' switch, the dataset, the table, the rank, the model, the score
        page.keyboard.press("Tab")
    for expected in (RANKED, RANKED[::-1]):
        page.keyboard.press("Enter")
        assert shown(page)[:3] == expected
    page.reload()
    assert shown(page)[:3] == RANKED[::-1]


def test_a_models_page_has_its_rank_numbers_shared_axis_and_named_downloads(page, folder):
    axes = set()
    for name, rank in (
        ("Shifted A", "Rank 2 of 3"),
        (ODD_NAMES[0], "Rank 3 of 3"),
        ("Part", "unranked"),
    ):
        page.get_by_role("link", name=name, exact=True).first.click()
        page.wait_for_load_state()
        assert (page.inner_text("h1"), rank in page.inner_text("#rank")) == (name, True)
        axes.add(
            tuple(
                page.locator(".curves svg")
                .first.locator("text[text-anchor=end]")
                .all_text_contents()
            )
        )
        for link in page.evaluate("[...document.links].map(a => a.href.split(/[?#]/)[0])"):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(link).close()
        if name == "Shifted A":
            body = reported(folder, name)
            cells = [
                f"{cell['miou']:.2f}" for row in body["cells"].values() for cell in row.values()
            ]
            assert page.locator("#severities .heat").all_inner_texts() == cells
            assert f"{body['groups']['noise']['miou']:.2f}" in page.inner_text(".tiles")
            assert page.locator("a[download]").all_inner_texts() == [
                f"lip-c-shifted-a.{s}" for s in ("h5", "json", "csv")
            ]
        page.get_by_role("link", name="Compare with").click()
        assert page.get_by_label("Model A").evaluate("s => s.selectedOptions[0].text") == name
    assert len(axes) == 1


@pytest.mark.parametrize(
    "name", ["index.html?view=corruptions", "models/lip-c-shifted-a/index.html", "report.html"]
)
def test_wide_tables_keep_their_names_on_a_phone_and_are_whole_on_a_desktop_and_in_print(
    page, home, name
):
    cut = """[...document.querySelectorAll('.scroll')]
        .map(s => [s.ariaLabel, s.firstElementChild.offsetWidth - s.clientWidth])
        .filter(([, excess]) => excess > 1)"""
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"{home}/{name}")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.evaluate("document.querySelectorAll('.scroll').forEach(s => s.scrollLeft = 999)")
    assert page.locator("tbody th:visible").first.bounding_box()["x"] >= 0
    page.set_viewport_size({"width": 1920, "height": 900})
    assert page.evaluate(cut) == []
    page.set_viewport_size({"width": 960, "height": 700})  # a landscape page within its margins
    page.emulate_media(media="print")
    assert page.evaluate(cut) == []


def test_compare_marks_an_oracle_and_gives_each_corruptions_difference(page, folder):
    page.get_by_label("Model A").select_option(label="Apart (trained on test corruptions)")
    page.get_by_label("Model B").select_option(label="Shifted D")
    assert "Apart trained on the test corruptions" in page.inner_text(".verdict")
    first, second = (reported(folder, name)["corruptions"] for name in ("Apart", "Shifted D"))
    differences = {name: first[name]["miou"] - second[name]["miou"] for name in first}
    rows = [
        text.lower().split("\n") for text in page.locator(".differences .row").all_inner_texts()
    ]
    assert {name.replace(" ", "_"): gain for name, gain in rows} == {
        name: f"{gain:+.2f}" for name, gain in differences.items()
    }
    widths = page.locator(".span").evaluate_all("all => all.map(bar => bar.offsetWidth)")
    assert widths == sorted(widths, reverse=True) and widths[0] > widths[-1] > 0


def test_back_restores_the_order_of_its_address(page):
    page.get_by_role("link", name="Cite").click()
    page.get_by_role("button", name="Model").first.click()
    assert shown(page)[:3] == sorted(RANKED)
    page.go_back()
    assert ("sort" in page.url, shown(page)[:3]) == (False, RANKED)
    assert page.locator("[aria-sort]").count() == 0


def test_a_models_page_defines_its_columns(page, home):
    page.goto(f"{home}/models/lip-c-shifted-a/index.html")
    assert {"Retention", "Weakest", "IoU by class"} <= {
        *page.locator("#reading dt").all_inner_texts()
    }


def test_a_report_gives_a_shared_note_once_and_its_doubts_apart(page, home):
    page.goto(f"{home}/report.html")
    tables = page.locator("section.numbers:has(table)")
    assert page.inner_text("main").count("custom split, 22 images") == 1
    assert tables.filter(has=page.locator("a[href='#note-1']")).count() == tables.count() > 2
    assert page.locator(".warning", has_text="are the clean masks").count() == 1
    assert tables.filter(has=page.locator("th", has_text="Copied†")).count() > 1
    assert page.locator(".note, li").filter(has_text="are the clean masks").count() == 0


def test_compare_names_the_leader_from_either_side_and_never_a_barred_model(page):
    def verdict(first, second):
        page.get_by_label("Model A").select_option(label=first)
        page.get_by_label("Model B").select_option(label=second)
        return page.inner_text(".verdict")

    assert verdict("Shifted D", ODD_NAMES[0]).startswith("Shifted D is ahead")
    assert verdict(ODD_NAMES[0], "Shifted D").startswith("Shifted D is ahead")
    assert verdict("Copied", "Shifted D").startswith("Copied is not ranked, so neither is ahead.")
