"""The static site, in a real browser, and the submitter's stand-alone script."""

import ast
import shutil
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from playwright.sync_api import sync_playwright

import evaluator
from evaluator.cli import main
from tests.evaluator.conftest import ODD_NAMES
from tests.support import ROOT, invoke, python

CHROMIUM = shutil.which("chromium")
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SCRIPT = ROOT / "examples" / "predict_benchmark.py"


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
def test_the_site_ranks_sorts_filters_and_links_with_no_network(variant, tmp_path):
    variant(ODD_NAMES[0], "poor", flip=True, paper="javascript:alert(1)")
    variant("Zeta", flip=False)
    variant("Apart", trained_on_test_corruptions=True)
    variant("Part", conditions=["clean", "fog_1"])
    invoke(main, "leaderboard", tmp_path / "results", "--out", tmp_path / "site")

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page()
        faults, requests = [], []
        for event in ("console", "pageerror", "requestfailed"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "site" / "index.html").as_uri())

        def shown(selector):
            return page.locator(f"tr.standing:visible {selector}").all_inner_texts()

        assert shown("a") == ["Zeta", ODD_NAMES[0], "Apart", "Part"]
        assert shown("td:first-child") == ["1", "2", "1", "–"]
        assert "mixes test settings" in page.inner_text("main")
        for first in ("Zeta", ODD_NAMES[0]):
            page.get_by_role("button", name="Clean").first.click()
            assert shown("a")[0] == first
        page.fill("#filter", "NO flip")
        assert shown("a") == ["Zeta"]
        page.fill("#filter", "")

        page.set_viewport_size({"width": 375, "height": 700})
        for name in (ODD_NAMES[0], "Part"):
            page.get_by_role("link", name=name, exact=True).click()
            page.wait_for_load_state()
            assert page.inner_text("h1") == name
            assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 2
            assert page.evaluate("document.documentElement.scrollWidth") <= 375
            links = page.evaluate("[...document.links].map(a => a.href)")
            assert all(Path(url2pathname(urlparse(link).path)).is_file() for link in links)
            page.locator("a").first.click()
        assert faults == []
        assert all(url.startswith("file:") for url in requests)


def test_a_withdrawn_result_leaves_the_site_and_another_site_is_not_replaced(variant, tmp_path):
    site, withdrawn = tmp_path / "site", variant("old", conditions=["clean"])
    invoke(main, "leaderboard", withdrawn.parent, "--out", site)
    variant("new", conditions=["clean"]).replace(withdrawn)
    invoke(main, "leaderboard", withdrawn.parent, "--out", site)
    assert [path.name for path in (site / "models").iterdir()] == ["lip-c-new"]
    (site / "index.html").write_text("mine")
    assert invoke(main, "leaderboard", withdrawn.parent, "--out", site).exit_code == 1
    assert (site / "index.html").read_text() == "mine"


@pytest.mark.filterwarnings("ignore::manifests.InputWarning")
def test_the_stand_alone_script_resumes_and_writes_a_stamped_submission(bench, tmp_path):
    ast.parse(SCRIPT.read_text(), feature_version=(3, 6))
    (tmp_path / "mine.py").write_text("def predict(image):\n    return image[..., 0] // 13\n")
    out = tmp_path / "out"
    command = [SCRIPT, bench.path, f"{tmp_path}/mine.py:predict", out, "--name"]
    python(*command, "Mine")
    (out / "fog_2" / "a.png").unlink()
    written = (out / "clean" / "a.png").stat().st_mtime_ns
    python(*command, "Mine")
    assert (out / "clean" / "a.png").stat().st_mtime_ns == written
    result = evaluator.score(bench, out)
    assert (result.name, result.provenance.verified) == ("Mine", True)
    assert result.miou_c == evaluator.run(bench, lambda image: image[..., 0] // 13).miou_c
    assert "Choose a new folder" in python(*command, "Another", check=False).stderr
    (tmp_path / "mine.py").write_text("def predict(image):\n    return image[..., 1] // 13\n")
    assert "The parser has changed" in python(*command, "Mine", check=False).stderr
    assert "Keeping the masks" in python(*command, "Mine", "--resume").stderr
