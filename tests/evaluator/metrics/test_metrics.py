"""Counts and metrics, against outside values."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

import benchmark_builder
from evaluator.accumulator import Accumulator
from evaluator.cli import main
from evaluator.measures.measure import Pair, count_pair
from evaluator.metrics.counts import Counts
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import Metric, left_right_confusion
from evaluator.plan import Plan
from manifests import CONDITIONS
from tests.support import DATA, SHARED, invoke, needs_shared, report_json


def counts_of(pairs, classes):
    plan = Plan.whole(["clean"], range(len(pairs)))
    total = Accumulator(plan)
    counts = [
        count_pair(total.measures, Pair(label, mask, classes, "mask")) for label, mask in pairs
    ]
    total.add_counts(plan, zip(*counts, strict=True))
    return Counts.among(total.of("clean"))


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 2**31), st.integers(2, 25), st.integers(1, 30))
def test_counts_and_metrics_agree_with_scikit_learn(seed, classes, run):
    random, pairs = np.random.RandomState(seed), []
    for _ in range(3):
        shape = random.randint(1, 30, 2)
        label, mask = (
            np.resize(random.choice(values, 40).repeat(run), shape).astype(np.uint8)
            for values in ([*range(classes), 255], range(classes))
        )
        label[0, 0] = 1
        pairs.append((label, mask))
    truth, guess = (np.concatenate([a.ravel() for a in part]) for part in zip(*pairs, strict=True))
    truth, guess, every = truth[truth != 255], guess[truth != 255], range(classes)

    counts = counts_of(pairs, classes)
    assert (counts.confusion == sklearn.confusion_matrix(truth, guess, labels=every)).all()
    macro = {"y_true": truth, "y_pred": guess, "average": "macro"}
    expected = {
        ("miou", "zero"): sklearn.jaccard_score(**macro, labels=every, zero_division=0),
        ("miou", "skip"): sklearn.jaccard_score(**macro),
        ("f1", "zero"): sklearn.f1_score(**macro),
        ("precision", "zero"): sklearn.precision_score(**macro, zero_division=np.nan),
        ("recall", "zero"): sklearn.recall_score(**macro, zero_division=np.nan),
        ("mean_accuracy", "zero"): sklearn.recall_score(**macro, labels=every, zero_division=0),
        ("pixel_accuracy", "zero"): sklearn.accuracy_score(truth, guess),
        ("foreground_accuracy", "zero"): sklearn.accuracy_score(truth[truth > 0], guess[truth > 0]),
    }
    for (metric, rule), value in expected.items():
        assert Metric(metric, rule)(*counts.totals) == pytest.approx(100 * value), metric


def test_the_last_class_and_a_count_past_float32_are_exact():
    label = np.full((1, 2**24 + 1), 19, np.uint8)
    counts = counts_of([(label, label)], 20)
    assert counts.confusion[19, 19] == counts.confusion.sum() == counts.correct[0, 19] == 2**24 + 1


def test_iou_pools_the_pixels_of_all_images():
    one, many = np.ones((1, 1), np.uint8), np.ones((1, 99), np.uint8)
    counts = counts_of([(one, 0 * one), (many, many)], 2)
    assert Metric()(*(part[1:] for part in counts.totals)) == pytest.approx(99)


def test_a_class_that_is_never_predicted_counts_zero():
    label, mask = np.array([[0, 1, 2, 2]], np.uint8), np.array([[0, 1, 0, 0]], np.uint8)
    totals = counts_of([(label, mask)], 3).totals
    assert Metric("miou", "skip")(*totals) == pytest.approx(100 * (1 / 3 + 1 + 0) / 3)
    assert Metric("f1")(*totals) == pytest.approx(100 * (1 / 2 + 1 + 0) / 3)


def scores_of(values):
    return Scores(dict(zip(map(str, CONDITIONS), values, strict=True)))


def test_the_protocols_worked_example():
    model, baseline = (scores_of(np.array([62.55, *[score] * 80])) for score in (42.70, 55.87))
    assert model.mce(baseline) == pytest.approx(129.84, abs=0.005)
    assert model.retention == pytest.approx(68.27, abs=0.005)
    assert model.relative_mce(baseline) == pytest.approx(100 * 19.85 / 6.68)


def test_mce_averages_the_corruptions_ratios_and_voc_drops_the_strong_noise():
    model, baseline = np.full(81, 50.0), np.full(81, 50.0)
    baseline[1:6] = 75
    assert scores_of(model).mce(scores_of(baseline)) == pytest.approx((200 + 15 * 100) / 16)
    model[1:].reshape(16, 5)[:, 3:] = 0
    assert scores_of(model).corrupted == 30
    assert scores_of(model).corrupted_noise3 == (4 * 50 + 12 * 30) / 16


def test_left_right_confusion_counts_only_the_right_kind_of_part():
    assert left_right_confusion(np.array([[9, 9, 9], [9, 5, 1], [9, 2, 2]]), [(1, 2)]) == 30


def test_relative_mce_is_left_out_against_a_baseline_that_loses_almost_nothing():
    model, baseline = (scores_of(np.array([60, *[score] * 80])) for score in (50, 59.5))
    assert np.isnan(model.relative_mce(baseline))
    assert baseline.relative_mce(model) == pytest.approx(5)


@needs_shared
def test_real_atr_predictions_give_the_papers_scorers_values(tmp_path):
    bench = benchmark_builder.build(
        "atr", source=DATA / "atr", out=tmp_path / "b", labels_only=True
    )
    out = tmp_path / "r.h5"
    invoke(main, "score", bench.path, DATA / "atr-predictions", "--partial", "--out", out)
    (result,) = report_json(out)
    for key, value in json.loads((SHARED / "reference" / "atr-scores.json").read_text()).items():
        assert result["clean"][key] == pytest.approx(value, abs=1e-6)
    assert (result["complete"], result["miou_c"], result["verified"]) == (False, None, False)
