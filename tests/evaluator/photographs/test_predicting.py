"""Masks and overlays of photographs."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import evaluator
import human_parsers
from evaluator.cli import main
from human_parsers import photographs
from human_parsers.transforms.preprocessing import Preprocessing
from manifests import InputError
from manifests.imaging.overlays import CLASS_COLOURS
from tests import models
from tests.support import invoke, photo, save

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

REDNESS = f"{models.__file__}:redness"
FLAGS = [f"--set={key}={value}" for key, value in models.PLAIN.items()]
UPRIGHT = photo(120, 90)


@pytest.fixture
def folder(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    exif[0x010F] = "A maker of phones"
    save(tmp_path / "photos/trip/a.png", np.rot90(UPRIGHT), exif=exif)
    save(tmp_path / "photos/b.png", photo(seed=1))
    return tmp_path / "photos"


@pytest.mark.parametrize("kind", ["factory", "torchscript", "onnx"])
def test_each_mask_is_upright_with_its_class_ids_as_indices(kind, folder, tmp_path):
    model = {"factory": REDNESS, "torchscript": tmp_path / "m.pt", "onnx": tmp_path / "m.onnx"}[
        kind
    ]
    example = torch.zeros(1, 3, 8, 8)
    if kind == "torchscript":
        torch.jit.trace(models.redness(), example).save(model)
    elif kind == "onnx":
        axes = {"input_names": ["x"], "dynamic_axes": {"x": {2: "height", 3: "width"}}}
        torch.onnx.export(models.redness(), example, model, dynamo=False, **axes)
    out = folder / "parsed"
    for _ in range(2):  # its output is not taken for photographs
        done = invoke(main, "predict", folder, "--model", model, *FLAGS, "--out", out)
        assert done.stdout.startswith("2 × ")
    mask = Image.open(out / "masks/trip__a.png")
    assert mask.mode == "P" and np.array_equal(mask, models.by_redness(UPRIGHT))
    overlay = Image.open(out / "overlays/trip__a.jpg")
    assert (overlay.width, overlay.height > 120, dict(overlay.getexif())) == (90, True, {})
    assert len(json.loads((out / "classes.json").read_text("utf-8"))) == 20


def test_an_overlay_shows_a_class_in_its_colour_on_any_garment_and_names_it(tmp_path):
    pixels = np.full((300, 400, 3), (200, 40, 40), np.uint8)
    pixels[:, 200:] = (20, 110, 160)  # as bright
    path = save(tmp_path / "a.png", pixels)
    evaluator.predict(path, lambda image: 2 * (np.indices((300, 400))[0] < 150), out=tmp_path / "p")
    drawn = np.array(Image.open(tmp_path / "p/overlays/a.jpg"), int)
    for column in (100, 300):
        distances = np.abs(CLASS_COLOURS[:20] - drawn[50, column]).sum(1)
        assert np.abs(drawn[50, column] - drawn[50, 100]).max() < 5 and distances[2] < 150
    assert np.abs(drawn[200, 100] - 0.75 * pixels[200, 100]).max() < 5
    assert (np.abs(drawn[270:, :30] - CLASS_COLOURS[2]).sum(2) < 60).any()  # the legend's swatch


def checkpoint(path, seed=0):
    torch.manual_seed(seed)
    config = models.config("schp", 3, width=1 / 16, size=17)
    settings = Preprocessing(**models.PLAIN | {"resize": "letterbox", "size": 17})
    models.save(config.build(), config, ["Background", "Hat", "Coat"], path, settings)
    return path


def test_it_continues_redoes_a_changed_photograph_and_keeps_another_models_masks(folder, tmp_path):
    model, out = checkpoint(tmp_path / "m.safetensors"), tmp_path / "parsed"
    masks = evaluator.predict(folder, model, out=out)
    written = masks[folder / "trip/a.png"].stat().st_ino
    save(folder / "b.png", photo(50, 20))
    evaluator.predict(folder, model, out=out)
    assert masks[folder / "trip/a.png"].stat().st_ino == written
    assert Image.open(masks[folder / "b.png"]).size == (20, 50)
    assert json.loads((out / "classes.json").read_text("utf-8")) == ["Background", "Hat", "Coat"]
    for other, place in ((checkpoint(tmp_path / "n.safetensors", 1), out), (model, folder)):
        with pytest.raises(InputError, match="Choose a new folder"):
            evaluator.predict(folder, other, out=place)


def test_a_bad_file_is_named_after_the_others_are_done(folder, tmp_path):
    (folder / "a broken one.jpg").write_bytes(b"\xff\xd8")
    with pytest.raises(InputError, match="a broken one"):
        evaluator.predict(folder, models.by_redness, out=tmp_path / "p")
    assert len([*tmp_path.glob("p/masks/*.png")]) == 2


def test_one_call_gives_one_images_mask(folder):
    path = folder / "trip/a.png"
    parser = human_parsers.load(REDNESS, preprocessing=models.PLAIN)
    for image in (path, str(path), Image.open(path), UPRIGHT):
        assert np.array_equal(human_parsers.parse(image, parser), models.by_redness(UPRIGHT))
    mask = human_parsers.parse(path, REDNESS, preprocessing=models.PLAIN)
    assert np.array_equal(mask, models.by_redness(UPRIGHT))


def test_a_huge_photograph_is_parsed_smaller_and_its_mask_has_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(photographs, "WORKING_SIDE", 60)
    seen = []

    def model(image):
        seen.append(image.shape)
        return np.indices(image.shape[:2])[0] // 30

    masks = evaluator.predict(save(tmp_path / "a.png", UPRIGHT), model, out=tmp_path / "p")
    assert seen == [(60, 45, 3)]
    assert np.array_equal(Image.open(*masks.values()), np.indices((120, 90))[0] // 60)


def test_another_photograph_of_one_name_does_not_replace_its_mask(tmp_path):
    for seed, day in enumerate(["monday", "tuesday"]):
        save(tmp_path / day / "IMG_1.png", photo(seed=seed))
    (mask,) = evaluator.predict(tmp_path / "monday", models.by_redness, out=tmp_path / "p").values()
    before = mask.read_bytes()
    with pytest.raises(InputError, match="the mask of another photograph"):
        evaluator.predict(tmp_path / "tuesday", models.by_redness, out=tmp_path / "p")
    assert mask.read_bytes() == before


def test_a_failed_attempt_leaves_the_folder_free_and_a_postprocess_is_a_setting(folder, tmp_path):
    model, out = checkpoint(tmp_path / "m.safetensors"), tmp_path / "parsed"
    (tmp_path / "post.py").write_text("f = lambda out: out['logits']\ng = lambda out: -f(out)\n")
    with pytest.raises(InputError, match="class_map"):
        evaluator.predict(folder, model, out=out, set={"class_map": {"Hat": "Coat"}})
    evaluator.predict(folder, model, out=out, set={"postprocess": f"{tmp_path}/post.py:f"})
    with pytest.raises(InputError, match="another model or setting"):
        evaluator.predict(folder, model, out=out, set={"postprocess": f"{tmp_path}/post.py:g"})
