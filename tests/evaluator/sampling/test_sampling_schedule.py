"""Which pairs a sample has."""

import runpy

import numpy as np
import pytest

from evaluator.sampling import SamplingSchedule, checked_sample
from manifests import InputError
from manifests.conditions import CORRUPTED, GROUP_OF
from tests.support import ROOT

NAMES = [condition.name for condition in CORRUPTED]
SIZES = [1, 3, 20, 32, 50, 79, 80, 81, 150, 160, 1817]


def ids_of(count):
    return [f"é {number}" for number in range(count)]


def pairs_of(schedule, sample):
    return {(name, row) for name in NAMES for row in schedule.rows(name, sample).tolist()}


@pytest.mark.parametrize("images", SIZES)
def test_each_sample_holds_the_last_and_is_balanced_over_images_and_conditions(images):
    schedule = SamplingSchedule(ids_of(images))
    before = np.zeros((80, images), bool)
    for sample in range(1, 81):
        grid = np.zeros_like(before)
        for place, name in enumerate(NAMES):
            grid[place, schedule.rows(name, sample)] = True
        assert grid[before].all()
        assert (grid.sum(0) == sample).all()
        assert np.ptp(grid.sum(1)) <= 1
        assert grid.any(1).all() == (sample * schedule.images >= 80)
        before = grid


def test_an_images_first_conditions_are_far_apart():
    schedule = SamplingSchedule(ids_of(160))
    for row in range(160):
        own = sorted(CORRUPTED, key=lambda condition: schedule.rounds(condition.name)[row])
        assert len({GROUP_OF[condition.corruption] for condition in own[:4]}) == 4
        assert len({condition.severity for condition in own[:5]}) == 5
        assert len({condition.corruption for condition in own[:16]}) == 16


def test_the_pairs_depend_on_the_ids_and_not_on_their_order():
    ids = ids_of(100)
    turned = {(name, 99 - row) for name, row in pairs_of(SamplingSchedule(ids[::-1]), 3)}
    assert pairs_of(SamplingSchedule(ids), 3) == turned


def test_the_pairs_never_change():
    # By `sha256sum`, the ids' hashes begin 3e (b), 2e (c) and ca (a).
    assert pairs_of(SamplingSchedule("abc"), 2) == {
        ("defocus_blur_1", 2),
        ("gaussian_noise_3", 1),
        ("brightness_5", 0),
        ("fog_2", 2),
        ("gaussian_blur_4", 1),
        ("impulse_noise_1", 0),
    }


def test_clean_images_and_attacks_are_whole_and_an_extra_has_a_conditions_share():
    schedule = SamplingSchedule(ids_of(160))
    assert len(schedule.rows("clean", 1)) == len(schedule.rows("pgd-8-2-5", 1)) == 160
    assert len(schedule.rows("pixelate_3", 2)) == 4


@pytest.mark.parametrize("images", [3, 20, 100, 160])
def test_the_standalone_script_deals_the_same(images):
    sampled_ids = runpy.run_path(ROOT / "examples/predict_benchmark.py")["sampled_ids"]
    ids = ids_of(images)
    for name in ["clean", *NAMES, "zoom_blur_2"]:
        for sample in (1, 7, 80):
            expected = [ids[row] for row in SamplingSchedule(ids).rows(name, sample)]
            assert sorted(sampled_ids(ids, name, sample)) == sorted(expected)


@pytest.mark.parametrize("sample", [0, 81, -1, 1.5, "4", True])
def test_any_other_sample_is_refused(sample):
    with pytest.raises(InputError, match="from 1 to 80"):
        checked_sample(sample)
