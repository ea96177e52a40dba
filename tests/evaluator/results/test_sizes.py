import csv
import io

import numpy as np
import pytest
from sklearn.metrics import jaccard_score

import benchmark_builder
import evaluator
from evaluator.baselines import SHIPPED
from manifests import InputError
from tests import models
from tests.support import patches, report_json, save, write_predictions, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

ROWS_OF_SUBJECT = {"a": 30, "b": 6, "c": 18, "d": 12, "e": 36, "f": 24}


def test_each_third_is_scored_on_its_own_images(tmp_path):
    source = write_split(tmp_path / "source", ROWS_OF_SUBJECT)
    for index, (name, rows) in enumerate(ROWS_OF_SUBJECT.items()):
        label = patches(36 + index % 3, 44 - index % 4, seed=index)
        label[rows:] = 0
        save(source / "val_segmentations" / f"{name}.png", label)
    options = {"corruptions": "fog", "severities": 3}
    bench = benchmark_builder.build("lip", source=source, out=tmp_path / "b", **options)
    evaluator.run(bench, models.by_redness, out=tmp_path / "r.h5")
    anywhere = np.unique(np.concatenate([bench.label(i).flat for i in bench.ids]))

    def miou(ids, condition):
        true = np.concatenate([bench.label(i).flat for i in ids])
        masks = np.concatenate([models.by_redness(bench.image(i, condition)).flat for i in ids])
        kept = [c for c in range(20) if c in true or c not in anywhere]
        return 100 * jaccard_score(true, masks, labels=kept, average="macro", zero_division=0)

    (body,) = report_json(tmp_path / "r.h5")
    text = evaluator.report(tmp_path / "r.h5", table="sizes", format="csv")
    (row,) = csv.DictReader(io.StringIO(text))
    for size, ids in {"small": "bd", "medium": "cf", "large": "ae"}.items():
        found = body["sizes"][size]
        assert (found["images"], found["corrupted"], found["estimated"]) == (2, None, False)
        assert found["clean"] == float(row[f"clean_{size}"]) == pytest.approx(miou(ids, "clean"))
        assert float(row[f"subset_mean_{size}"]) == pytest.approx(miou(ids, "fog_3"))
    assert "The small subjects have no" in evaluator.report(tmp_path / "r.h5", table="sizes")


def test_perfect_masks_are_perfect_in_a_third_that_lacks_a_class(tmp_path):
    source = write_split(tmp_path / "source", "abc", classes=2)
    for rows, name in enumerate("abc"):
        label = np.zeros((36 + rows, 44 - rows), np.uint8)
        label[: 5 * rows] = 1
        save(source / "val_segmentations" / f"{name}.png", label)
    bench = benchmark_builder.build("lip-person", source=source, out=tmp_path / "b", corruptions=[])
    masks = write_predictions(bench, tmp_path / "m", lambda label, *_: label, ["clean"])
    evaluator.score(bench, masks, partial=True, out=tmp_path / "r.h5")
    sizes = report_json(tmp_path / "r.h5")[0]["sizes"]
    assert [third["clean"] for third in sizes.values()] == [100, 100, 100]
    assert sizes["small"]["absent_classes"] == [bench.classes[1]]
    assert sizes["large"]["foreground_range"] == pytest.approx([100 * 10 / 38] * 2)


def test_a_samples_thirds_are_marked_in_json():
    (body,) = report_json(SHIPPED / "dinov2-small-ccp.h5")
    assert [third["estimated"] for third in body["sizes"].values()] == [True] * 3


def test_two_images_have_no_thirds(bench):
    result = evaluator.run(bench, models.by_redness, limit=2, corruptions=[])
    with pytest.raises(InputError, match="need three images"):
        evaluator.report(result, table="sizes")
