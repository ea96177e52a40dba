import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

from heteraug import FourierWaves, GridMask, HeterAug, ImageAwareAugment, ModelAwareAugment, Prime
from heteraug.augment import prime
from heteraug.augment.image_aware import draw_chain
from heteraug.augment.operations import Operation, apply_chains
from heteraug.cli import main
from manifests import InputError
from tests.operations import Operations
from tests.support import NETWORKS, invoke, needs_shared, photo, save

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
EVERY_KIND = [
    lambda seed: ImageAwareAugment(mean=MEAN, std=STD, seed=seed),
    lambda seed: ModelAwareAugment(share=0.5, seed=seed),
    lambda seed: HeterAug(mean=MEAN, std=STD, seed=seed),
    lambda seed: GridMask(seed=seed),
    lambda seed: Prime(mean=MEAN, std=STD, seed=seed),
    lambda seed: FourierWaves(mean=MEAN, std=STD, seed=seed),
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
        ([Operation("equalize")], ImageOps.equalize),
        ([Operation("invert")], ImageOps.invert),
        ([Operation("posterize", 5)], lambda x: ImageOps.posterize(x, 5)),
        ([Operation("solarize", 142.2)], lambda x: ImageOps.solarize(x, 142.2)),
        ([Operation("sharpness", 0.3)], lambda x: ImageEnhance.Sharpness(x).enhance(0.3)),
        ([Operation("sharpness", 1.7)], lambda x: ImageEnhance.Sharpness(x).enhance(1.7)),
        (
            [Operation("solarize", 170.7), Operation("equalize")],
            lambda x: ImageOps.equalize(ImageOps.solarize(x, 170.7)),
        ),
    ],
)
def test_each_operation_gives_pillows_levels(ours, pillows):
    padded = np.pad(photo(40, 20), [(0, 0), (15, 15), (0, 0)])
    for image in (photo(60, 70), photo(9, 9), padded, np.full((30, 30, 3), 77, np.uint8)):
        found = apply_chains(torch.tensor(image).permute(2, 0, 1)[None], [ours])[0].permute(1, 2, 0)
        np.testing.assert_array_equal(found.numpy(), np.asarray(pillows(Image.fromarray(image))))


def test_operations_are_drawn_as_often_as_the_twelve_chains_say():
    random = np.random.default_rng(0)
    drawn = [op.name for _ in range(12000) for op in draw_chain(random)]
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_loader_workers_do_not_repeat_each_other_or_the_last_epoch():
    augment = ModelAwareAugment(share=1)
    loader = torch.utils.data.DataLoader(
        [normalised(1, 8)[0]] * 2, batch_size=None, collate_fn=augment, num_workers=2
    )
    assert len({image.square().sum().item() for _ in range(2) for image in loader}) == 4


def test_wrong_statistics_and_layouts_are_refused():
    with pytest.raises(InputError, match="mean and std"):
        ImageAwareAugment()(normalised())
    with pytest.raises(InputError, match=r"\(batch, 3, height, width\)"):
        ImageAwareAugment()(pixels().permute(0, 2, 3, 1))
    with pytest.raises(InputError, match="normalised floats"):
        ModelAwareAugment()(pixels())


def test_heteraug_on_28_images_is_at_most_400_operations():
    augment, batch = HeterAug(mean=MEAN, std=STD), normalised(28)
    for step in range(5):
        with Operations() as operations:
            augment(batch, step=step)
        assert 100 < operations.count <= 400


@pytest.mark.parametrize("make", EVERY_KIND)
def test_no_augmentation_reads_a_value_back(make):
    assert make(0)(normalised(8).to("meta")).shape == (8, 3, 24, 24)


def test_a_fourier_wave_is_one_frequency_in_each_channel_with_the_papers_strength():
    flat = torch.full((400, 3, 32, 32), 0.5)
    waves = FourierWaves(strength=0.5)(flat) - flat  # weak enough not to be clipped
    assert waves.flatten(2).norm(dim=2).mean().item() == pytest.approx(0.5, rel=0.08)
    across = waves[..., :-2] + waves[..., 2:]  # of a sine, this is a multiple of its middle
    middle = waves[..., 1:-1]
    factor = (across * middle).sum((2, 3), keepdim=True) / middle.square().sum((2, 3), keepdim=True)
    assert (across - factor * middle).abs().amax((2, 3)).quantile(0.99) < 1e-4


def test_primes_filter_is_centred_and_its_displacement_is_bounded():
    random, dot = np.random.default_rng(0), torch.zeros(200, 3, 5, 5)
    dot[..., 2, 2] = 0.01
    filtered = sum(prime.filtered(dot, random) for _ in range(20)).mean((0, 1))
    assert filtered.argmax() == 12
    ys, xs = torch.meshgrid(torch.arange(64.0), torch.arange(48.0), indexing="ij")
    places = torch.stack([xs, ys, ys])[None].repeat(4, 1, 1, 1)
    moved = (
        torch.cat([prime.displaced(places, random, largest=1.5) for _ in range(100)]) - places[0]
    )
    rms = moved[:, :2].square().sum(1).mean((1, 2)).sqrt()
    assert 1.2 < rms.max() < 1.55
    assert rms.min() > 0.1


def test_primes_colour_map_is_one_function_of_the_level_that_keeps_black_and_white():
    ramp = torch.linspace(0, 1, 64).expand(5, 3, 2, 64)
    mapped = prime.recoloured(ramp, np.random.default_rng(1))
    assert torch.equal(mapped[:, :, 0], mapped[:, :, 1])
    assert torch.allclose(mapped[..., [0, -1]], ramp[..., [0, -1]], atol=1e-3)
    assert (mapped[0, 0] - mapped[0, 1]).abs().max() > 0.1


@pytest.mark.parametrize("kind", [Prime, FourierWaves])
def test_they_keep_their_share_the_range_and_any_normalisation(kind):
    plain = kind(share=0.5)(pixels(8) / 255)
    assert changed_rows(pixels(8) / 255, plain).sum() == 4
    assert 0 <= plain.min() <= plain.max() <= 1 + 1e-6
    scaled = kind(mean=0.5, std=0.25, share=0.5)((pixels(8) / 255 - 0.5) / 0.25)
    assert (scaled * 0.25 + 0.5 - plain).abs().mean() < 1e-3
    assert (kind(share=0.5)(pixels(8)) - 255 * plain).abs().mean() < 0.5


def test_preview_draws_seven_rows_of_six(tmp_path):
    invoke(
        main, "preview", save(tmp_path / "a.png", photo(100, 120)), "--out", tmp_path / "sheet.png"
    )
    width, height = Image.open(tmp_path / "sheet.png").size
    assert (width // 120, height // 120) == (6, 7)
