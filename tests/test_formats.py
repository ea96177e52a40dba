"""What earlier releases stored still opens, whole."""

import json
import lzma
import re
import shutil

import pytest
import torch

import benchmark_builder
import evaluator
import human_parsers
import manifests
from evaluator.inference.model_info import PREPROCESSING_KEYS, ModelInfo
from evaluator.reports.site.settings import read_site
from heteraug.recipes import builtin_recipes, load_recipe
from human_parsers.heads import SCHP
from human_parsers.models.cards import read_card
from human_parsers.transforms.preprocessing import Preprocessing, settings_table
from human_parsers.weights.checkpoints import read_checkpoint
from manifests.corruptions.known_answers import synthetic_image
from manifests.support.hashes import sha256
from tests import models, scenes
from tests.models import logits_of
from tests.support import ROOT, TIMM_SETUP, dinov2_or_skip, python, report_json, same_counts

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


@pytest.fixture(params=["0.1.0"])
def release(request):
    return ROOT / "tests" / "fixtures" / request.param


@pytest.fixture
def expected(release):
    return json.loads((release / "expected.json").read_text())


@pytest.mark.parametrize("container", ["folders", "hdf5"])
def test_a_benchmark_opens_verifies_and_builds_again_the_same(
    release, expected, container, tmp_path
):
    bench = manifests.open_benchmark(release / container)
    assert (bench.id, bench.digest) == (expected["id"], expected["digest"])
    assert manifests.verify(bench, jobs=1) == []
    assert (bench.image("one") == synthetic_image(16, 20)).all()
    again = benchmark_builder.build(
        release / "dataset.toml",
        source=release / "source",
        out=tmp_path,
        corruptions=["fog"],
        severities=[3],
        jobs=1,
    )
    assert (again.id, again.digest) == (bench.id, bench.digest)


def test_a_result_opens_and_its_submission_scores_the_same(release, expected):
    result = evaluator.read_result(release / "result.h5")
    counts = result.counts | {attack.name: found for attack, found in result.attacks.items()}
    assert {name: found.confusion.tolist() for name, found in counts.items()} == expected[
        "confusion"
    ]
    (body,) = report_json(release / "result.h5")
    assert (body["name"], body["benchmark"], body["test_settings"]) == (
        "Synthetic",
        expected["id"],
        "single scale, flip",
    )
    scored = evaluator.score(release / "hdf5", release / "predictions", partial=True)
    assert scored.per_image("fog_3").equals(result.per_image("fog_3"))
    assert scored.provenance.declared == result.provenance.declared


@pytest.mark.slow
def test_each_architectures_checkpoint_gives_the_same_logits(release, expected, tmp_path):
    inputs, path = (
        torch.tensor(synthetic_image(33, 33)).permute(2, 0, 1)[None] / 128 - 1,
        tmp_path / "m",
    )
    for name, logits in expected["logits"].items():
        path.write_bytes(lzma.decompress((release / f"{name}.safetensors.xz").read_bytes()))
        found = logits_of(human_parsers.load(path), inputs)[0, :, 1, 2]
        assert found.tolist() == pytest.approx(logits, abs=1e-4), name


def test_a_recipe_and_a_preprocessing_file_are_read(release):
    recipe = load_recipe(release / "recipe.toml")
    assert (recipe.steps, recipe.augment.model_aware) == (10, 0.25)
    parser = human_parsers.load(models.redness(), preprocessing=release / "preprocessing.toml")
    settings = parser.preprocessing
    assert (settings.resize, settings.size, settings.mean) == ("letterbox", (33, 33), (0.5,) * 3)


SECOND = ROOT / "tests/fixtures/0.2.0"
SECOND_EXPECTED = json.loads((SECOND / "expected.json").read_text())


@pytest.mark.parametrize("container", ["on-demand", "hdf5"])
def test_a_version_2_benchmark_opens_verifies_and_has_its_pixels(container):
    bench = manifests.open_benchmark(SECOND / container)
    assert json.loads((bench.path / "manifest.json").read_text())["format_version"] == 2
    assert (bench.id, manifests.verify(bench, jobs=1)) == (SECOND_EXPECTED["id"], [])
    found = {str(c): sha256(bench.read("one", c)) for c in bench.conditions}
    assert found == SECOND_EXPECTED["files"]


