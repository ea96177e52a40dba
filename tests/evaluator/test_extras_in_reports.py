"""An extra corruption is compared like any other: with gains, intervals, classes and an answer."""

import csv
import io
import json
import re

import numpy as np
import pytest
from PIL import Image

import evaluator
from benchmark_builder import build
from benchmark_builder.cli import main as builder
from manifests import InputError
from tests import models
from tests.support import invoke, photo, report_json, save, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

DIM = "def low_light(image, severity, random):\n    return image // 2\n"


def brightening(image):
    """A model that undoes most of a loss of light."""
    gain = 130 / image.mean() if image.mean() < 100 else 1
    return models.by_redness(np.clip(image * gain, 0, 255).astype(np.uint8)) // 7


def plain(image):
    return models.by_redness(image) // 7


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    ids = [f"{number}" for number in range(40)]
    root = write_split(tmp_path_factory.mktemp("extras") / "source", ids)
    for seed, name in enumerate(ids):
        save(root / f"val_images/{name}.jpg", photo(seed=seed))
        save(root / f"val_segmentations/{name}.png", plain(photo(seed=seed)))
    return root


@pytest.fixture(scope="module")
def results(source):
    options = {"corruptions": ["jpeg_compression"], "severities": [1, 2], "extras": "low_light"}
    bench = build("lip", source=source, out=source.with_name("C"), jobs=1, **options)
    return [evaluator.run(bench, model) for model in (plain, brightening)]


def mean_on_low_light(result):
    return result.metrics().query("corruption == 'low_light'").miou.mean()


def test_an_extra_has_one_paired_gain_in_json_csv_and_the_answer(results):
    gain = mean_on_low_light(results[1]) - mean_on_low_light(results[0])
    text = evaluator.report(results, baseline="plain", format="json")
    found = json.loads(text)["results"]
    (body,) = (body for body in found if body["name"] == "brightening")
    paired = body["baseline"]["gains"]["extra_low_light"]
    assert 0 < paired["low"] < paired["value"] == pytest.approx(gain)
    table = evaluator.report(results, baseline="plain", table="extras", format="csv")
    (row,) = (row for row in csv.DictReader(io.StringIO(table)) if "brightening" in row.values())
    assert float(row["low_light_gain"]) == pytest.approx(gain, abs=0.01)
    page = evaluator.report(results, format="html")
    assert re.search(r"Under low light at severit[\w ,]+, brightening holds up best", page)
    assert f"(95% interval {paired['low']:+.1f} to {paired['high']:+.1f})" in page
    assert "hurt most by low light" in " ".join(evaluator.report(results[0]).split())


def test_an_extra_has_its_class_table(results):
    text = evaluator.report(results[0], table="classes", format="markdown")
    assert "by class, low_light at severities 1, 2" in text


def test_results_of_only_an_extra_have_an_answer(source):
    bench = source.with_name("only")
    build("lip", source=source, out=bench, corruptions=[], severities=3, extras="low_light", jobs=1)
    page = evaluator.report([evaluator.run(bench, m) for m in (plain, brightening)], format="html")
    assert re.search(r"Under low light at severit[\w ,]+, brightening holds up best", page)


def test_a_sample_of_our_low_light_is_not_compared_with_a_users(source, tmp_path):
    (tmp_path / "mine.py").write_text(DIM)
    found = []
    for name, extra in {"ours": "low_light", "theirs": f"{tmp_path}/mine.py:low_light"}.items():
        options = {"corruptions": "fog", "extras": extra, "container": "on-demand", "jobs": 1}
        bench = build("lip", source=source, out=tmp_path / name, **options)
        found.append(evaluator.run(bench, plain, name=name, sample=8, out=tmp_path / f"{name}.h5"))
    for body in report_json(tmp_path / "ours.h5", tmp_path / "theirs.h5", "--baseline", "ours"):
        assert "extra_low_light" not in body["baseline"]["gains"]
    with pytest.raises(evaluator.DropError, match="different images of low_light"):
        evaluator.report(found, baseline="ours", max_drop=100)
    with pytest.raises(InputError, match="counted on other images"):
        evaluator.run(bench, plain, name="ours", out=tmp_path / "ours.h5", resume=True)


def test_the_preview_shows_a_users_function(source, tmp_path):
    (tmp_path / "mine.py").write_text(DIM.replace("low_light", "black").replace("// 2", "* 0"))
    chosen = ["--corruptions", f"chat_compression,{tmp_path}/mine.py:black"]
    invoke(builder, "preview", source / "val_images/0.jpg", *chosen, "--out", tmp_path / "p.png")
    assert (np.array(Image.open(tmp_path / "p.png").convert("L")) == 0).sum() >= 5 * 36 * 44
