"""The manual gives the figures of the stored results."""

import pytest

from tests.support import ROOT, report_json

PAGES = {
    "bodypix-800": "sampling",
    "small-baseline-6000": "study",
    "small-heteraug-6000": "study",
}


@pytest.mark.parametrize("path", sorted((ROOT / "study").glob("*.h5")), ids=lambda path: path.stem)
def test_each_stored_results_scores_are_on_its_page(path):
    page = " ".join((ROOT / f"docs/{PAGES[path.stem]}.md").read_text("utf-8").split())
    (body,) = report_json(path)
    assert body["reference"] == "the reference benchmark"
    for estimate in (body["estimates"]["clean"], body["estimates"]["corrupted"]):
        assert "{value:.2f} [{low:.2f}, {high:.2f}]".format(**estimate) in page
