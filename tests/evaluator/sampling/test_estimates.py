"""The estimator and the jackknife, on made-up counts whose truth is known."""

import numpy as np
import pytest
from scipy import stats

import evaluator
from evaluator.metrics.counts import Counts
from evaluator.metrics.estimation import Sampled, estimated_totals
from evaluator.metrics.jackknife import MOST_REPLICATES, Estimate, jackknife, margin
from evaluator.metrics.segmentation import Metric
from evaluator.sampling import SamplingSchedule
from manifests.conditions import CORRUPTED
from speed.sampling import RESULTS

MIOU = Metric()


def made_up(random, images, presence=(1, 0.9, 0.7, 0.5)):
    """By condition, (true, predicted, correct). Each severity costs more, and some images most."""
    shape = images, len(presence)
    true = random.lognormal(7, 0.6, shape) * (random.random(shape) < presence)
    skill = random.beta(5, 2, (images, 1)) * random.uniform(0.8, 1, shape)
    false = random.lognormal(5, 0.8, shape)
    counts = {"clean": (true, true * skill + false, true * skill)}
    for condition in CORRUPTED:
        correct = true * skill * random.beta(8, condition.severity, (images, 1))
        wrong = false * random.lognormal(0.1 * condition.severity, 0.3, shape)
        counts[condition.name] = true, correct + wrong, correct
    return {name: np.array(parts).astype(np.int64) for name, parts in counts.items()}


def split(counts, sample, first_id=0):
    schedule = SamplingSchedule([str(first_id + row) for row in range(counts["clean"].shape[1])])
    rows = {name: schedule.rows(name, sample) for name in counts if name != "clean"}
    sampled = {n: Sampled(own, Counts(None, *counts[n][:, own])) for n, own in rows.items()}
    return Counts(None, *counts["clean"]), sampled


def exact(counts):
    return np.mean([MIOU(*counts[c.name].sum(1)) for c in CORRUPTED])


def estimated(clean, sampled):
    return np.mean([MIOU(*totals) for totals in estimated_totals(clean, sampled).values()])


def test_a_sample_of_80_gives_the_exact_counts():
    counts = made_up(np.random.default_rng(0), 30)
    for name, totals in estimated_totals(*split(counts, 80)).items():
        assert totals.tolist() == counts[name].sum(1).tolist()


def test_a_parser_that_nothing_harms_is_estimated_exactly():
    counts = made_up(np.random.default_rng(0), 100)
    unharmed = dict.fromkeys(counts, counts["clean"])
    assert estimated(*split(unharmed, 1)) == pytest.approx(MIOU(*counts["clean"].sum(1)))


@pytest.mark.parametrize("clean", ["perfect", "blind to a class"])
def test_what_only_corruption_brings_about_is_estimated_too(clean):
    counts = made_up(np.random.default_rng(0), 400)
    if clean == "perfect":
        counts["clean"][1:] = counts["clean"][0]
    else:
        counts["clean"][1:, :, 2] = 0
    assert estimated(*split(counts, 4)) == pytest.approx(exact(counts), abs=0.5)


def test_rare_classes_leave_the_estimate_unbiased_and_its_counts_possible():
    counts = made_up(np.random.default_rng(0), 800, presence=(1, 0.7, 0.05, 0.02, 0))
    errors = []
    for draw in range(30):
        clean, sampled = split(counts, 1, 1000 * draw)
        errors.append(estimated(clean, sampled) - exact(counts))
        for true, predicted, correct in estimated_totals(clean, sampled).values():
            assert (correct >= 0).all() and (correct <= np.minimum(true, predicted)).all()
    assert abs(np.mean(errors)) < 0.2


