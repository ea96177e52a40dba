"""The study's page gives the figures of its stored results."""

from tests.support import ROOT, report_json


def test_each_stored_results_scores_are_on_the_page():
    page = " ".join((ROOT / "docs/study.md").read_text("utf-8").split())
    for body in report_json(ROOT / "study"):
        assert body["reference"] == "the reference benchmark"
        for estimate in (body["estimates"]["clean"], body["estimates"]["corrupted"]):
            assert "{value:.2f} [{low:.2f}, {high:.2f}]".format(**estimate) in page
