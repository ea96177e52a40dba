"""Validation and checkpoints, between the steps."""

import pytest

import evaluator
from manifests import InputWarning
from tests.heteraug.tiny import (
    OWN,
    PLAIN,
    log_of,
    same_weights,
    stopping_at,
)
from tests.support import write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


@pytest.mark.slow
def test_validation_is_the_evaluators_score_changes_nothing_and_an_unfinished_run_loads(
    train, bench, tmp_path, monkeypatch
):
    settings = {"steps": 4, "evaluation.flip": False, "evaluation.geometry": "exact"}
    with stopping_at(3, monkeypatch):
        train(PLAIN, **settings)
    with pytest.warns(InputWarning, match="has not ended"):
        early = evaluator.run(bench, tmp_path / "run", corruptions=[])
    write_split(tmp_path / "training", bench.ids)
    watched = train(PLAIN, "watched", **settings, **{"validation.every": 1})
    last = evaluator.run(bench, watched, corruptions=[])
    expected = [result.metrics()["miou"].item() for result in (early, last)]
    assert [line["validation_miou"] for line in log_of(watched)] == pytest.approx(
        expected, abs=0.02
    )
    assert same_weights(train(PLAIN, **settings), watched)


def test_checkpoints_follow_the_clock_after_the_first_epoch(train, monkeypatch):
    saved = []
    monkeypatch.setattr(
        "heteraug.training.run_folder.RunFolder.save",
        lambda _, state: saved.append(state["learner"]["steps_done"]),
    )
    train(PLAIN, **OWN, steps=10)
    assert saved == [2, 10]