def test_a_class_that_no_sampled_image_has_loses_what_the_others_lose():
    true = np.array([[100, 0], [100, 0], [100, 50]])
    half = Counts(None, true[:1], true[:1] // 2, true[:1] // 2)
    totals = estimated_totals(
        Counts(None, true, true, true), {"fog_1": Sampled(np.array([0]), half)}
    )
    assert totals["fog_1"][2].tolist() == [150, 25]


def test_one_conditions_stray_class_is_not_spread_to_the_others():
    counts = made_up(np.random.default_rng(0), 80)
    for parts in counts.values():
        parts[..., 3] = 0
    counts["snow_5"][1, :, 3] = 3
    totals = estimated_totals(*split(counts, 4))
    assert [name for name, found in totals.items() if found[1, 3]] == ["snow_5"]


def test_an_extra_corruption_does_not_move_the_80():
    counts = made_up(np.random.default_rng(0), 80)
    alone = estimated_totals(*split(counts, 1))
    beside = estimated_totals(*split(counts | {"pixelate_1": counts["fog_5"]}, 1))
    assert all(np.array_equal(alone[name], beside[name]) for name in alone)


def interval_of(parts):
    rows = np.arange(parts.shape[1])
    replicates = jackknife({"clean": Counts(None, *parts)}, {}, MIOU, rows).clean
    return Estimate(float(MIOU(*parts.sum(1)))).with_interval(replicates)


def test_the_interval_of_a_mean_is_students():
    correct = np.random.default_rng(0).integers(1000, size=(12, 1))
    true = np.full_like(correct, 1000)
    expected = stats.ttest_1samp(correct[:, 0] / 10, 0).confidence_interval()
    _, *ends = interval_of(np.array([true, correct, correct]))
    assert ends == pytest.approx(expected)


def test_many_images_are_left_out_in_groups_to_the_same_effect():
    correct = np.random.default_rng(0).integers(1000, size=(3 * MOST_REPLICATES + 500, 1))
    value, _, high = interval_of(np.array([np.full_like(correct, 1000), correct, correct]))
    assert high - value == pytest.approx(1.96 * stats.sem(correct[:, 0] / 10), rel=0.06)


def test_an_interval_never_drops_a_class_that_one_image_has():
    true = np.array([[900, 0]] * 23 + [[800, 100]])
    value, low, high = interval_of(np.array([true, true, true * 9 // 10]))
    assert (low, high) == pytest.approx((value, value))


@pytest.mark.slow
@pytest.mark.parametrize("images", [20, 150])
def test_about_95_per_cent_of_intervals_hold_real_parsers_score_and_gain(images):
    random = np.random.default_rng(0)
    results = [evaluator.read_result(path) for path in RESULTS]
    parsers = [np.array(r.counts["snow_3"][1:], np.int64)[:, :800] for r in results]
    first, second = (MIOU(*counts.sum(1)) for counts in parsers)
    held = []
    for _ in range(1000):
        rows = random.integers(800, size=images)
        drawn = {str(n): Counts(None, *parts[:, rows]) for n, parts in enumerate(parsers)}
        replicates = jackknife(drawn, {}, MIOU, np.arange(images))
        a, b = (MIOU(*parts[:, rows].sum(1)) for parts in parsers)
        gain_margin = margin(replicates["0"] - replicates["1"])
        held.append(
            [abs(a - first) <= margin(replicates["0"]), abs(a - b - first + second) <= gain_margin]
        )
    assert np.mean(held, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)


def test_a_paired_interval_holds_a_samples_own_error():
    """Against the same parser's full run, the true gain is 0."""
    counts = made_up(np.random.default_rng(0), 160)
    order = np.arange(160)
    whole = {name: Counts(None, *parts) for name, parts in counts.items()}
    of_full = jackknife(whole, {}, MIOU, order).corrupted
    errors, margins = [], []
    for draw in range(40):
        clean, sampled = split(counts, 4, 1000 * draw)
        errors.append(estimated(clean, sampled) - exact(counts))
        margins.append(
            margin(jackknife({"clean": clean}, sampled, MIOU, order).corrupted - of_full)
        )
    assert np.mean(margins) == pytest.approx(1.96 * np.sqrt(np.square(errors).mean()), rel=0.3)