def test_a_version_2_result_opens_and_its_files_give_it_again(tmp_path):
    result = evaluator.read_result(SECOND / "result.h5")
    bench = benchmark_builder.build(
        SECOND / "dataset.toml",
        source=SECOND.with_name("0.1.0") / "source",
        out=tmp_path,
        corruptions="fog",
        severities=3,
        extras=["pixelate", f"{SECOND}/hooks.py:darkness"],
        jobs=1,
    )
    files = {key: SECOND / f"{key}.toml" for key in ("preprocessing", "submission")}
    again = evaluator.run(bench, torch.nn.Identity(), limit=1, **files)
    for found in (result, again):
        confusion = {name: found.confusion(name).to_numpy().tolist() for name in found.counts}
        assert confusion == SECOND_EXPECTED["confusion"]
    assert result.provenance.declared == again.provenance.declared


READ_CHECKPOINTS = """
import json, pathlib, torch, human_parsers
from manifests.corruptions.known_answers import synthetic_image
from tests.models import logits_of

inputs = torch.tensor(synthetic_image(33, 33)).permute(2, 0, 1)[None] / 128 - 1
found = {}
for path in pathlib.Path(sys.argv[1]).iterdir():
    if path.stem == "factory":
        parser = human_parsers.load(sys.argv[2], weights=path, classes=3)
    else:
        parser = human_parsers.load(path)
    found[path.stem] = repr(parser), logits_of(parser, inputs)[0, :, 1, 2].tolist()
print(json.dumps(found))
"""


@pytest.mark.slow
@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_a_checkpoint_of_each_backbone_and_of_a_factory_opens_whole(release, tmp_path):
    folder = ROOT / "tests/fixtures" / release / "cards"
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    for name in expected:
        path = tmp_path / f"{name}.safetensors"
        path.write_bytes(lzma.decompress((folder / f"{name}.safetensors.xz").read_bytes()))
        card = read_card(read_checkpoint(path))
        assert card.class_names == ("a", "b", "c") and card.trained_on_test_corruptions
        assert card.factory_sha256 == ("5" * 64 if name == "factory" else None)
    done = python("-c", TIMM_SETUP + READ_CHECKPOINTS, tmp_path, f"{folder}/network.py:build")
    assert json.loads(done.stdout) == {
        # A processor's rounding error is in proportion to the largest logit, not to each.
        name: [described, pytest.approx(logits, abs=5e-5 * max(map(abs, logits)))]
        for name, (described, logits) in expected.items()
    }


