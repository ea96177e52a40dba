import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import binary_erosion, minimum_filter1d

import benchmark_builder
import evaluator
from evaluator.measures.boundary import Boundary
from evaluator.measures.measure import Pair, Pairs
from manifests import InputError
from tests import models
from tests.support import DATA, needs_shared, write_predictions, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def by_erosion(label, mask, classes):
    """Cheng et al.'s definition, class by class, with ignored pixels cut out of each line."""
    steps = max(1, round(0.02 * np.sqrt(label.shape[0] ** 2 + label.shape[1] ** 2)))
    is_labelled = label != 255

    def eroded(area):
        if is_labelled.all():
            return binary_erosion(area, np.ones((3, 3)), steps)
        area = area.copy()
        for lines, kept in ((area, is_labelled), (area.T, is_labelled.T)):
            for line, own in zip(lines, kept, strict=True):
                line[own] = minimum_filter1d(line[own], 2 * steps + 1, mode="constant")
        return area

    counts = np.zeros((3, classes), int)
    for index in range(classes):
        true, predicted = (
            area & ~eroded(area) if area.any() else area
            for area in (label == index, (mask == index) & is_labelled)
        )
        counts[:, index] = true.sum(), predicted.sum(), (true & predicted).sum()
    return counts


def both_ways(label, mask, classes):
    on_device = Boundary().count_on_device(
        Pairs(torch.tensor(label), torch.tensor(np.array([label * 0, mask])), classes)
    )
    return Boundary().count(Pair(label, mask, classes, "mask")).tolist(), on_device[1].tolist()


@needs_shared
@pytest.mark.parametrize(
    ("folder", "classes"), [("atr/SegmentationClassAug", 18), ("voc2012/SegmentationClass", 21)]
)
def test_real_labels_give_exactly_what_erosion_gives(folder, classes):
    files = sorted((DATA / folder).glob("*.png"))[:4]
    assert files
    for file in files:
        label = np.array(Image.open(file))
        mask = np.roll(label * (label < classes), (5, -7), (0, 1))
        expected = by_erosion(label, mask, classes).tolist()
        assert both_ways(label, mask, classes) == (expected, expected)


@given(st.integers(1, 150), st.integers(1, 150), st.integers(1, 40), st.integers(0, 999))
def test_any_shape_gives_what_erosion_gives(height, width, cell, seed):
    random = np.random.RandomState(seed)
    label, mask = (
        random.choice(np.uint8(values), (150, 150)).repeat(cell, 0)[:height].repeat(cell, 1)
        for values in ([0, 0, 1, 2, 255 * (seed % 2)], [0, 0, 1, 2])
    )
    label, mask = label[:, :width].copy(), mask[:, 3 % cell :][:, :width].copy()
    expected = by_erosion(label, mask, 3).tolist()
    assert both_ways(label, mask, 3) == (expected, expected)


def test_an_ignored_outline_lends_a_mask_no_edges():
    label = np.zeros((100, 100), np.uint8)
    label[20:70, 20:70] = 255
    label[25:65, 25:65] = 1
    true, _, both = Boundary().count(Pair(label, np.ones_like(label), 3, "mask"))
    assert (true[1], both[1]) == (40**2 - 34**2, 0)
    copy = np.where(label == 255, -7, label.astype(int))
    counts = Boundary().count(Pair(label, copy, 3, "mask"))
    assert Boundary().scores(counts) == {"boundary_miou": 100}


@pytest.mark.parametrize(("side", "outline"), [(40, 2), (100, 2), (100, 10), (400, 5)])
def test_with_ignored_outlines_a_perfect_mask_scores_100_and_an_empty_one_gains_nothing(
    side, outline
):
    distance = np.hypot(*(np.indices((side, side)) - side / 2))
    perfect = (distance < side / 4).astype(np.uint8)
    label = np.where(abs(distance - side / 4) < outline / 2, np.uint8(255), perfect)

    def score(truth, mask):
        return Boundary().scores(Boundary().count(Pair(truth, mask, 2, "mask")))["boundary_miou"]

    assert score(label, perfect) == 100
    assert score(label, 0 * perfect) == pytest.approx(score(perfect, 0 * perfect), abs=2)
    assert score(label, 0 * perfect) < 35


def expected_score(bench, condition, classes=lambda ids: ids):
    true, predicted, both = sum(
        by_erosion(
            bench.label(i),
            classes(models.by_redness(bench.image(i, condition))),
            len(bench.classes),
        )
        for i in bench.ids
    )
    union = true + predicted - both
    return 100 * np.mean(both[true > 0] / union[true > 0])


def test_a_network_a_function_and_masks_give_the_pooled_score(bench, tmp_path):
    def predict(_, condition, index):
        return models.by_redness(bench.image(bench.ids[index], condition))

    options = {"corruptions": "fog", "severities": 3, "measures": "boundary"}
    masks = write_predictions(bench, tmp_path, predict, ["clean", "fog_3"])
    expected = {name: expected_score(bench, name) for name in ("clean", "fog_3")}
    for result in (
        evaluator.run(bench, models.redness(), preprocessing=models.PLAIN, **options),
        evaluator.run(bench, models.by_redness, **options),
        evaluator.score(bench, masks, partial=True, measures=["boundary"]),
    ):
        assert result.metrics()["boundary_miou"].to_dict() == pytest.approx(expected)


def test_merged_classes_have_no_boundary_between_them(tmp_path):
    source = write_split(tmp_path / "source", "ab")
    bench = benchmark_builder.build("lip-groups", source=source, out=tmp_path / "b", corruptions=[])
    table = np.array([bench.dataset.class_of_predicted[value] for value in range(20)])
    result = evaluator.run(bench, models.redness(), preprocessing=models.PLAIN, measures="boundary")
    expected = expected_score(bench, "clean", lambda ids: table[ids])
    assert result.metrics().loc["clean", "boundary_miou"] == pytest.approx(expected)


def test_scoring_again_without_it_does_not_take_it_away(bench, tmp_path):
    masks = write_predictions(bench, tmp_path / "masks")
    options = {"partial": True, "out": tmp_path / "r.h5"}
    evaluator.score(bench, masks, measures="boundary", **options)
    with pytest.raises(InputError, match=r"measures that this one lacks \(boundary\)"):
        evaluator.score(bench, masks, **options)
