"""The learning rate over a training."""

import pytest

from heteraug.recipes import load_recipe
from heteraug.training.schedule import LRSchedule

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def test_warmup_and_cosine_follow_their_formulas():
    for kind, middle in (("poly", 0.5**0.9), ("cosine", 0.5)):
        recipe = load_recipe(
            "small-baseline", {"schedule": {"kind": kind, "warmup": 2}, "epochs": 6}
        )
        rates = [LRSchedule(recipe, 5).learning_rate(step) / 1e-3 for step in (0, 4, 9, 10, 20)]
        assert rates == pytest.approx([0.1, 0.5, 1, 1, middle])


def test_schps_schedule_shrinks_in_proportion():
    short = LRSchedule(
        load_recipe("schp-lip-baseline", {"epochs": 15, "schedule.shrink_from": 150}), 20
    )
    whole = LRSchedule(load_recipe("schp-lip-baseline"), 2)
    assert [short.learning_rate(s) for s in range(300)] == [
        whole.learning_rate(s) for s in range(300)
    ]
    assert [done for done in range(1, 301) if short.ends_cycle(done)] == [*range(200, 301, 20)]