def test_a_version_2_checkpoint_recipe_and_site_file_are_read(tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(lzma.decompress((SECOND / "ce2p.safetensors.xz").read_bytes()))
    inputs = torch.tensor(synthetic_image(33, 33)).permute(2, 0, 1)[None] / 128 - 1
    parser = human_parsers.load(path)
    found = logits_of(parser, inputs)[0, :, 1, 2].tolist()
    assert found == pytest.approx(SECOND_EXPECTED["logits"], abs=1e-4)
    assert parser.preprocessing.window == (17, 17)
    recipe = load_recipe(SECOND / "recipe.toml")
    assert (recipe.augment.prime, recipe.schedule.warmup, recipe.exclude) == (0.5, 0.5, ("two",))
    assert read_site(None, SECOND).title == "Synthetic board"


THIRD = ROOT / "tests/fixtures/0.3.0"
THIRD_EXPECTED = json.loads((THIRD / "expected.json").read_text(encoding="utf-8"))


def test_version_3_files_are_read_and_the_checkpoint_gives_its_result_again():
    assert load_recipe(THIRD / "recipe.toml").network.frozen
    assert read_site(None, THIRD).package == "git+https://example.org/human-parsing-c@v0.3.0"
    assert Preprocessing(**settings_table(THIRD / "preprocessing.toml")).resize == "processor"
    stored = evaluator.read_result(THIRD / "result.h5")
    model = f"{models.__file__}:redness"
    again = evaluator.run(SECOND / "hdf5", model, weights=THIRD / "model.safetensors")
    assert same_counts(stored, again)
    assert stored.provenance.run.recipe_sha256 == again.provenance.run.recipe_sha256 == "7" * 64


def test_version_3_photographs_open_and_give_their_stability_again():
    bench = manifests.open_benchmark(THIRD / "photos")
    assert (manifests.verify(bench, jobs=1), bench.manifest.description.settings.max_side) == (
        [],
        32,
    )
    stored = evaluator.read_result(THIRD / "stability.h5")
    assert stored.metrics()["stability"].to_dict() == pytest.approx(THIRD_EXPECTED["stability"])
    assert same_counts(stored, evaluator.run(bench, _redder_half))


def test_version_3_measures_attacks_and_declarations_are_read():
    stored = evaluator.read_result(THIRD / "measures.h5")
    for key, scores in THIRD_EXPECTED["measures"].items():
        assert stored.metrics()[key].to_dict() == pytest.approx(scores)
    assert list(stored.attacks) == [evaluator.SegPGD(iterations=2), evaluator.CosPGD(iterations=2)]
    again = evaluator.run(SECOND / "hdf5", _redder_half, submission=THIRD / "submission.toml")
    assert all(found.provenance.declared.trained_on_test_images for found in (stored, again))
    site = read_site(THIRD / "private-site.toml", THIRD)
    assert (site.submit, site.cite) == (False, False)


def test_a_version_3_head_finds_its_backbone():
    dinov2_or_skip()
    inputs = torch.tensor(synthetic_image(28, 28)).permute(2, 0, 1)[None] / 128 - 1
    logits = logits_of(human_parsers.load(THIRD / "head.safetensors", device="cpu"), inputs)
    assert logits[0, :, 1, 2].tolist() == pytest.approx(THIRD_EXPECTED["head"], abs=1e-4)


def test_a_version_2_container_is_whole_and_its_sample_is_version_1s():
    old, new = (manifests.open_benchmark(folder / "hdf5") for folder in (SECOND, THIRD))
    assert (manifests.verify(new, jobs=1), new.digest) == ([], old.digest)
    assert same_counts(*(evaluator.run(bench, _redder_half, sample=40) for bench in (old, new)))


def test_a_stored_sample_opens_and_grows_into_the_full_run(tmp_path):
    out = shutil.copy(THIRD / "sample.h5", tmp_path)
    stored = evaluator.read_result(out)
    assert (stored.sample, load_recipe(THIRD / "sampled-recipe.toml").evaluation.sample) == (40, 40)
    bench = benchmark_builder.build(
        SECOND / "dataset.toml",
        source=SECOND.with_name("0.1.0") / "source",
        out=tmp_path / "b",
        corruptions="fog",
        jobs=1,
    )
    assert same_counts(stored, evaluator.run(bench, _redder_half, sample=40))
    grown = evaluator.run(bench, _redder_half, out=out, resume=True)
    assert same_counts(grown, evaluator.run(bench, _redder_half))


def _redder_half(image):
    return image[..., 0] // 128


@pytest.mark.parametrize(
    ("head", "warmup"),
    [
        ("format_version = 1\n", 0),  # as 0.1.0 wrote it: its poly schedule had no warm-up
        ("format_version = 1\nexclude = []\n", 2),  # as 0.2.0 printed it
        ("format_version = 2\n", 2),
        ("", 2),
    ],
)
def test_a_warmup_is_dropped_only_where_its_release_ignored_it(head, warmup, tmp_path):
    schedule = 'kind = "poly"\npower = 0.9\nwarmup = 2\ncycles_start = 100\ncycle_length = 10\n'
    path = tmp_path / "recipe.toml"
    path.write_text(f'{head}extends = "small-baseline"\n[schedule]\n{schedule}')
    assert load_recipe(path).schedule.warmup == warmup


def test_a_dropped_warmup_leaves_another_schedule_its_default(tmp_path):
    schedule = 'kind = "poly"\npower = 0.9\nwarmup = 10\ncycles_start = 100\ncycle_length = 10\n'
    path = tmp_path / "recipe.toml"
    path.write_text(f'format_version = 1\nextends = "small-baseline"\n[schedule]\n{schedule}')
    assert load_recipe(path, {"schedule.kind": "self-correcting"}).schedule.warmup == 10


def test_every_recipe_reads_back_as_it_is_printed_and_takes_a_typed_warmup(tmp_path):
    for name in builtin_recipes():
        recipe, path = load_recipe(name), tmp_path / "printed.toml"
        path.write_text(recipe.to_toml(), encoding="utf-8")
        assert load_recipe(path) == recipe
        path.write_text(re.sub("(?m)^warmup = .*", "warmup = 2", recipe.to_toml()), "utf-8")
        assert load_recipe(path).schedule.warmup == 2


def test_every_key_of_the_preprocessing_enters_a_runs_key():
    assert {*PREPROCESSING_KEYS, "format_version"} == {*Preprocessing.model_fields}


def test_a_version_3_result_keeps_its_old_boundaries_until_its_run_is_repeated(tmp_path):
    out = shutil.copy(THIRD / "outlined/result.h5", tmp_path)
    stored = evaluator.read_result(out)
    assert stored.metrics()["boundary_miou"].tolist() == pytest.approx([12.7036] * 2, abs=1e-3)
    assert "Release 0.3.0 counted its Boundary IoU" in stored.doubts[0]
    (attack,) = stored.attacks
    assert (attack.epsilon, attack.budget) == (0.031, "PGD 7/255, step 2/255")  # as it was run

    options = {"out": out, "resume": True}
    partly = scenes.run(THIRD / "outlined/bench", scenes.ByColour(), **options)
    assert partly.metrics()["boundary_miou"].tolist() == pytest.approx([100, 12.7036], abs=1e-3)
    assert evaluator.read_result(out).doubts == stored.doubts
    scenes.run(THIRD / "outlined/bench", scenes.ByColour(), corruptions=None, **options)
    again = evaluator.read_result(out)
    assert again.metrics()["boundary_miou"].tolist() == [100, 100]
    assert same_counts(again, stored) and list(again.attacks) == [attack]
    assert again.old_boundaries == (attack.name,)


FOURTH = ROOT / "tests/fixtures/0.4.0"


def test_version_4_keeps_the_warnings_of_a_build_and_a_run_and_the_hash_of_the_weights():
    bench = manifests.open_benchmark(FOURTH / "bench")
    assert (bench.id, manifests.verify(bench, jobs=1)) == (
        "8969337c94c1-a8229eaa4f6c-6c5c2aad3b70",
        [],
    )
    stored = evaluator.read_result(FOURTH / "result.h5")
    again = scenes.run(bench, f"{scenes.__file__}:ByColour", corruptions=None)
    assert same_counts(stored, again) and stored.doubts == again.doubts
    assert "1,100 px long" in stored.doubts[0] and "no weights" in stored.doubts[1]
    scored = evaluator.score(bench, FOURTH / "masks", partial=True)
    assert scored.provenance.warnings == stored.provenance.warnings
    assert stored.provenance.run.weights_sha256.startswith("640aea5d3a7b")
    assert stored.metrics()["boundary_miou"].tolist() == [100, 100]


def test_version_4_keeps_the_networks_size_and_time():
    run = evaluator.read_result(FOURTH / "timed.h5").provenance.run
    assert run.parameters == 3 * 4 + 4  # a 1 × 1 convolution from 3 channels to 4
    assert run.network_time.milliseconds == pytest.approx(0.042924)


def test_version_4_of_a_recipe_and_of_preprocessing_keep_their_new_keys():
    assert load_recipe(FOURTH / "recipe.toml").max_side == 168
    settings = Preprocessing(**settings_table(FOURTH / "preprocessing.toml"))
    assert settings.scale_interpolation == "pillow-lanczos"
    assert settings.average == "resized-probabilities"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["module", "onnx", "published", "transformers"])
