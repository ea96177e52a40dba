"""The HTML report's answer, charts and pictures."""

import base64
import html
import io
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import evaluator
from evaluator.baselines import SHIPPED
from evaluator.inference.saved_predictions import read_mask
from human_parsers import timing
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
def test_it_opens_with_the_best_model_and_then_charts_what_hurts_it(folder):
    text = page_of(folder)
    parts = "<b>Steady holds up best", "Stability is the", "under each corruption", "by severity"
    places = [text.index(part) for part in (*parts, "The models", "All the numbers")]
    assert places == sorted(places)
    assert re.search(r"It leads Frail by \S+ points, which is significant", text)
    # Snow makes 9% of the pixels wrong on average, and the IoU is then (1 − 0.09) / (1 + 0.09).
    (score,) = re.findall(r"It is hurt most by snow, where it scores (8[2-5]\.\d)", text)
    assert f"under each corruption Snow {score} " in text
    assert re.search(r"Frail [^A-Z]* Motion blur ", text)
    assert "data:image/jpeg" not in evaluator.report(folder, format="html")
    assert "holds up" not in page_of(folder, table="summary")


def test_a_lead_within_the_error_may_be_chance(album):
    def errors(parity):
        return lambda condition, index: 5 + 10 * (index % 2 == parity) + parity / 10

    options = {"corruptions": "fog", "severities": 3}
    results = [
        evaluator.run(album, failing(album, errors(p)), name=str(p), **options) for p in (0, 1)
    ]
    text = page_of(results)
    assert "which may be chance (95% interval -" in text


def test_a_lead_on_a_few_images_is_not_sure(results):
    assert "good scores highest" in (text := page_of(results.values()))
    assert "too few images to tell whether that is chance" in text


def test_on_real_results_the_words_are_the_tables_numbers():
    result = evaluator.read_result(SHIPPED / "resnet18-baseline.h5")
    frame = result.metrics()[1:]
    by_corruption = frame.groupby("corruption")["miou"].mean()
    by_severity = [result.scores().clean, *frame.groupby("severity")["miou"].mean()]
    text = page_of(result)
    assert by_corruption.idxmin() in CORRUPTIONS
    worst = by_corruption.idxmin().replace("_", " ")
    assert f"hurt most by {worst}, where it scores {by_corruption.min():.1f}" in text
    assert f"5 resnet18-baseline: {', '.join(f'{score:.1f}' for score in by_severity)} Blur" in text


@pytest.mark.slow
def test_pictures_show_each_models_worst_cases_on_request(album, folder):
    page = evaluator.report(folder, format="html", pictures=album.path)
    steady, frail = words(page).split("The worst cases of ")[1:]
    assert re.search(r"[A-Z][a-z ]+ at severity 5", steady)[0] == "Snow at severity 5"
    assert re.search(r"[A-Z][a-z ]+ at severity 5", frail)[0] == "Motion blur at severity 5"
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
    with pytest.raises(InputError, match="No result was scored on"):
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
    assert "<b>Steady holds up best: its stability under corruption" in text
    assert "Trial has only one corrupted condition, and is left out of the ranking." in text
    rival = evaluator.run(album, failing(album, lambda *_: 9), name="Rival", **options)
    among_trials = page_of([rival, trial])
    assert "Trial holds up best: its stability in one corrupted condition" in among_trials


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


def test_three_photographs_do_not_show_what_hurts_most(album):
    def lost(condition, _):
        return condition.severity * (8 if condition.corruption == "snow" else 1)

    text = page_of(evaluator.run(album, failing(album, lost), limit=3))
    assert "It scores lowest under snow, with" in text and "only 3 images per corruption" in text
    assert "hurt most by" not in text and "Snow?" in text


def test_a_corruption_within_the_margin_of_the_lowest_is_named_beside_it(album):
    def lost(condition, index):  # each of the two is worse on half of the photographs
        parity = {"snow": 0, "fog": 1}.get(condition.corruption)
        return 1 if parity is None else 15 + parity / 2 + 10 * (index % 2 == parity)

    text = page_of(evaluator.run(album, failing(album, lost), severities=3))
    assert re.search(r"under (snow|fog), with \S+, though (fog|snow) may hurt it as much", text)


def test_with_a_baseline_the_pictured_report_says_how_far_the_clean_masks_moved(album, folder):
    text = page_of(folder, baseline="Frail", pictures=album)
    assert "the masks of <b>Steady agree with those of Frail on 100.0% of the pixels" in text


def test_a_model_has_its_parameters_and_the_time_of_its_network_alone(bench, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    network = torch.nn.Conv2d(3, 20, 1)
    network.register_forward_hook(
        lambda _, given, __: clock.append(clock.pop() + len(given[0]) / 4)
    )
    result = evaluator.run(bench, network, preprocessing=models.PLAIN, corruptions="fog", flip=True)
    assert "Conv2d 80 250 ms CPU" in page_of(result)
    assert "Network time" not in page_of(evaluator.run(bench, models.by_redness, corruptions="fog"))
