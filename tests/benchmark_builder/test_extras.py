"""Extra corruptions, from a build to its tables."""

import json

import numpy as np
import pytest

import evaluator
from benchmark_builder import build, convert
from manifests import InputError, InputWarning, verify
from manifests.conditions import IMAGENET_C_EXTRAS
from tests import models
from tests.support import same_counts, write_predictions

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

LOW_LIGHT = """
def low_light(image, severity, random):
    return image // (severity + 1) + random.integers(3, size=image.shape, dtype="uint8")
"""
IMAGENET_C = """
gaussian_noise shot_noise impulse_noise defocus_blur glass_blur motion_blur zoom_blur
snow frost fog brightness contrast elastic_transform pixelate jpeg_compression""".split()  # noqa: SIM905


@pytest.fixture
def extended(source, tmp_path):
    (tmp_path / "mine.py").write_text(LOW_LIGHT)

    def built(out="out", **options):
        options = {
            "extras": [*IMAGENET_C_EXTRAS, f"{tmp_path}/mine.py:low_light"],
            "jobs": 1,
        } | options
        return build("lip", source=source, out=tmp_path / out, **options)

    return built


@pytest.mark.slow
@pytest.mark.parametrize("container", ["folders", "hdf5", "on-demand"])
def test_they_leave_the_id_and_miou_c_alone_in_every_container(
    extended, bench, tmp_path, container
):
    wider = extended(container=container)
    (tmp_path / "mine.py").unlink()  # reading a benchmark runs no code of the user's
    assert (wider.id, len(wider.conditions), verify(wider, jobs=1)) == (bench.id, 101, [])
    assert wider.info()["user_corruptions"] == ["low_light"]
    ran = evaluator.run(wider, models.by_redness, save_predictions=tmp_path / "masks")
    plain = evaluator.run(bench, models.by_redness)
    assert (ran.miou_c, ran.complete) == (plain.miou_c, True)
    assert plain.digests.items() < ran.digests.items()
    assert same_counts(ran, evaluator.score(wider, tmp_path / "masks"))
    copy = convert(wider, container="folders", out=tmp_path / "copy", jobs=1)
    assert (copy.path / "extras/low_light/low_light_2/a.jpg").read_bytes() == wider.read(
        "a", "low_light_2"
    )


def test_they_are_reported_and_drawn_with_imagenet_cs_mean(extended, tmp_path):
    wider, out = extended(), tmp_path / "r.h5"
    result = evaluator.run(wider, models.by_redness, out=out, save_predictions=tmp_path / "masks")
    (body,) = json.loads(evaluator.report(out, format="json"))["results"]
    by_corruption = result.metrics().groupby("corruption")["miou"].mean()
    assert body["mpc"] == pytest.approx(by_corruption[IMAGENET_C].mean())
    assert body["extras"]["low_light"]["4"]["miou"] == result.metrics().loc["low_light_4", "miou"]
    assert len(body["cells"]) == 16
    text = evaluator.report(out, format="markdown", table="extras")
    assert f"{body['mpc']:.2f}" in text
    assert "cannot vouch" in text
    cases = evaluator.gallery(
        wider.path, [tmp_path / "masks"], out=tmp_path / "a.pdf", corruptions=["pixelate"]
    ).cases
    assert (cases[-1][1], (tmp_path / "a.pdf").read_bytes()[:4]) == ("pixelate_5", b"%PDF")


def test_a_users_function_is_seeded_and_may_not_change(extended, tmp_path):
    options = {"corruptions": [], "severities": 1, "encoding": "png"}
    first, second = extended("a", **options), extended("b", **options | {"jobs": 2})
    assert first.digest == second.digest
    noise = first.image("a", "low_light_1") - first.image("a") // 2
    assert np.unique(noise).tolist() == [0, 1, 2]
    (tmp_path / "a/extras/low_light/low_light_1/a.png").unlink()
    with pytest.raises(InputError, match="give its function again"):
        extended("a", **options, extras=[])
    (tmp_path / "mine.py").write_text(LOW_LIGHT.replace("3", "4"))
    with pytest.raises(InputError, match="has changed since"):
        extended("a", **options)


@pytest.mark.parametrize("container", ["folders", "on-demand"])
def test_a_benchmark_never_mixes_our_low_light_with_a_users(extended, container):
    options = {"corruptions": [], "container": container}
    extended("theirs", severities=1, **options)
    extended("ours", severities=1, extras="low_light", **options)
    with pytest.raises(InputError, match="cannot hold both"):
        extended("theirs", severities=2, extras="low_light", **options)
    with pytest.raises(InputError, match="cannot hold both"):
        extended("ours", severities=2, **options)


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [
        ("fog", "image", "is taken"),
        ("dim", "image / 2", "must return uint8"),
        ("dim", "1 / 0", "at line 2"),
    ],
)
def test_a_function_that_cannot_serve_is_refused(extended, tmp_path, name, body, cause):
    (tmp_path / "bad.py").write_text(f"def {name}(image, severity, random):\n    return {body}\n")
    with pytest.raises(InputError, match=cause):
        extended(extras=f"{tmp_path}/bad.py:{name}")
    assert not (tmp_path / "out").exists()


def test_a_folder_of_masks_that_matches_no_condition_is_named(bench, tmp_path):
    masks = write_predictions(bench, tmp_path, conditions=["clean", "zoom_blur_1", "fogg_2"])
    with pytest.warns(InputWarning, match="match no condition.*fogg_2.*zoom_blur_1"):
        assert len(evaluator.score(bench, masks, partial=True).metrics()) == 1


@pytest.mark.parametrize("draw", ["numpy.random.randint(99)", "random.randrange(99)"])
def test_a_function_that_draws_globally_is_mended_to_its_pixels(source, tmp_path, draw, notes):
    code = f"import numpy, random\ndef hiss(image, *_):\n    return image // 2 + {draw}\n"
    (tmp_path / "mine.py").write_text(code)
    options = {"source": source, "out": tmp_path / "b", "corruptions": [], "jobs": 1}
    first = build("lip", extras=f"{tmp_path}/mine.py:hiss", **options)
    assert "hiss must not move, turn or crop the picture" in notes()
    (first.path / "extras/hiss/hiss_2/a.jpg").unlink()
    np.random.seed(5)
    again = build("lip", extras=f"{tmp_path}/mine.py:hiss", **options)
    assert again.digest == first.digest
    assert np.random.rand() == np.random.RandomState(5).rand()


def test_a_function_that_never_repeats_itself_is_mended_under_a_new_digest(source, tmp_path):
    draw = "numpy.random.default_rng().integers(0, 256, image.shape, 'uint8')"
    (tmp_path / "mine.py").write_text(f"import numpy\ndef hiss(image, *_):\n    return {draw}\n")
    options = {"source": source, "out": tmp_path / "b", "corruptions": [], "jobs": 1}
    first = build("lip", extras=f"{tmp_path}/mine.py:hiss", **options)
    (first.path / "extras/hiss/hiss_2/a.jpg").unlink()
    with pytest.warns(InputWarning, match="hiss_2 gave other pixels"):
        again = build("lip", extras=f"{tmp_path}/mine.py:hiss", **options)
    assert again.digest != first.digest
    assert verify(again, jobs=1) == []
