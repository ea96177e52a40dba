"""No command loses an earlier result, or a warning that bears on a score."""

import json
from functools import partial

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import nn

import benchmark_builder
import evaluator
from evaluator.cli import main
from evaluator.inference.journal import Journal
from manifests import InputError
from tests import models, scenes
from tests.scenes import ByColour, by_colour
from tests.support import (
    ROOT,
    invoke,
    patches,
    photo,
    same_counts,
    save,
    torchrun,
    write_predictions,
)

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

FACTORY = f"{models.__file__}:small"  # its weights are random


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    return scenes.labelled(tmp_path_factory.mktemp("boxes"), corruptions="fog", severities=1)


def writers(kind, boxes, tmp_path):
    """Return two functions, which write the results of two models under one name."""
    out = tmp_path / "r.h5"

    def writer(bias):
        def function(image):
            return by_colour(image) * (bias == 0)

        script = tmp_path / f"{bias}/best.pt"
        script.parent.mkdir()
        torch.jit.save(torch.jit.script(ByColour(bias=bias).head), script)
        masks = write_predictions(boxes, script.parent / "m", lambda label, *_: label * (bias == 0))
        return {
            "file": lambda **o: scenes.run(boxes, script, out=out, **o),
            "module": lambda **o: scenes.run(boxes, ByColour(bias=bias), out=out, **o),
            "function": lambda **o: evaluator.run(boxes, function, out=out, **o),
            "masks": lambda **o: evaluator.score(boxes, masks, partial=True, out=out, **o),
            "save": lambda **o: evaluator.run(boxes, function).save(out, **o),
        }[kind]

    return writer(0), writer(3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["file", "module", "function", "masks", "save"])
def test_only_overwrite_replaces_the_result_of_another_model(kind, boxes, tmp_path):
    first, second = writers(kind, boxes, tmp_path)
    first()
    first()  # the same model may run again
    stored = (tmp_path / "r.h5").read_bytes()
    score = evaluator.read_result(tmp_path / "r.h5").scores().clean
    with pytest.raises(InputError, match="--overwrite"):
        second()
    assert (tmp_path / "r.h5").read_bytes() == stored
    second(overwrite=True)
    assert evaluator.read_result(tmp_path / "r.h5").scores().clean < score


def test_another_models_masks_of_photographs_are_kept_too(tmp_path):
    bench = scenes.unlabelled(tmp_path)
    options = {"name": "m", "corruptions": [], "out": tmp_path / "r.h5"}
    evaluator.run(bench, lambda image: by_colour(image), **options)
    mask = tmp_path / "r-masks/clean/00.png"
    stored = mask.read_bytes()
    with pytest.raises(InputError, match="--overwrite"):
        evaluator.run(bench, lambda image: by_colour(image) // 2, **options)
    assert mask.read_bytes() == stored
    result = scenes.run(bench, ByColour(bias=3), overwrite=True, **options)
    assert mask.read_bytes() != stored and same_counts(
        result, evaluator.read_result(options["out"])
    )


@pytest.mark.parametrize("is_finished", [False, True])
def test_resuming_needs_the_same_weights_of_a_factory(is_finished, boxes, tmp_path, monkeypatch):
    def run(seed, **options):
        torch.manual_seed(seed)
        return scenes.run(boxes, FACTORY, out=tmp_path / "r.h5", **options)

    def write_and_stop(journal, block, write=Journal.write):
        write(journal, block)
        raise KeyboardInterrupt

    if is_finished:
        run(0)
    else:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Journal, "write", write_and_stop)
            run(0)
    with pytest.raises(InputError, match="other weights"):
        run(1, resume=True, corruptions="fog")
    resumed = run(0, resume=True, corruptions="fog")
    torch.manual_seed(0)
    assert same_counts(resumed, scenes.run(boxes, FACTORY, corruptions="fog"))


def sigmoids(boxes, _):
    return boxes, nn.Sequential(ByColour(), nn.Sigmoid()), {"measures": "confidence"}


def no_weights(boxes, _):
    return boxes, FACTORY, {}


def unfinished_training(boxes, folder):
    config = models.config("ce2p", 4, width=1 / 16)
    (folder / "run").mkdir()
    models.save(config.build(), config, boxes.classes, folder / "run/latest.safetensors")
    return boxes, folder / "run", {}


