"""How many workers read a submission."""

import joblib
import pytest

from evaluator.predictions.counting import default_jobs
from evaluator.predictions.storage import Zipped
from evaluator.predictions.submission import Files


@pytest.mark.parametrize(
    ("entry", "images", "jobs"),
    [
        ("a.png", 50, 1),
        ("a.png", 10_000, 64),
        (Zipped("a.png", "a.png"), 1_000, 64),
        (Zipped("a.png", "a.png"), 10_000, 10),
    ],
)
def test_all_cores_are_used_unless_files_are_few_or_a_zip_is_huge(entry, images, jobs, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 64)
    assert default_jobs([Files("masks", [entry] * images)] * 81) == jobs
