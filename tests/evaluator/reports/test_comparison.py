"""Which results share a table, and which are seeds of one method."""

import pytest

import benchmark_builder
import evaluator
from evaluator.cli import main
from manifests import InputWarning
from tests import models
from tests.support import invoke

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def test_two_labs_extras_of_one_name_split_only_the_table_of_extras(source, tmp_path):
    for lab, divisor in {"A": 2, "B": 3}.items():
        file = tmp_path / f"{lab}.py"
        file.write_text(f"def dark(image, severity, random):\n    return image // {divisor}\n")
        options = {"corruptions": "fog", "severities": 1, "extras": f"{file}:dark"}
        built = benchmark_builder.build("lip", source=source, out=tmp_path / lab, **options)
        evaluator.run(built, models.by_redness, name=lab, out=tmp_path / f"results/{lab}.h5")
    summary, extras = (
        evaluator.report(tmp_path / "results", table=table, format="markdown")
        for table in ("summary", "extras")
    )
    assert summary.count(": summary") == 1
    assert extras.count("under extra corruptions") == extras.count("See notes") == 2
    assert extras.count("are shown separately") == 1
    assert "are not those of" not in invoke(main, "check", tmp_path / "results").output


def test_check_says_that_it_has_no_reference_unless_the_site_lists_its_ids(
    bench, results, tmp_path
):
    assert "LIP-C has no reference, so it was not" in invoke(main, "check", results["good"]).stderr
    (tmp_path / "site.toml").write_text(f'benchmarks = ["{bench.id}"]')
    done = invoke(main, "check", results["good"], "--site", tmp_path / "site.toml")
    assert "no reference" not in done.stderr


def test_an_oracle_is_no_seed_of_a_fair_run(variant):
    files = variant("A"), variant("A", "poor", trained_on_test_corruptions=True)
    with pytest.warns(InputWarning, match="differ in more than the seed"):
        assert "2 runs" not in evaluator.report(files, seeds=True)