def in_place_abn(boxes, folder):
    state = {
        k: -v for k, v in models.small(4).state_dict().items() if k[2:] != "num_batches_tracked"
    }
    torch.save(state | {"1.running_var": torch.ones(8)}, folder / "abn.pth")
    return boxes, FACTORY, {"weights": folder / "abn.pth"}


def large_images(_, folder):
    save(folder / "val_images/a.jpg", photo(40, 1100))
    save(folder / "val_segmentations/a.png", patches(40, 1100))
    (folder / "val_id.txt").write_text("a")
    benchmark_builder.build("lip", source=folder, out=folder / "b", corruptions=[])
    return folder / "b", models.redness(), {}


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (sigmoids, "do not add up to 1"),
        (no_weights, "was given no weights"),
        (unfinished_training, "has not ended"),
        (in_place_abn, "as InPlaceABN leaves them"),
        (large_images, "1,100 px long"),
    ],
)
def test_a_warning_is_stored_and_shown_wherever_the_result_is(case, words, boxes, tmp_path):
    bench, model, options = case(boxes, tmp_path)
    out = tmp_path / "results/r.h5"
    scenes.run(bench, model, out=out, **options)
    stored = evaluator.read_result(out)
    (warning,) = [text for text in stored.doubts if words in text]
    assert "/" not in warning and words in stored._repr_html_()
    assert warning in json.loads(evaluator.report(out, format="json"))["results"][0]["warnings"]
    formats = ("text", "csv", "markdown", "latex", "html")
    texts = [evaluator.report(out, format=format) for format in formats]
    invoke(main, "leaderboard", out.parent, "--out", tmp_path / "site")
    texts += [page.read_text() for page in tmp_path.glob("site/**/*.html")]
    assert len(texts) == 7 and all(words in " ".join(text.split()) for text in texts)
    assert words in invoke(main, "check", out).stderr


@pytest.mark.parametrize("option", ["--baseline", "--metric", "--out"])
def test_a_second_value_of_an_option_is_refused(option, results):
    done = invoke(main, "report", *results.values(), option, "good", f"{option}=poor")
    assert (done.exit_code, f"{option} is given 2 times" in done.stderr) == (2, True)


def test_a_copy_of_a_result_is_not_another_seed(variant):
    files = [variant("A"), variant("A"), variant("A", of="poor")]
    (seeds,) = json.loads(evaluator.report(files, seeds=True, format="json"))["seeds"]
    scores = [evaluator.read_result(file).miou_c for file in files[1:]]
    assert seeds["runs"] == 2
    assert seeds["estimates"]["corrupted"]["std"] == pytest.approx(np.std(scores, ddof=1))


def test_a_checkpoint_does_not_replace_the_scored_masks_of_another_model(boxes, tmp_path):
    writers("masks", boxes, tmp_path)[0](name="best")
    with pytest.raises(InputError, match="--overwrite"):
        scenes.run(boxes, tmp_path / "3/best.pt", out=tmp_path / "r.h5")
    assert evaluator.read_result(tmp_path / "r.h5").scores().clean == 100


def test_saved_masks_keep_their_runs_warnings_and_never_mix_two_networks(boxes, tmp_path):
    masks = tmp_path / "masks"
    scenes.run(boxes, FACTORY, corruptions="fog", save_predictions=masks)
    assert "given no weights" in evaluator.score(boxes, masks, partial=True).doubts[-1]
    with pytest.raises(InputError, match="another model"):
        scenes.run(boxes, FACTORY, save_predictions=masks, resume=True)
    scenes.run(boxes, FACTORY, save_predictions=masks, resume=True, overwrite=True)
    assert [path.name for path in masks.iterdir() if path.is_dir()] == ["clean"]