def test_a_version_4_checkpoint_of_each_form_gives_the_same_logits(form, tmp_path):
    folder = FOURTH / "tuned"
    unpacked = tmp_path / "model.safetensors"
    if form == "published":
        unpacked.write_bytes(lzma.decompress((folder / "published.safetensors.xz").read_bytes()))
    model, options = {
        "module": (models.small(4), {"weights": folder / "module.safetensors"}),
        "onnx": (folder / "module.onnx", {}),
        "published": (unpacked, {}),
        "transformers": (folder / "transformers", {}),
    }[form]
    parser = human_parsers.load(model, **options)
    name = "module" if form == "onnx" else form
    side = 16 if name == "module" else 32
    inputs = torch.linspace(-2, 2, 3 * 32 * 32).view(1, 3, 32, 32)[..., :side, :side]
    means = models.logits_of(parser, inputs).mean((0, 2, 3))[:4].tolist()
    expected = json.loads((folder / "expected.json").read_text())[name]
    assert means == pytest.approx(expected, rel=1e-3, abs=1e-5)
    assert parser.model.card.trained_on_corruptions == ("low_light",)
    assert parser.preprocessing.size[0] == {"published": 33}.get(form, side)


def test_version_4_keeps_a_fine_tunings_recipe_and_a_results_adaptation():
    assert load_recipe(FOURTH / "tuned/recipe.toml").augment.train_on == ("low_light",)
    result = evaluator.read_result(FOURTH / "tuned/result.h5")
    assert result.provenance.declared.adaptation == "norm=0.25 on each image"
    assert result.provenance.declared.trained_on_corruptions == result.user_corruptions
    assert result.user_corruptions == ("low_light",)


def test_a_folder_of_predictions_keeps_the_key_that_release_3_gave_it():
    info = ModelInfo(name="n", architecture="a", preprocessing=SCHP.PREPROCESSING)
    assert info.folder_key() == "a579e4cab3f4ab11d1bd2388657ba7f9765e9b717c22342e3717ccc472413c49"
