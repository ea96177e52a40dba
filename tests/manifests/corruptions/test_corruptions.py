"""The kernels, against the imagecorruptions package and against their own frozen pixels."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmark_builder import build, corrupt
from benchmark_builder.cli import main
from manifests import CONDITIONS, CORRUPTIONS, InputError, InputWarning
from manifests.conditions import EXTRAS, GROUPS, IMAGENET_C_EXTRAS, select_conditions
from manifests.corruptions import known_answers
from manifests.corruptions.reference import run_package
from manifests.imaging.jpeg import encode_jpeg
from manifests.support.hashes import pixels_hash
from tests.manifests.corruptions.oracle import both_engines
from tests.support import DATA, SHARED, invoke, needs_shared, photo, python, save

MAGNIFYING = ("glass_blur", "snow", "spatter")  # a threshold or feedback can magnify one level
PINNED = Path(__file__).with_name("pixel_version_1.json")


def all_hashes(conditions=CONDITIONS):
    cards = [known_answers.synthetic_image(*size) for size in ((97, 130), (400, 23))]
    return {
        c.name: " ".join(
            pixels_hash(corrupt(card, *c, seed=7, image_id="card"))[:24] for card in cards
        )
        for c in conditions[1:]
    }


def test_all_80_outputs_keep_their_pixels():
    assert all_hashes() == json.loads(PINNED.read_text())


def test_the_extras_keep_their_pixels():
    pinned = json.loads(PINNED.with_name("pixel_version_1_extras.json").read_text())
    assert all_hashes(select_conditions(EXTRAS, None, EXTRAS)) == pinned


@pytest.mark.parametrize(
    "name", [name for name in CORRUPTIONS + IMAGENET_C_EXTRAS if name not in GROUPS["noise"]]
)
def test_with_the_same_random_choices_the_package_gives_the_same_picture(name):
    far = total = 0
    for seed, size in enumerate([(33, 47), (64, 64), (91, 58), (22, 55)]):
        for severity in range(1, 6):
            ours, theirs = both_engines(photo(*size, seed), name, severity, seed)
            far += (np.abs(ours - theirs.astype(int)) > 1).sum()
            total += ours.size
    assert far <= (total / 1000 if name in MAGNIFYING else 0)


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "defocus_blur",
        "motion_blur",
        "saturate",
        "fog",
        "frost",
        "snow",
        "spatter",
        *IMAGENET_C_EXTRAS,
    ],
)
def test_it_does_so_on_a_photograph_too(name):
    image = np.array(Image.open(next(DATA.glob("lip/**/86_185913.jpg"))).convert("RGB"))
    for severity in range(1, 6):
        ours, theirs = both_engines(image, name, severity)
        assert (np.abs(ours - theirs.astype(int)) > 1).mean() <= (
            0.001 if name in MAGNIFYING else 0
        )


@pytest.mark.parametrize(
    "condition", [c for c in CONDITIONS if c.corruption in GROUPS["noise"]], ids=str
)
def test_noise_has_the_packages_distribution(condition):
    for level in (3, 128, 240):
        flat = np.full((150, 150, 3), level, np.uint8)
        ours, theirs = (
            corrupt(flat, *condition),
            run_package(flat, condition, np.random.RandomState(level)),
        )
        shares = [
            np.bincount(image.ravel(), minlength=256).cumsum() / flat.size
            for image in (ours, theirs)
        ]
        assert np.abs(shares[0] - shares[1]).max() < 0.013  # Kolmogorov and Smirnov, p = 2e-5
        values = ours.ravel().astype(float)
        assert all(
            abs(np.corrcoef(values[:-lag], values[lag:])[0, 1]) < 0.02 for lag in (1, 3, 450)
        )


@pytest.mark.slow
@needs_shared
def test_the_reference_statistics_have_no_cell_that_differs():
    assert "0 of 163" in python(SHARED / "reference/corruptions/check.py").stdout


@pytest.mark.parametrize("size", [(22, 55), (60, 20), (1, 1)])
@pytest.mark.parametrize("level", [0, 128, 255])
def test_tiny_and_flat_images_get_all_80_variants_and_no_accidental_black(size, level):
    image = np.full((*size, 3), level, np.uint8)
    for condition in select_conditions(extras=EXTRAS)[1:]:
        found = corrupt(image, *condition)
        assert (found.shape, found.dtype) == (image.shape, np.uint8)
        if level and not (size == (1, 1) and condition.corruption in GROUPS["noise"]):
            assert found.any(), condition
    assert (image == level).all()


def test_the_draws_depend_on_seed_and_id_and_on_no_global_state():
    image = photo()
    first = corrupt(image, "snow", 3, image_id="a")
    np.random.seed(1)
    assert (corrupt(image[::-1][::-1], "snow", 3, image_id="a") == first).all()
    assert (corrupt(image, "snow", 3, image_id="b") != first).any()
    assert (corrupt(image, "snow", 3, image_id="a", seed=1) != first).any()


def test_once_encoded_corrupt_gives_the_built_file(bench):
    for condition in CONDITIONS[1:]:
        pixels = corrupt(bench.image("b_1"), *condition, image_id="b_1")
        if condition.corruption == "jpeg_compression":
            np.testing.assert_array_equal(bench.image("b_1", condition), pixels)
        else:
            buffer = io.BytesIO()
            Image.fromarray(pixels).save(buffer, "JPEG", quality=95)
            assert bench.read("b_1", condition) == buffer.getvalue()


@pytest.mark.parametrize("severity", [0, 6, -1, 2.5, True])
def test_a_severity_outside_1_to_5_is_refused_with_the_choices(severity, source, tmp_path):
    with pytest.raises(InputError, match="1, 2, 3, 4, 5"):
        corrupt(photo(), "fog", severity)
    done = invoke(
        main,
        "build",
        "lip",
        "--source",
        source,
        "--out",
        tmp_path / "x",
        f"--severities={severity}",
    )
    assert done.exit_code == 2
    assert "'1', '2', '3', '4', '5'" in done.stderr


def test_a_misspelt_corruption_and_a_wrong_array_are_refused():
    with pytest.raises(InputError, match=r"Did you mean gaussian_noise.*spatter"):
        corrupt(photo(), "gausian_noise", 1)
    with pytest.raises(InputError, match="uint8"):
        corrupt(photo() / 255, "fog", 1)


@pytest.mark.parametrize(
    ("target", "wrong", "message"),
    [
        ("encode_jpeg", lambda pixels, _: encode_jpeg(pixels, 94), "other JPEG bytes"),
        ("run_engine", lambda _, image, *__: image, "gave other pixels"),
    ],
)
def test_a_machine_that_computes_otherwise_builds_nothing(
    source, tmp_path, monkeypatch, target, wrong, message
):
    known_answers._check.cache_clear()
    known_answers._check_jpeg.cache_clear()
    monkeypatch.setattr(known_answers, target, wrong)
    with pytest.raises(InputError, match=message):
        build("lip", source=source, out=tmp_path / "out", jobs=1)
    assert not (tmp_path / "out").exists()


def test_the_reference_engine_is_seeded_and_its_manifest_promises_nothing(source, bench, tmp_path):
    with pytest.warns(InputWarning, match="vary"):
        first, second = (
            build(
                "lip",
                source=source,
                out=tmp_path / name,
                limit=1,
                severities=[2],
                engine="imagecorruptions",
                jobs=1,
            )
            for name in "ab"
        )
    assert first.digest == second.digest
    assert (len(first.conditions), first.info()["reproducible"]) == (17, False)
    assert first.id.split("-")[2] != bench.id.split("-")[2]


def test_preview_has_a_row_for_each_corruption(tmp_path):
    invoke(
        main, "preview", save(tmp_path / "a.png", photo(200, 150)), "--out", tmp_path / "sheet.png"
    )
    width, height = Image.open(tmp_path / "sheet.png").size
    assert (width // 156, height // 226) == (6, 16)
