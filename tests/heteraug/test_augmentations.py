import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

from heteraug import GridMask, HeterAug, ImageAwareAugment, ModelAwareAugment
from heteraug.augment import operations
from heteraug.augment.image_aware import draw_chain
from heteraug.cli import main
from manifests import InputError
from tests.support import NETWORKS, invoke, needs_shared, photo, save

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
EVERY_KIND = [
    lambda seed: ImageAwareAugment(mean=MEAN, std=STD, seed=seed),
    lambda seed: ModelAwareAugment(share=0.5, seed=seed),
    lambda seed: HeterAug(mean=MEAN, std=STD, seed=seed),
    lambda seed: GridMask(seed=seed),
]


def pixels(count=4, side=24):
    return torch.from_numpy(np.stack([photo(side, side, seed) for seed in range(count)])).permute(
        0, 3, 1, 2
    )


def normalised(count=4, side=24):
    return (pixels(count, side) / 255 - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(
        3, 1, 1
    )


def changed_rows(before, after):
    return (before - after).abs().flatten(1).amax(1) > 1e-3


@pytest.mark.parametrize(
    ("ours", "pillows"),
    [
        (operations.equalize, ImageOps.equalize),
        (operations.invert, ImageOps.invert),
        (lambda x: operations.posterize(x, 5), lambda x: ImageOps.posterize(x, 5)),
        (lambda x: operations.solarize(x, 142.2), lambda x: ImageOps.solarize(x, 142.2)),
        (lambda x: operations.sharpness(x, 0.3), lambda x: ImageEnhance.Sharpness(x).enhance(0.3)),
        (lambda x: operations.sharpness(x, 1.7), lambda x: ImageEnhance.Sharpness(x).enhance(1.7)),
    ],
)
def test_each_operation_gives_pillows_levels(ours, pillows):
    padded = np.pad(photo(40, 20), [(0, 0), (15, 15), (0, 0)])
    for image in (photo(60, 70), photo(9, 9), padded, np.full((30, 30, 3), 77, np.uint8)):
        found = ours(torch.from_numpy(image).permute(2, 0, 1)).permute(1, 2, 0)
        np.testing.assert_array_equal(found.numpy(), np.asarray(pillows(Image.fromarray(image))))


def test_operations_are_drawn_as_often_as_the_twelve_chains_say():
    random = np.random.default_rng(0)
    drawn = [getattr(op, "func", op).__name__ for _ in range(12000) for op in draw_chain(random)]
    per_twelve = {name: drawn.count(name) / 1000 for name in set(drawn)}
    expected = {"equalize": 8.6, "posterize": 2.4, "solarize": 1.0, "invert": 1.8, "sharpness": 0.4}
    assert per_twelve == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize(("swap", "side"), [(True, 2), (False, 0)])
def test_the_chains_copy_has_red_and_blue_swapped_unless_turned_off(swap, side):
    red = torch.tensor([128, 0, 0], dtype=torch.uint8).view(1, 3, 1, 1).expand(200, 3, 4, 4)
    colours = ImageAwareAugment(mix=False, swap_red_blue=swap)(red)[:, :, 0, 0]
    assert colours.median(0).values.argmax() == side


def test_the_mixing_weight_is_uniform():
    red = torch.tensor([128 / 255, 0, 0]).view(1, 3, 1, 1).expand(2000, 3, 4, 4)
    mixed = ImageAwareAugment()(red)[:, :, 0, 0]
    weights = mixed[mixed[:, 1] == 0, 2] * 255 / 128  # where nothing was inverted
    quartiles = weights.quantile(torch.tensor([0.25, 0.5, 0.75]))
    assert quartiles.tolist() == pytest.approx([0.25, 0.5, 0.75], abs=0.04)


@needs_shared
def test_the_noise_network_changes_an_image_as_much_as_the_original():
    expected = json.loads((NETWORKS / "training.json").read_text())["noise_network"]
    bgr = torch.from_numpy(np.load(NETWORKS / "training.npz")["noise_image_bgr"])
    image = ((bgr / 255 - torch.tensor(MEAN[::-1])) / torch.tensor(STD[::-1])).permute(2, 0, 1)
    draws = [ModelAwareAugment(share=1, seed=seed)(image) for seed in range(200)]
    rms = [float((draw - image).square().mean().sqrt()) for draw in draws]
    correlation = [np.corrcoef(draw.flatten(), image.flatten())[0, 1] for draw in draws]
    assert np.mean(rms) == pytest.approx(expected["rms_mean"], abs=0.06)
    assert np.mean(correlation) == pytest.approx(expected["correlation_mean"], abs=0.05)
    assert np.std(rms) == pytest.approx(expected["rms_std"], abs=0.04)
    assert np.std(correlation) == pytest.approx(expected["correlation_std"], abs=0.04)


def test_heteraug_adds_as_many_grey_levels_under_any_normalisation():
    def levels(std):
        augment = HeterAug(mean=0.5, std=std, image_aware=0, model_aware=1)
        return 255 * (augment((pixels() / 255 - 0.5) / std) * std + 0.5)

    assert (levels(0.226) - pixels()).std() > 30
    assert torch.allclose(levels(1 / 255), levels(0.226), atol=2)


def test_every_image_gets_its_own_weights():
    first, second = ModelAwareAugment(share=1)(normalised(1).expand(2, -1, -1, -1))
    assert (first - second).abs().mean() > 0.3


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_share_too_small_for_a_batch_holds_on_average(count):
    augment, batch = ModelAwareAugment(), normalised(count, 6)
    changed = torch.stack([changed_rows(batch, augment(batch)) for _ in range(300)])
    assert changed.float().mean().item() == pytest.approx(0.25, abs=0.06)


def test_a_random_composition_leaves_a_quarter_untouched():
    batch = normalised(8, 8)
    augment = HeterAug(mean=MEAN, std=STD, image_aware=0.5, composition="random", mix=False)
    assert [int(changed_rows(batch, augment(batch)).sum()) for _ in range(5)] == [6] * 5


def test_grid_mask_drops_16_per_cent_of_70_per_cent_of_the_images():
    dropped = (GridMask()(torch.ones(100, 3, 200, 200)) == 0).flatten(1).float().mean(1)
    assert (dropped > 0).sum() == 70
    assert dropped[dropped > 0].mean().item() == pytest.approx(0.16, abs=0.01)


@pytest.mark.parametrize("make", EVERY_KIND)
def test_draws_depend_on_seed_and_step_alone_and_leave_all_else_untouched(make):
    batch, state = normalised(), torch.get_rng_state()
    augment = make(1)
    first, second = augment(batch), augment(batch)
    assert torch.equal(make(1)(batch, step=1), second)
    assert not torch.equal(first, second)
    assert not torch.equal(first, make(2)(batch))
    assert torch.equal(batch, normalised())
    assert torch.equal(state, torch.get_rng_state())


def test_loader_workers_do_not_repeat_each_other_or_the_last_epoch():
    augment = ModelAwareAugment(share=1)
    loader = torch.utils.data.DataLoader(
        [normalised(1, 8)[0]] * 2, batch_size=None, collate_fn=augment, num_workers=2
    )
    assert len({image.sum().item() for _ in range(2) for image in loader}) == 4


def test_wrong_statistics_and_layouts_are_refused():
    with pytest.raises(InputError, match="mean and std"):
        ImageAwareAugment()(normalised())
    with pytest.raises(InputError, match=r"\(batch, 3, height, width\)"):
        ImageAwareAugment()(pixels().permute(0, 2, 3, 1))
    with pytest.raises(InputError, match="normalised floats"):
        ModelAwareAugment()(pixels())


def test_preview_draws_five_rows_of_six(tmp_path):
    invoke(
        main, "preview", save(tmp_path / "a.png", photo(100, 120)), "--out", tmp_path / "sheet.png"
    )
    width, height = Image.open(tmp_path / "sheet.png").size
    assert (width // 120, height // 120) == (6, 5)
