import numpy as np
import pytest
import torch

from heteraug.recipes import load_recipe
from heteraug.training.geometry import training_pair
from human_parsers.transforms.warping import warped
from manifests.sources.datasets import load_dataset
from tests.support import patches, photo

STILL = {"geometry.scale_range": [1, 1], "geometry.rotation": 0, "geometry.flip_probability": 0}


def pair(recipe, changes, image, label, seed=0):
    plan = load_recipe(recipe, changes)
    mirrored = load_dataset(plan.dataset).mirrored_classes
    return training_pair(image, label, plan, mirrored, np.random.default_rng(seed))


@pytest.mark.parametrize("recipe", ["schp-lip-baseline", "pgecnet-lip-baseline"])
def test_without_augmentation_training_sees_what_testing_sees(recipe):
    changes, image = STILL | {"preprocessing.size": 97}, photo(60, 41)
    trained, label = pair(recipe, changes, image, patches(60, 41))
    settings = load_recipe(recipe, changes).preprocessing
    tested = warped(torch.from_numpy(image)[None], settings, settings.input_size(*image.shape[:2]))[
        0
    ].permute(1, 2, 0)
    inside = np.roll(label, 2, 1) + np.roll(label, -2, 1).astype(int) < 255
    assert np.abs(trained - tested.numpy())[inside].max() <= 1.01


@pytest.mark.parametrize(
    "recipe", ["schp-lip-baseline", "pgecnet-lip-baseline", "pspnet-voc-baseline"]
)
def test_image_and_label_stay_aligned(recipe):
    label = patches(240, 180, classes=9)
    image = np.dstack([20 * label + 10] * 3)
    for seed in range(6):
        moved, target = pair(recipe, {"geometry.photometric": False}, image, label, seed)
        kept = target != 255
        assert (np.abs(moved[..., 0] / 20 - 0.5 - target)[kept] < 0.5).mean() > 0.94


@pytest.mark.parametrize(
    ("recipe", "left", "right"),
    [("schp-lip-baseline", 14, 15), ("schp-atr-baseline", 9, 10), ("schp-pascal-baseline", 5, 5)],
)
def test_a_flip_swaps_the_data_sets_own_pairs_and_padding_is_ignored(recipe, left, right):
    label = np.zeros((40, 20), np.uint8)
    label[:, :10] = left
    image, target = pair(recipe, STILL | {"geometry.flip_probability": 1}, photo(40, 20), label)
    middle = target[200]
    assert [middle[0], middle[180], middle[300], middle[-1]] == [255, 0, right, 255]
    assert not image[:, 0].any()
