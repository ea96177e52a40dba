"""No default gives a misleading number, and an unreliable one is left out."""

import json
import math
import re

import numpy as np
import pytest

import benchmark_builder
import evaluator
from evaluator.choices import METRICS
from evaluator.cli import main
from evaluator.metrics.segmentation import Metric
from manifests import InputError
from tests import scenes
from tests.scenes import by_colour
from tests.support import invoke, save

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

INTERVAL = re.compile(r"\[[-+]?\d+\.\d\d, [-+]?\d+\.\d\d\\?\]|\(±\d|<small>±")


def as_json(result, **options):
    return json.loads(evaluator.report(result, format="json", **options))["results"][0]


def shifted(image):
    return np.roll(by_colour(image), 1, 0)


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    return scenes.labelled(tmp_path_factory.mktemp("boxes"), count=24)


def test_perfect_masks_score_100_where_the_labels_have_4_of_20_classes(tmp_path):
    bench = scenes.labelled(tmp_path, classes=20, noise=0)
    result = evaluator.run(bench, by_colour, corruptions=[])
    assert [as_json(result)["clean"][metric] for metric in METRICS] == [100] * len(METRICS)
    assert result.scores().clean == result.metrics().loc["clean", "miou"] == 100
    assert result.class_iou().loc["clean"].isna().sum() == 16
    assert result.scores(absent_classes="zero").clean == 20
    assert "left out of the means: class 4, class 5" in evaluator.report(result, table="summary")


@pytest.mark.parametrize(
    ("metric", "rule", "expected"),
    [
        ("miou", "exclude", (90 + 100) / 2),
        ("miou", "skip", (90 + 100 + 0) / 3),
        ("miou", "zero", (90 + 100 + 0 + 0) / 4),
        ("f1", "exclude", (1800 / 19 + 100) / 2),
        ("precision", "exclude", 100),
        ("precision", "skip", 200 / 3),
    ],
)
def test_predicting_a_class_that_no_label_has_adds_no_class_by_default(metric, rule, expected):
    true, predicted, correct = np.array([[10, 5, 0, 0], [9, 5, 1, 0], [9, 5, 0, 0]])
    assert Metric(metric, rule)(true, predicted, correct) == pytest.approx(expected)


def test_a_limited_run_has_no_miou_c_anywhere(boxes, tmp_path):
    result = evaluator.run(boxes, by_colour, limit=2, out=tmp_path / "r.h5")
    body = as_json(result)
    assert (result.miou_c, result.f1_c) == (None, None) and "mIoU_c" not in result.headline
    assert [body[key] for key in ("miou_c", "f1_c", "retention", "miou_c_noise3")] == [None] * 4
    assert body["estimates"]["corrupted"]["value"] == result.estimate().value
    for format in ("text", "csv", "markdown"):
        text = evaluator.report(result, table=["summary", "corruptions"], format=format)
        assert not re.search(r"(mIoU|F1|f1)\\?_c\b", text)


@pytest.mark.parametrize("container", ["folders", "on-demand"])
def test_a_changed_image_is_found_under_a_limit(container, tmp_path):
    bench = scenes.labelled(tmp_path, container=container, corruptions=[])
    save(bench.path / "val_images/01.png", scenes.scene(9)[0])
    with pytest.raises(InputError, match="do not match its manifest"):
        evaluator.run(bench, by_colour, limit=2)
    assert evaluator.run(bench, by_colour, limit=1).images == 1


@pytest.mark.parametrize(("photographs", "speck"), [(1, 1), (8, 1), (8, 3)])
def test_a_speck_of_another_class_hardly_moves_stability(photographs, speck, tmp_path):
    bench = scenes.unlabelled(tmp_path, photographs)
    first = bench.image(bench.ids[0])

    def with_a_speck(image):
        mask = by_colour(image)
        if np.array_equal(image, first):
            mask[:speck, :speck] = 4
        return mask

    plain, specked = (
        evaluator.run(bench, model, corruptions="fog", severities=1).scores()["fog_1"]
        for model in (by_colour, with_a_speck)
    )
    assert specked == pytest.approx(plain, abs=0.25)


