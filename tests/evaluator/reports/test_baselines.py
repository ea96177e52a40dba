"""A baseline that is not among the results of a report."""

import pytest

import evaluator
from evaluator import baselines
from manifests import InputError
from tests.support import report_json

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

SHIPPED = baselines.SHIPPED / "resnet18-baseline.h5"
ANOTHER = baselines.SHIPPED / "resnet18-heteraug.h5"


def test_a_shipped_result_by_name_is_as_if_it_were_given():
    by_name = report_json(ANOTHER, "--baseline", "resnet18-baseline")
    assert by_name == report_json(ANOTHER, SHIPPED, "--baseline", "resnet18-baseline")
    assert [body["name"] for body in by_name] == ["resnet18-heteraug", "resnet18-baseline"]


def test_a_file_is_added_once(variant):
    old, new = variant("Old", "poor"), variant("New")
    expected = report_json(new, old, "--baseline", "Old")
    assert report_json(new, "--baseline", old) == expected
    assert report_json(new, old, "--baseline", old) == expected


def test_a_row_of_that_name_wins(variant):
    files = variant("resnet18-baseline", "poor"), variant("New")
    assert len(report_json(*files, "--baseline", "resnet18-baseline")) == 2


def test_one_of_another_benchmark_is_refused(variant, bench):
    with pytest.raises(
        InputError, match=f"on 1,817 images of Pascal.*3 images of LIP-C {bench.id}"
    ):
        evaluator.report(variant("New"), baseline="resnet18-baseline")


def test_a_baselines_missing_file_is_called_missing(variant):
    with pytest.raises(InputError, match=r"The baseline released\.h5 does not exist"):
        evaluator.report(variant("New"), baseline="released.h5")


@pytest.mark.parametrize(
    ("baseline", "is_shown"), [("resnet18-baseline", True), ("resnet18-ccp-prime", False)]
)
def test_relative_mce_is_explained_only_where_it_is_shown(baseline, is_shown):
    text = evaluator.report(baseline, baseline=baseline, table="summary")
    text = " ".join(text.split())
    assert ("Rel. mCE counts" in text, "mCE is left out" in text) == (is_shown, not is_shown)
