"""The HTML report's answer, speed and pictures."""

import base64
import html
import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import evaluator
from evaluator.baselines import SHIPPED
from evaluator.inference.saved_predictions import read_mask
from manifests import CORRUPTIONS, InputError
from tests import models
from tests.support import save

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def words(page):
    return " ".join(html.unescape(re.sub(r"(?s)<(style|script).*?</\1>|<.*?>", " ", page)).split())


def page_of(results, **options):
    return words(evaluator.report(results, format="html", **options))


def failing(album, errors):
    """A model with fixed masks, of which it loses so many per cent in each condition."""
    seen = {
        album.image(image_id, condition).tobytes(): (index, condition)
        for index, image_id in enumerate(album.ids)
        for condition in reversed(album.conditions)
    }

    def model(image):
        index, condition = seen[image.tobytes()]
        mask = (np.indices(image.shape[:2])[1] >= 17 + index % 3).astype(int)
        is_lost = np.random.RandomState(index).rand(*mask.shape) < errors(condition, index) / 100
        return np.where(is_lost & bool(condition.severity), 1 - mask, mask)

    return model


@pytest.fixture(scope="module")
def folder(album, tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    errors = {
        "<b>Steady": lambda c, _: c.severity * (3 if c.corruption == "snow" else 0.5),
        "Frail": lambda c, _: c.severity * (8 if c.corruption == "motion_blur" else 2),
    }
    for name, lost in errors.items():
        evaluator.run(album, failing(album, lost), name=name, out=f"{root}/")
    return root


@pytest.mark.slow
def test_it_opens_with_the_best_what_hurts_each_and_where_a_tenth_is_lost(folder):
    text = page_of(folder)
    assert text.index("<b>Steady holds up best") < text.index("Speed") < text.index("summary")
    assert "That is sure: the 95% interval of its lead over Frail" in text
    # With a share e of the pixels wrong, the IoU is (1 − e) / (1 + e): 90 at 5.3%.
    assert re.search(
        r"Steady It is hurt most by snow \(8\d\.\d\), then .*? Even at severity 5", text
    )
    assert re.search(r"Frail It is hurt most by motion blur.*?stability at severity 3 \(8\d", text)
    assert "data:image/jpeg" not in evaluator.report(folder, format="html")
    assert "holds up" not in page_of(folder, table="summary")


def test_a_lead_within_the_error_is_not_sure(album):
    def errors(parity):
        return lambda condition, index: 5 + 10 * (index % 2 == parity) + parity / 10

    options = {"corruptions": "fog", "severities": 3}
    results = [
        evaluator.run(album, failing(album, errors(p)), name=str(p), **options) for p in (0, 1)
    ]
    text = page_of(results)
    assert "That is not sure: the 95% interval" in text and "by severity 3" in text


def test_a_lead_on_a_few_images_is_not_sure(results):
    assert "good holds up best" in (text := page_of(results.values()))
    assert "too few images to tell whether that is chance" in text


def test_on_real_results_the_words_are_the_tables_numbers():
    result = evaluator.read_result(SHIPPED / "resnet18-baseline.h5")
    frame = result.metrics()[1:]
    by_corruption = frame.groupby("corruption")["miou"].mean()
    by_severity = frame.groupby("severity")["miou"].mean()
    first = by_severity[by_severity <= 0.9 * result.scores().clean].index[0]
    text = page_of(result)
    assert by_corruption.idxmin() in CORRUPTIONS
    assert (
        f"hurt most by {by_corruption.idxmin().replace('_', ' ')} ({by_corruption.min():.1f})"
        in text
    )
    assert f"at severity {first} ({by_severity[first]:.1f})" in text
    assert f"{result.provenance.run.images_per_second:.1f} CPU fp32" in text


@pytest.mark.slow
def test_pictures_show_each_models_worst_cases_on_request(album, folder):
    page = evaluator.report(folder, format="html", pictures=album.path)
    steady, frail = words(page).split("The worst cases of ")[1:]
    assert "Snow at severity 5" in steady and "Motion blur at severity 5" in frail
    assert len(set(re.findall(r", on (\d+)\.", frail))) == 3
    files = re.findall(r'src="data:image/jpeg;base64,([^"]+)"', page)
    assert len(files) == 2 * 3 * 4
    first = np.array(Image.open(io.BytesIO(base64.b64decode(files[0]))), int)
    assert np.abs(first - album.image(re.search(r", on (\d+)\.", steady)[1])).mean() < 8


@pytest.mark.slow
def test_pictures_are_never_of_other_masks_or_photographs(album, bench, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "results")
    for path in copy.glob("frail-masks/motion_blur_5/*.png"):
        save(path, 0 * read_mask(path))
    with pytest.raises(InputError, match="is not the mask that was scored"):
        evaluator.report(copy, format="html", pictures=album)
    with pytest.raises(InputError, match="No result is of"):
        evaluator.report(copy, format="html", pictures=bench)
    with pytest.raises(InputError, match="for an HTML report"):
        evaluator.report(copy, pictures=album)


def test_with_labels_the_message_names_the_run_that_saves_the_masks(bench, tmp_path):
    options = {"out": tmp_path / "mine.h5", "corruptions": "noise", "resume": True}
    evaluator.run(bench, models.by_redness, **options)
    with pytest.raises(InputError, match=r"--save-predictions \S+mine-masks\.$"):
        page_of(tmp_path, pictures=bench)
    evaluator.run(bench, models.by_redness, save_predictions=tmp_path / "mine-masks", **options)
    assert "mIoU of this image" in page_of(tmp_path, pictures=bench)


@pytest.mark.slow
def test_a_trial_of_one_condition_does_not_decide_between_whole_results(album, folder):
    options = {"corruptions": "snow", "severities": 1}
    trial = evaluator.run(album, failing(album, lambda *_: 1), name="Trial", **options)
    text = page_of([folder, trial])
    assert "<b>Steady holds up best: its mean stability under corruption" in text
    assert "Trial It has only one corrupted condition, and is left out of the ranking." in text
    rival = evaluator.run(album, failing(album, lambda *_: 9), name="Rival", **options)
    among_trials = page_of([rival, trial])
    assert "Trial holds up best: its mean stability in one corrupted condition" in among_trials


def test_corruptions_are_not_compared_at_unlike_severities(album):
    result = evaluator.run(album, failing(album, lambda c, _: 5 * c.severity), sample=1)
    assert result.missing and "hurt most" not in page_of(result)


def test_small_subjects_are_shown_where_no_large_one_is_hurt(album, tmp_path):
    large = [album.image(album.ids[0], name).tobytes() for name in ("clean", "fog_3")]
    clean = [album.image(image_id).tobytes() for image_id in album.ids]

    def model(image):
        rows = 20 if image.tobytes() in large else int(image.tobytes() in clean)
        return (np.indices(image.shape[:2])[0] < rows).astype(int)

    evaluator.run(album, model, corruptions="fog", severities=3, out=tmp_path / "r.h5")
    assert page_of(tmp_path, pictures=album).count("Fog at severity 3, on") == 3
