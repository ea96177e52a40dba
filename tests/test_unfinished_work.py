"""A run or a training that an earlier release began is continued, and not begun again."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from tests import unfinished
from tests.support import same_counts

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


@pytest.fixture
def begun(tmp_path):
    (tmp_path / "afresh").mkdir()
    return shutil.copytree(unfinished.SECOND / "unfinished", tmp_path / "begun")


def test_a_run_of_0_2_0_resumes_with_its_attack_and_its_masks(begun, tmp_path, capsys):
    resumed = unfinished.run(begun)
    assert "Continuing: 3 of 6 predictions are done" in capsys.readouterr().err
    afresh = unfinished.run(tmp_path / "afresh")
    assert same_counts(resumed, afresh)
    assert resumed.digests == afresh.digests
    (ours,), (theirs,) = resumed.attacks.values(), afresh.attacks.values()
    assert (ours.confusion == theirs.confusion).all()
    assert sorted(path.name for path in (begun / "run").iterdir()) == ["masks", "result.h5"]


def test_a_training_of_0_2_0_resumes_to_the_weights_of_an_unbroken_one(begun, tmp_path, capsys):
    unfinished.move_paths(begun / "training", unfinished.PLACE, unfinished.SECOND)
    resumed = load_file(unfinished.train(begun))
    assert "Continuing after step 4 of 8" in capsys.readouterr().err
    afresh = load_file(unfinished.train(tmp_path / "afresh"))
    torch.testing.assert_close(resumed, afresh, atol=1e-4, rtol=1e-3)  # another processor began it
