"""Test-time adaptation gives what a naive loop gives, whatever the batches and interruptions."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import benchmark_builder
import evaluator
import human_parsers
from evaluator.cli import main
from evaluator.inference.saved_predictions import read_mask
from evaluator.inference.store import ResultStore
from evaluator.sampling import hash_order
from human_parsers.adaptation.statistics import MixedStatistics
from manifests import InputError
from tests import models
from tests.support import invoke, photo, report_json, same_counts, save, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

INPUT = {"resize": "stretch", "size": (36, 44), "channels": "rgb", "mean": 0.5, "std": 0.25}
SOME = {"preprocessing": INPUT, "corruptions": ["contrast", "fog"], "severities": [2, 5]}
USERS = """
import torch

def noisy_step(network):
    optimizer = torch.optim.SGD(network.parameters(), 0.5)

    def predict(images):
        network(images + 0.1 * torch.randn_like(images)).softmax(1).amax(1).mean().neg().backward()
        optimizer.step()
        optimizer.zero_grad()
        return network(images)

    return predict

calls = []

def remembering(network):
    calls.append(1)
    return lambda images: network(images).roll(len(calls), 1)
"""


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 1)]
    found = nn.Sequential(*layers, nn.BatchNorm2d(8), nn.GroupNorm(2, 8), nn.Conv2d(8, 20, 1))
    found(torch.randn(4, 3, 9, 9))  # moves the stored statistics
    return found.eval()


class UnusedNorm(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 20, 1)
        self.auxiliary = nn.BatchNorm2d(20)


class NaiveNorm(nn.Module):
    def __init__(self, norm, share):
        super().__init__()
        self.weight, self.bias, self.share = norm.weight, norm.bias, share
        self.mean, self.var, self.keeps = norm.running_mean, norm.running_var, False

    def forward(self, x):
        mean = (1 - self.share) * self.mean + self.share * x.mean((0, 2, 3))
        var = (1 - self.share) * self.var + self.share * x.var((0, 2, 3), correction=0)
        if self.keeps:
            var = var + self.share * (1 - self.share) * (x.mean((0, 2, 3)) - self.mean) ** 2
            self.mean, self.var = mean.detach(), var.detach()
        normed = (x - mean[:, None, None]) / (var[:, None, None] + 1e-5).sqrt()
        return normed * self.weight[:, None, None] + self.bias[:, None, None]


def naive(method, amount, *, online):
    """Return a function from a batch of images to their masks, which starts afresh."""
    net = network()
    for place in (1, 4):
        net[place] = NaiveNorm(net[place], amount if method == "norm" else 0.25)
        net[place].keeps = online
    scales = [p for place in (1, 4, 5) for p in net[place].parameters()]
    optimizer = torch.optim.SGD(scales, amount, momentum=0.9)

    def masks(images):
        inputs = (torch.tensor(np.array(images)).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
        logits = net(inputs)
        if method == "tent":
            optimizer.zero_grad()
            torch.distributions.Categorical(
                logits=logits.movedim(1, -1)
            ).entropy().mean().backward()
            optimizer.step()
            logits = logits if online else net(inputs)
        return logits.argmax(1).numpy()

    return masks


@pytest.fixture(scope="module")
def seven(tmp_path_factory):
    """Seven images of one size, so that they share batches."""
    folder = tmp_path_factory.mktemp("seven")
    source = write_split(folder / "source", "abcdefg")
    for seed, name in enumerate("abcdefg"):
        save(source / f"val_images/{name}.jpg", photo(seed=seed))
        save(source / f"val_segmentations/{name}.png", models.by_redness(photo(seed=seed)))
    return benchmark_builder.build("lip", source=source, out=folder / "b", container="on-demand")


def saved_masks(folder, condition, ids):
    return np.array([read_mask(folder / condition / f"{image_id}.png") for image_id in ids])


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize(("method", "amount"), [("norm", 0.4), ("norm", 1), ("tent", 2)])
def test_each_method_gives_the_masks_of_a_naive_loop(seven, tmp_path, method, amount, online):
    options = {"adapt": f"{method}={amount}", "online": online, "batch_size": 3}
    result = evaluator.run(seven, network(), save_predictions=tmp_path, **options, **SOME)
    plain = human_parsers.load(network(), preprocessing=INPUT)
    ids = [seven.ids[row] for row in hash_order(seven.ids)]
    for condition in result.counts:
        images = [seven.image(image_id, condition) for image_id in ids]
        if online:
            stream = naive(method, amount, online=True)
            expected = [mask for start in (0, 3, 6) for mask in stream(images[start : start + 3])]
        else:
            expected = [naive(method, amount, online=False)([image])[0] for image in images]
        found = saved_masks(tmp_path, condition, ids)
        assert (found != expected).mean() < 2e-4
        assert (found != [plain(image) for image in images]).mean() > 0.02


@pytest.mark.parametrize(("online", "rate"), [(False, 0.1), (True, 0.001)])
def test_tent_has_a_default_rate_for_each_protocol(seven, online, rate):
    default, typed, other = (
        evaluator.run(seven, network(), adapt=method, online=online, batch_size=2, **SOME)
        for method in ("tent", f"tent={rate}", f"tent={0.101 - rate}")
    )
    assert default.provenance.test_settings == typed.provenance.test_settings
    assert same_counts(default, typed) and not same_counts(default, other)


def test_tent_differs_from_its_norm_alone():
    masks = [
        human_parsers.load(network(), preprocessing=INPUT, adapt=method)(photo())
        for method in ("norm", "tent=2")
    ]
    assert (masks[0] != masks[1]).mean() > 0.02


@pytest.fixture
def users(tmp_path):
    (tmp_path / "mine.py").write_text(USERS)
    return tmp_path / "mine.py"


def interrupted_after(blocks, monkeypatch):
    left, keep = [blocks], ResultStore.keep

    def keeping(self, block):
        keep(self, block)
        left[0] -= 1
        if not left[0]:
            raise KeyboardInterrupt

    monkeypatch.setattr(ResultStore, "keep", keeping)
    return pytest.raises(KeyboardInterrupt)


@pytest.mark.parametrize("method", ["norm", "tent=2", ":noisy_step"])
def test_an_images_scores_do_not_depend_on_batches_order_resuming_or_sampling(
    seven, tmp_path, users, method, monkeypatch
):
    options = SOME | {"adapt": f"{users}{method}" if method[0] == ":" else method, "flip": True}
    whole = evaluator.run(seven, network(), batch_size=1, **options)
    assert same_counts(whole, evaluator.run(seven, network(), batch_size=16, **options))
    fog = evaluator.run(seven, network(), **options | {"corruptions": "fog"}, limit=3)
    np.testing.assert_array_equal(fog.counts["fog_5"].correct, whole.counts["fog_5"].correct[:3])
    options |= {"out": tmp_path / "r.h5", "resume": True}
    with interrupted_after(2, monkeypatch):
        evaluator.run(seven, network(), sample=40, **options)
    assert evaluator.run(seven, network(), sample=40, **options).sample == 40
    assert same_counts(whole, evaluator.run(seven, network(), **options))


def test_an_online_run_resumes_by_whole_conditions(seven, tmp_path, monkeypatch, notes):
    options = SOME | {"adapt": "tent=2", "online": True, "batch_size": 2}
    whole = evaluator.run(seven, network(), **options)
    options |= {"out": tmp_path / "r.h5", "resume": True}
    with interrupted_after(2, monkeypatch):
        evaluator.run(seven, network(), **options)
    assert same_counts(whole, evaluator.run(seven, network(), **options))
    assert "14 of 35 predictions are done" in notes()
    for other in ({"batch_size": 3}, {"sample": 40}, {"online": False}, {"adapt": "tent=1"}):
        with pytest.raises(InputError, match=r"other weights or settings|is named"):
            evaluator.run(seven, network(), **options | other)


def test_online_stability_is_the_same_with_and_without_saved_masks(seven, tmp_path):
    photos = benchmark_builder.build(
        "photos", source=seven.path / "val_images", out=tmp_path / "p", container="on-demand"
    )
    options = SOME | {"adapt": "norm", "online": True, "batch_size": 2}
    kept = evaluator.run(photos, network(), out=tmp_path / "r.h5", **options)
    assert same_counts(kept, evaluator.run(photos, network(), **options))


def test_online_a_pooled_values_variance_does_not_dwindle():
    torch.manual_seed(0)
    with MixedStatistics(0.25, online=True):
        norm = nn.BatchNorm2d(64).eval()
        outputs = [norm(torch.randn(1, 64, 1, 1)) for _ in range(80)]
    assert 0.5 < outputs[-1].std() < 1.5


def test_our_own_network_is_not_folded_and_the_method_is_shown(bench, tmp_path):
    torch.manual_seed(0)
    config = models.config("schp", 20, width=1 / 16, size=33)
    settings = config.head.PREPROCESSING.model_copy(update={"size": (33, 33)})
    models.save(config.build(), config, bench.classes, tmp_path / "m.safetensors", settings)
    run = ["run", bench.path, "--model", tmp_path / "m.safetensors", "--sample", 1]
    for flags in ([], ["--adapt", "norm=1"], ["--adapt", "tent", "--online"]):
        invoke(main, *run, *flags, "--out", f"{tmp_path}/results/")
    plain, norm, tent = sorted(report_json(tmp_path / "results"), key=lambda body: body["name"])
    assert [body["name"] for body in (plain, norm, tent)] == ["m", "m+norm=1", "m+tent-online"]
    assert norm["test_settings"].endswith("adapted by norm=1 on each image")
    assert tent["test_settings"].endswith("tent=0.001 online in batches of 8 at K = 1")
    assert norm["clean"] != plain["clean"]


def test_saved_masks_keep_the_method_and_predict_takes_it(bench, tmp_path):
    options = {"preprocessing": INPUT, "adapt": "norm"}
    evaluator.run(bench, network(), corruptions=[], save_predictions=tmp_path / "m", **options)
    scored = evaluator.score(bench, tmp_path / "m", partial=True)
    assert "adapted by norm=0.25 on each image" in scored.provenance.test_settings
    evaluator.predict(bench.path / "val_images", network(), out=tmp_path / "p", **options)
    masks = saved_masks(tmp_path / "m", "clean", ["a"])
    np.testing.assert_array_equal(saved_masks(tmp_path / "p", "masks", ["a"]), masks)
    with pytest.raises(InputError, match="another model or setting"):
        evaluator.predict(
            bench.path / "val_images", network(), out=tmp_path / "p", preprocessing=INPUT
        )


def test_a_norm_with_its_own_forward_keeps_it_and_the_network_is_unchanged():
    class NormAndRelu(nn.BatchNorm2d):
        def forward(self, maps):
            return super().forward(maps).relu()

    joined = network()
    joined[1].__class__, joined[2] = NormAndRelu, nn.Identity()
    parsers = [
        human_parsers.load(n, preprocessing=INPUT, adapt="tent=2") for n in (joined, network())
    ]
    before = copy.deepcopy(parsers[0].model.network.state_dict())
    np.testing.assert_array_equal(parsers[0](photo()), parsers[1](photo()))
    torch.testing.assert_close(parsers[0].model.network.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (models.redness, {"adapt": "norm"}, "has none"),
        (models.redness, {"adapt": "tent"}, "has none"),
        (network, {"adapt": "norm=2"}, "at most 1"),
        (network, {"adapt": "tent=fast"}, "learning rate"),
        (network, {"adapt": "nrom"}, "norm"),
        (network, {"online": True}, "Also name a method"),
        (network, {"adapt": "norm", "online": True, "flip": True}, "each image once"),
        (
            network,
            {"adapt": "norm", "online": True, "batch_size": 2, "set": ["resize=fit"]},
            "one image at a time",
        ),
        (UnusedNorm, {"adapt": "norm"}, "nothing to adapt"),
        (UnusedNorm, {"adapt": "tent"}, "nothing to adapt"),
        (network, {"adapt": "norm", "attack": "pgd"}, "cannot be attacked"),
        (network, {"adapt": "tent", "precision": "fp16"}, "bf16"),
        (network, {"adapt": lambda network: None}, "must return the module"),
    ],
)
def test_what_cannot_adapt_is_refused(bench, model, options, cause):
    with pytest.raises(InputError, match=cause):
        evaluator.run(bench, model(), **SOME, **options)


def test_a_function_that_remembers_between_images_is_refused(bench, users):
    with pytest.raises(InputError, match="two answers"):
        evaluator.run(bench, network(), adapt=f"{users}:remembering", **SOME)
    with pytest.raises(InputError, match="Leave out adapt"):
        evaluator.run(bench, models.by_redness, adapt="norm")
