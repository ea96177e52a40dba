"""The long data frame of models, conditions and images, and the gallery in Python."""

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

import evaluator
from manifests import InputError

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def test_a_row_has_its_images_own_scores(bench, submissions, results):
    def ious(condition):
        truth = bench.label("c").ravel()
        guess = np.ravel(Image.open(submissions["poor"] / condition / "c.png"))
        present = np.union1d(truth, guess)
        scores = 100 * jaccard_score(truth, guess, labels=present, average=None)
        return {f"iou_{bench.classes[n]}": own for n, own in zip(present, scores, strict=True)}

    frame = evaluator.data_frame(results["good"].parent)
    assert frame.groupby("model").size().to_dict() == {"good": 81 * 3, "poor": 81 * 3}
    row = frame.set_index(["model", "condition", "id"]).loc["poor", "fog_4", "c"]
    assert (row["group"], row["corruption"], row["severity"]) == ("weather", "fog", 4)
    assert row.filter(like="iou_").dropna().to_dict() == pytest.approx(ious("fog_4"))
    clean, foggy = (np.mean([*ious(name).values()]) for name in ("clean", "fog_4"))
    assert [*row[["score", "clean_score", "lost"]]] == pytest.approx([foggy, clean, clean - foggy])


def test_a_sample_has_the_full_runs_rows_for_its_images_and_is_another_run(
    bench, submissions, results
):
    sampled = evaluator.score(bench, submissions["good"], sample=40)
    frame = evaluator.data_frame([results["good"], sampled]).set_index(["run", "condition", "id"])
    part = frame.loc[1]
    assert len(part) == 3 * 41
    assert part.equals(frame.loc[0].loc[part.index])


def test_a_gallery_needs_no_file_and_shows_itself_in_a_notebook(bench, submissions):
    found = evaluator.gallery(bench, str(submissions["good"]), images="b_1", corruptions="fog")
    assert found.cases[:2] == [("b_1", "clean"), ("b_1", "fog_1")]
    assert found._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="at least one folder"):
        evaluator.gallery(bench, [])
