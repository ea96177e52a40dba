"""The submitter's stand-alone script."""

import ast

import pytest

import evaluator
from tests.support import ROOT, python

SCRIPT = ROOT / "examples" / "predict_benchmark.py"


@pytest.mark.slow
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