def test_predict_keeps_another_functions_masks_and_remakes_those_read_the_old_way(tmp_path):
    picture = save(tmp_path / "a.png", scenes.scene(0)[0])
    (mask,) = evaluator.predict(
        picture, lambda image: by_colour(image), out=tmp_path / "f"
    ).values()
    with pytest.raises(InputError, match="mask of another model"):
        evaluator.predict(picture, lambda image: 0 * by_colour(image), out=tmp_path / "f")
    assert np.array(Image.open(mask)).any()

    torch.jit.script(ByColour().head).save(tmp_path / "m.pt")
    options = {"out": tmp_path / "n", "preprocessing": scenes.UNIT}
    (mask,) = evaluator.predict(picture, tmp_path / "m.pt", **options).values()
    old = PngInfo()
    for key in ("source-sha256", "path-sha256"):
        old.add_text(key, Image.open(mask).info[key])
    save(mask, np.zeros((36, 44), np.uint8), pnginfo=old)
    evaluator.predict(picture, tmp_path / "m.pt", **options)
    assert np.array(Image.open(mask)).any()


RANKS = """
import sys, torch
from human_parsers.runtime.ranks import rank
from tests import models, scenes
torch.manual_seed(rank())
scenes.run(sys.argv[1], models.small(4), out=sys.argv[2], distributed=True)
"""


@pytest.mark.slow
def test_ranks_with_different_weights_all_run_those_of_the_first(boxes, tmp_path):
    (tmp_path / "ranks.py").write_text(f"import sys; sys.path.insert(0, {str(ROOT)!r}){RANKS}")
    torchrun(tmp_path / "ranks.py", boxes.path, tmp_path / "r.h5")
    torch.manual_seed(0)
    assert same_counts(evaluator.read_result(tmp_path / "r.h5"), scenes.run(boxes, models.small(4)))


@pytest.mark.parametrize("resume", [True, False])
def test_a_run_opens_its_earlier_result_once(boxes, tmp_path, monkeypatch, resume):
    out, opened = tmp_path / "r.h5", []
    evaluator.run(boxes, scenes.by_colour, corruptions=[], out=out)

    def recording(file, *arguments, real=h5py.File, **options):
        opened.append(file)
        return real(file, *arguments, **options)

    monkeypatch.setattr(h5py, "File", recording)
    wider = evaluator.run(boxes, scenes.by_colour, corruptions="fog", out=out, resume=resume)
    assert (opened.count(out), list(wider.counts)) == (1, [str(c) for c in boxes.conditions])


def test_a_wrong_option_or_destination_is_refused_before_the_model_is_loaded(boxes, tmp_path):
    (tmp_path / "notes.h5").write_text("not a result")
    with pytest.raises(InputError, match="exists and is not a result"):
        evaluator.run(boxes, "no-such-model.pth", out=tmp_path / "notes.h5")
    with pytest.raises(InputError, match="flip must be True or False, not 1"):
        evaluator.run(boxes, "no-such-model.pth", flip=1)


def test_a_result_that_cannot_be_read_is_replaced_only_on_request(boxes, tmp_path):
    out = tmp_path / "r.h5"
    result = evaluator.run(boxes, scenes.by_colour, out=out)
    with h5py.File(out, "a") as file:
        del file["conditions/clean/correct"]
    before = out.read_bytes()
    for write in (
        partial(evaluator.run, boxes, scenes.by_colour, out=out),
        partial(result.save, out),
    ):
        with pytest.raises(InputError, match="holds a result that is damaged"):
            write()
    assert out.read_bytes() == before
    result.save(out, overwrite=True)
    assert same_counts(evaluator.read_result(out), result)


def test_counts_of_other_images_under_the_same_id_are_not_dropped(tmp_path):
    def with_extra(name, body):
        (tmp_path / f"{name}.py").write_text(
            f"def dim(image, severity, random):\n    return {body}"
        )
        options = {"corruptions": [], "severities": 1, "container": "folders"}
        return scenes.labelled(tmp_path / name, extras=f"{tmp_path}/{name}.py:dim", **options)

    first, second = with_extra("a", "image // 2"), with_extra("b", "image // 3")
    assert first.id == second.id
    out = tmp_path / "r.h5"
    result = evaluator.run(first, scenes.by_colour, out=out)
    for chosen in (None, []):
        with pytest.raises(InputError, match="was counted on other images of dim_1"):
            evaluator.run(second, scenes.by_colour, out=out, resume=True, corruptions=chosen)
    assert same_counts(evaluator.read_result(out), result)
