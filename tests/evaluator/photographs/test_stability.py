"""A model on photographs with no labels, against its own clean masks."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from sklearn.metrics import jaccard_score

import evaluator
import human_parsers
from evaluator.cli import main
from evaluator.inference.saved_predictions import read_mask
from human_parsers.models.adapter import Adapter
from human_parsers.transforms.preprocessing import Preprocessing
from manifests import InputError, InputWarning
from tests import models
from tests.support import invoke, report_json, same_counts, save, torchrun

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

REDNESS = f"{models.__file__}:redness"
FOG = {"corruptions": "fog", "severities": [3, 5]}


def reds(image):
    return image[..., 0] // 64


def test_it_is_the_mean_iou_with_the_clean_mask_over_that_ones_classes(album):
    def model(image):
        return np.where(image.std() < 45, 9, 0) * (image[..., 1] > 200) + reds(image)

    result = evaluator.run(album, model, corruptions=["contrast", "gaussian_noise"])
    clean, noisy = (
        np.concatenate([model(album.image(i, name)).ravel() for i in album.ids])
        for name in ("clean", "gaussian_noise_5")
    )
    expected = jaccard_score(clean, noisy, labels=np.unique(clean), average="macro")
    found = result.metrics().loc["gaussian_noise_5"]
    assert found["stability"] == pytest.approx(100 * expected)
    assert found["foreground_stability"] == pytest.approx(100 * jaccard_score(clean > 0, noisy > 0))
    assert result.foreground_share == pytest.approx(100 * np.mean(clean > 0))
    assert result.scores().clean == 100


def test_a_class_that_only_a_corruption_brings_costs_only_its_pixels(album):
    cleans = {album.image(i).tobytes() for i in album.ids}

    def model(image):
        mask = np.indices(image.shape[:2])[1] // 18
        mask[0, 0] = 0 if image.tobytes() in cleans else 7
        return mask

    assert 99.9 < evaluator.run(album, model, **FOG).scores()["fog_3"] < 100


def test_a_network_counts_as_the_same_function_does_however_it_is_batched(album):
    plain = evaluator.run(album, models.by_redness, **FOG)
    for size in (1, 2, 7):
        result = evaluator.run(album, REDNESS, preprocessing=models.PLAIN, batch_size=size, **FOG)
        assert len(result.classes) == 20
        for name, counts in result.counts.items():
            assert np.array_equal(counts.confusion, plain.counts[name].confusion[:20, :20])


@pytest.fixture(scope="module")
def full(album, tmp_path_factory):
    out = tmp_path_factory.mktemp("full") / "reds.h5"
    evaluator.run(album, reds, out=out)
    return out


def test_it_is_never_called_miou(full, tmp_path):
    result = evaluator.read_result(full)
    (body,) = report_json(full)
    assert (result.miou_c, result.f1_c, body["miou_c"], body["mpc"]) == (None,) * 4
    assert body["stability_c"] == result.stability_c == result.metrics()["stability"][1:].mean()
    assert "miou" not in body["cells"]["fog"]["3"]
    tables = ["summary", "corruptions", "severities", "classes", "metrics", "benchmarks"]
    texts = [result.headline, result._repr_html_(), evaluator.report(full, format="html")]
    texts += [evaluator.report(full, table=tables, format=f) for f in ("text", "csv", "latex")]
    invoke(main, "leaderboard", full.parent, "--out", tmp_path)
    texts += [page.read_text("utf-8") for page in tmp_path.rglob("*.html")]
    for text in texts:
        assert not re.search(r"\bm?iou\b|miou_", text.lower())
        assert f"{result.foreground_share:.2f}"[:3] in text
    with pytest.raises(InputError, match="has no labels, so its results have no f1"):
        evaluator.report(full, metric="f1")


@pytest.mark.slow
def test_beside_a_labelled_result_each_keeps_its_own_name(full, results, tmp_path):
    text = evaluator.report([full, results["good"]], table="summary", figures=tmp_path / "f")
    assert re.search(r"(?s)Photos-C.*Stability_c.*LIP-C.*mIoU_c", text)
    for path in (full, results["good"]):
        shutil.copy(path, tmp_path)
    invoke(main, "leaderboard", tmp_path, "--out", tmp_path / "site")
    _, lip, photos = (tmp_path / "site/index.html").read_text("utf-8").split('class="board"')
    assert "Stability" not in lip and "mIoU" not in photos.partition('id="reading"')[0]
    assert "build photos" not in photos


@pytest.mark.slow
def test_a_sample_grows_into_the_full_run_without_predicting_a_clean_mask_again(
    album, full, tmp_path
):
    seen = []

    def model(image):
        seen.append(1)
        return reds(image)

    options = {"out": tmp_path / "a.h5", "resume": True}
    sampled = evaluator.run(album, model, sample=8, **options)
    _, low, high = sampled.estimate()
    assert sampled.stability_c is None and low < evaluator.read_result(full).stability_c < high
    assert same_counts(evaluator.run(album, model, **options), evaluator.read_result(full))
    assert len(seen) == 81 * 22 + 2 * 2  # each run repeats its first image twice, as a check


@pytest.mark.parametrize("change", [np.zeros_like, lambda mask: mask[1:]])
def test_a_changed_clean_mask_is_refused(album, change, tmp_path):
    options = {"out": tmp_path / "a.h5", "resume": True}
    before = evaluator.run(album, reds, **FOG, **options)
    path = tmp_path / "a-masks/clean/03.png"
    save(path, change(read_mask(path)))
    with pytest.raises(InputError, match="not those that the earlier counts were made with"):
        evaluator.run(album, reds, corruptions="snow", severities=1, **options)
    assert same_counts(evaluator.read_result(tmp_path / "a.h5"), before)


def checkpoint(path, names):
    config = models.config("schp", len(names), width=1 / 16, size=17)
    settings = Preprocessing(**models.PLAIN | {"resize": "letterbox", "size": 17})
    models.save(config.build(), config, names, path, settings)
    return path


@pytest.mark.slow
def test_two_ranks_run_two_models_with_classes_of_their_own(album, tmp_path):
    first = checkpoint(tmp_path / "a.safetensors", ["Background", "Left-arm", "Right-arm"])
    second = checkpoint(tmp_path / "b.safetensors", ["Background", "Dress"])
    flags = ["--model", first, "--model", second, "--flip", "--sample", 4, "--out", tmp_path / "r"]
    torchrun("-m", "evaluator", "run", album.path, *flags)
    a, b = evaluator.read_results(tmp_path / "r")
    assert (a.description.dataset.pairs, b.classes) == ([(1, 2)], ("Background", "Dress"))
    assert same_counts(a, evaluator.run(album, first, flip=True, sample=4))
    text = " ".join(evaluator.report([a, b], table=["summary", "classes"]).split())
    assert text.count("summary") == 1 and text.count("by class") == 2
    assert "so they are compared by foreground stability" in text


@pytest.mark.parametrize("flags", [["--name", "A"], ["--out", "one.h5"]])
def test_what_belongs_to_one_model_is_refused_for_several(album, flags):
    done = invoke(main, "run", album.path, "--model", "a", "--model", "b", *flags)
    assert (done.exit_code, flags[0] in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (REDNESS, {"attack": "pgd"}, "needs labels"),
        (REDNESS, {"flip": True}, "left and right"),
        (f"{models.__file__}:small", {}, "asks for the class count"),
    ],
)
def test_what_needs_a_data_set_is_refused(album, model, options, cause):
    with pytest.raises(InputError, match=cause):
        evaluator.run(album, model, preprocessing=models.PLAIN, **options)


def test_a_function_may_not_give_the_ignored_id(album):
    with pytest.raises(InputError, match="outside 0 to 254"):
        evaluator.run(album, lambda image: np.full(image.shape[:2], 255), **FOG)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "doubt"),
    [
        (lambda image: 0 * reds(image), "100.0% of the clean pixels as Background"),
        (lambda image: 0 * reds(image) + 1, "100.0% of the clean pixels as Class 1"),
        (lambda image: np.indices(image.shape[:2])[0] // 9, "Not one pixel"),
    ],
)
def test_an_empty_or_constant_model_is_doubted_and_never_the_best(
    album, full, model, doubt, tmp_path
):
    result = evaluator.run(album, model, name="Blind", sample=8, out=tmp_path / "blind.h5")
    assert result.estimate().value == pytest.approx(100)
    assert doubt in result.doubts[0] and evaluator.read_result(full).doubts == []
    assert "<strong>The stability of reds under" in evaluator.report([result, full], format="html")
    done = invoke(main, "report", tmp_path / "blind.h5", "--baseline", full, "--max-drop", 5)
    assert (done.exit_code, "Blind cannot be judged" in done.stderr) == (1, True)


def test_a_model_that_finds_nothing_in_most_photographs_is_doubted(album):
    def model(image):
        return reds(image) * (len(image) == 32)

    (body,) = json.loads(evaluator.report(evaluator.run(album, model, **FOG), format="json"))[
        "results"
    ]
    assert "next to nothing in 14 of the 22" in body["doubts"][0]


def named(names, order=(0, 1, 2), **settings):
    """A parser of three levels of red, with its outputs in that order."""
    network = torch.nn.Conv2d(3, 3, 1)
    levels = torch.tensor([40.0, 128, 216])[list(order)]
    network.weight.data.zero_()[:, 0, 0, 0] = levels / 128
    network.bias.data = -(levels**2) / 256 + torch.tensor([0, 0.01, 0.02])[list(order)]
    parser = human_parsers.load(network, preprocessing=models.PLAIN | settings, device="cpu")
    parser.model.class_names = names
    return parser


def test_the_background_is_the_class_of_that_name_wherever_it_stands(album):
    first = evaluator.run(album, named(("Background", "Hair", "Coat")), **FOG)
    last = evaluator.run(album, named(("Hair", "Coat", "Background"), (1, 2, 0)), **FOG)
    assert last.classes == first.classes and same_counts(first, last)


@pytest.mark.parametrize("keys", [("Hair", "Coat"), ("hair", "COAT"), ("1", "2")])
def test_a_class_map_finds_its_classes_by_any_spelling(album, keys):
    names = "Background", "Hair", "Coat"
    result = evaluator.run(album, named(names, class_map=dict.fromkeys(keys, "Person")), **FOG)
    assert result.classes == ("Background", "Person")
    assert same_counts(result, evaluator.run(album, named(names, class_map=[0, 1, 1]), **FOG))


def test_flip_never_leaves_sides_unexchanged_in_silence(album):
    with pytest.raises(InputError, match="have only numbers"):
        evaluator.run(album, named(("None", "Left", "Right"), class_map=[0, 1, 2]), flip=True)
    with pytest.warns(InputWarning, match="flip exchanges none"):
        evaluator.run(album, named(("None", "l_arm", "r_arm")), flip=True, **FOG)


def test_a_speed_that_is_kept_keeps_its_device(album, tmp_path, monkeypatch):
    model = checkpoint(tmp_path / "a.safetensors", ["Background", "Dress"])
    first = evaluator.run(album, model, out=tmp_path / "r.h5", **FOG)
    monkeypatch.setattr(Adapter, "device_name", "Another device")
    again = evaluator.run(album, model, out=tmp_path / "r.h5", **FOG)
    assert again.provenance.run == first.provenance.run


def test_models_of_unlike_classes_are_ranked_by_their_foregrounds(album):
    names = "Background", "Hair", "Coat"
    fine = evaluator.run(album, named(names), name="Fine", sample=4)
    coarse = evaluator.run(album, named(names, class_map=[0, 0, 1]), name="Coarse", sample=4)
    score = max(result.scores("foreground_stability").corrupted for result in (fine, coarse))
    text = " ".join(evaluator.report([fine, coarse]).split())
    assert f"its foreground stability under corruption is about {score:.1f}" in text
    assert "which is significant" in text and "Foreground stability is the overlap" in text


def test_a_misspelt_second_model_is_refused_before_the_first_is_run(album, tmp_path):
    first = checkpoint(tmp_path / "a.safetensors", ["Background", "Dress"])
    done = invoke(main, "run", album.path, "--model", first, "--model=bodypics", "--out", tmp_path)
    assert "bodypics does not exist" in done.stderr and not list(tmp_path.glob("*.h5"))


def test_a_thin_sample_names_one_that_is_enough(album, notes):
    evaluator.run(album, reds, sample=4)
    assert "--sample 19" in notes()  # 22 × 19 is the first over 400