def test_a_small_class_that_is_no_speck_keeps_its_full_weight_in_stability():
    true, correct = np.array([[998_000, 2_000], [998_000, 0]])
    found = Metric("stability")(true, np.array([1_000_000, 0]), correct)
    assert found == pytest.approx((99.8 + 0) / 2)


@pytest.mark.slow
def test_three_images_give_no_interval_and_no_claim_in_any_output(boxes, tmp_path):
    for model in (by_colour, shifted):
        result = evaluator.run(boxes, model, limit=3, sample=40, out=f"{tmp_path}/results/")
    assert math.isnan(result.estimate().low) and "[" not in result.headline
    options = {"baseline": "shifted"}
    texts = [
        evaluator.report(tmp_path / "results", format=format, **options)
        for format in ("text", "markdown", "latex", "html")
    ]
    invoke(main, "leaderboard", tmp_path / "results", "--out", tmp_path / "site")
    texts += [page.read_text() for page in tmp_path.glob("site/**/*.html")]
    assert len(texts) == 7
    for text in texts:
        assert not INTERVAL.search(text) and "That is sure" not in text and "hurt most" not in text
        assert "No intervals are given, because there are fewer than 20 images." in " ".join(
            text.split()
        )
    as_text = evaluator.report(tmp_path / "results", format="json", **options)
    assert set(re.findall(r'"(?:low|high)": ([^,\s]+)', as_text)) == {"null"}


def test_only_an_estimate_that_rests_on_20_images_has_an_interval(boxes):
    result = evaluator.run(boxes, shifted, sample=20)  # each condition gets six images
    body = as_json(result)
    assert body["cells"]["fog"]["3"]["estimate"]["low"] is None
    assert body["corruptions"]["fog"]["estimate"]["low"] < body["corruptions"]["fog"]["miou"]
    assert result.estimate().low < result.estimate().value
    text = evaluator.report(result, table="severities", format="markdown", intervals=True)
    lines = text.splitlines()
    assert next(line for line in lines if line.startswith("| Fog")).count("±") == 1
    assert any("no interval if it rests on fewer than 20 images" in line for line in lines)


def test_a_rare_class_takes_away_only_the_intervals_of_means_over_classes(tmp_path):
    scenes.labelled(tmp_path / "first", count=20, classes=5)
    label = scenes.scene(0)[1]
    save(tmp_path / "first/gt/00.png", np.where(label == 3, 4, label))
    bench = benchmark_builder.build(
        tmp_path / "first/boxes.toml", source=tmp_path / "first", out=tmp_path / "b", corruptions=[]
    )
    result = evaluator.run(bench, shifted)
    assert as_json(result)["estimates"]["clean"]["low"] is None
    assert "fewer than 10 images have class 4" in as_json(result)["warnings"][0]
    assert as_json(result, metric="pixel_accuracy")["estimates"]["clean"]["low"] > 0


@pytest.mark.slow
def test_a_sample_has_clean_scores_by_size_and_no_corrupted_ones(boxes):
    sampled, whole = (evaluator.run(boxes, shifted, sample=k) for k in (8, None))
    for size, third in as_json(sampled)["sizes"].items():
        assert third["corrupted"] is None
        assert third["clean"] == as_json(whole)["sizes"][size]["clean"]
    assert "≈" not in evaluator.report(sampled, table="sizes", format="markdown").split("\n")[4]


def test_a_condition_with_few_sampled_images_has_no_calibration_error(boxes):
    options = {"corruptions": "fog", "severities": 1, "measures": "confidence"}
    for sample, is_given in ((20, False), (75, True)):
        ece = scenes.run(boxes, scenes.ByColour(), sample=sample, **options).metrics()["ece"]
        assert ece.notna().to_dict() == {"clean": True, "fog_1": is_given}
