"""Any plan, cut in any way, gives the counts of its pairs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import confusion_matrix

from evaluator.accumulator import Accumulator
from evaluator.measures.measure import Pair, count_pair
from evaluator.plan import Plan

CONDITIONS = ["clean", "fog_1", "snow_2"]
ROWS = np.array([0, 1, 4, 5, 9])
CLASSES = 3
plans = arrays(bool, (len(CONDITIONS), len(ROWS))).map(lambda pairs: Plan(CONDITIONS, ROWS, pairs))


def pair_of(row, condition):
    label = np.random.RandomState(row).randint(CLASSES, size=(4, 5))
    mask = np.random.RandomState([row, CONDITIONS.index(condition)]).randint(CLASSES, size=(4, 5))
    return Pair(label.astype(np.uint8), mask.astype(np.uint8), CLASSES, "a mask")


def pairs_of(plan):
    return [(row, name) for row, names in plan.by_image() for name in names]


def counted(plan):
    total = Accumulator(plan)
    for row, name in pairs_of(plan):
        counts = count_pair(total.measures, pair_of(row, name))
        total.add_counts(Plan.whole([name], [row]), [[found] for found in counts])
    return total


@given(plans, st.integers(1, 3), st.integers(1, 3))
def test_the_blocks_of_all_shares_hold_each_pair_once(plan, shares, size):
    blocks = [b for share in range(shares) for b in plan.share(share, shares, size).blocks(size)]
    assert sorted(pair for block in blocks for pair in pairs_of(block)) == pairs_of(plan)


@given(plans.filter(len), st.integers(1, 3), st.randoms())
def test_blocks_merged_in_any_order_give_scikit_learns_counts(plan, size, random):
    blocks = list(plan.blocks(size))
    random.shuffle(blocks)
    total = Accumulator(plan)
    for block in blocks:
        total.merge(counted(block))
    assert (len(total.done), len(total.left)) == (len(plan), 0)
    for name, chosen in zip(CONDITIONS, plan.pairs, strict=True):
        expected = np.zeros((len(ROWS), CLASSES, CLASSES), int)
        for place in np.flatnonzero(chosen):
            label, mask, *_ = pair_of(ROWS[place], name)
            expected[place] = confusion_matrix(label.flat, mask.flat, labels=range(CLASSES))
        found = total.of(name)
        expected = expected[chosen]
        assert (found["confusion"] == expected.sum(0)).all()
        assert (found["predicted"] == expected.sum(1)).all()
        assert (found["true"] == expected.sum(2)).all()


def test_a_pair_cannot_be_counted_twice():
    total = counted(Plan.whole(CONDITIONS, ROWS))
    with pytest.raises(ValueError, match="twice"):
        total.merge(counted(Plan.whole(["fog_1"], [4])))


@pytest.mark.parametrize(("condition", "row"), [("snow_2", 4), ("fog_1", 3), ("fog_1", 10)])
def test_a_pair_outside_the_plan_is_not_counted_in_anothers_place(condition, row):
    total = Accumulator(Plan.whole(CONDITIONS[:2], ROWS))
    with pytest.raises(ValueError, match="outside the plan"):
        total.merge(counted(Plan.whole([condition], [row])))
