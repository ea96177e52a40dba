"""The site names none of a user's own images, unless it is asked to."""

import pytest

import benchmark_builder
import evaluator
from evaluator.cli import main
from tests import models
from tests.support import invoke, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


@pytest.mark.parametrize("dataset", ["photos", "own.toml"])
def test_only_results_on_built_in_datasets_are_offered_by_default(
    dataset, bench, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_split(tmp_path / "own", ["private-1", "private-2"], images="img")
    (tmp_path / "own.toml").write_text('extends = "lip"\n[benchmark]\nimages = "img"\n')
    own = benchmark_builder.build(dataset, source="own", out="b", corruptions="fog", severities=1)
    for name, on in {"public": bench, "own": own}.items():
        evaluator.run(on, models.by_redness, corruptions="fog", name=name, out="results/")

    def published(*flags):
        assert invoke(main, "leaderboard", "results", "--out", "site", *flags).exit_code == 0
        return [path for path in (tmp_path / "site").rglob("*") if path.is_file()]

    assert sum(path.suffix == ".h5" for path in published("--publish-file-names")) == 2
    files = published()  # which also takes back what was offered
    assert [path.name for path in files if path.suffix == ".h5"] == ["lip-c-public.h5"]
    assert not [path for path in files if b"private-1" in path.read_bytes()]
