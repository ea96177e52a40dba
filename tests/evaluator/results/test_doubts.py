"""Results that would mislead say so, wherever they are shown."""

import shutil

import numpy as np
import pytest
from PIL import Image

import benchmark_builder
import evaluator
from evaluator.choices import FORMAT_BY_SUFFIX
from evaluator.cli import main
from manifests import CONDITIONS, InputError
from manifests.conditions import parse_condition
from tests import models
from tests.evaluator.conftest import erring
from tests.support import ROOT, invoke, photo, report_json, save, write_predictions

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

HONEST = erring(0.1)
SWAPPED = np.uint8([*range(14), 15, 14, 17, 16, 19, 18])


def exchanged(first, second):
    return lambda label, name, index: HONEST(
        label, {first: second, second: first}.get(name, name), index
    )


def reversed_in(start):
    def predict(label, name, index):
        is_reversed = name != "clean" and name.startswith(start)
        return HONEST(label, f"{name[:-1]}{6 - int(name[-1])}" if is_reversed else name, index)

    return predict


MISTAKES = {
    "are the clean masks": lambda label, _, index: HONEST(label, "clean", index),
    "look swapped in defocus_blur_1": lambda label, name, k: HONEST(
        label if name == "clean" else SWAPPED[label], name, k
    ),
    "look swapped in snow_2:": lambda label, name, k: HONEST(
        SWAPPED[label] if name == "snow_2" else label, name, k
    ),
    "fog_4 scores": exchanged("clean", "fog_4"),
    "frost_1 scores": exchanged("clean", "frost_1"),
    "severity of defocus_blur, gaussian_blur": reversed_in(""),
    "severity of snow.": reversed_in("snow"),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_raises_its_doubt(bench, tmp_path, words):
    result = evaluator.score(bench, write_predictions(bench, tmp_path, MISTAKES[words], CONDITIONS))
    assert any(words in doubt for doubt in result.doubts), result.doubts


def test_ordinary_and_released_results_raise_none(results):
    bodies = report_json(*results.values(), ROOT / "tests/fixtures/0.1.0/result.h5")
    assert [body["doubts"] for body in bodies] == [[]] * 3


@pytest.mark.slow
def test_copied_masks_are_marked_in_every_format_and_page_and_never_ranked(
    bench, results, tmp_path
):
    folder = tmp_path / "results"
    masks = write_predictions(
        bench, tmp_path / "copied", MISTAKES["are the clean masks"], CONDITIONS
    )
    evaluator.score(bench, masks, out=folder / "copied.h5")
    for path in results.values():
        shutil.copy(path, folder)
    for format in FORMAT_BY_SUFFIX.values():
        for table in ("summary", "corruptions", "severities", "classes", "metrics", "benchmarks"):
            assert "are the clean masks" in " ".join(
                evaluator.report(folder, format=format, table=table).split()
            )
    lines = evaluator.report(folder, format="markdown", table="corruptions").splitlines()
    assert [line.split()[1] for line in lines if "**" in line] == ["good"]
    invoke(main, "leaderboard", folder, "--out", tmp_path / "site")
    for page in ("index.html", "models/lip-c-copied/index.html"):
        assert "are the clean masks" in (tmp_path / "site" / page).read_text()
    assert "Rank 1 of 2" in (tmp_path / "site/models/lip-c-good/index.html").read_text()


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"set": {"size": 40}}, "letterbox 40×40"),
        ({"geometry": "paper"}, "geometry"),
        ({"precision": "bf16"}, "bf16"),
    ],
)
def test_another_size_geometry_or_precision_is_shown_also_through_saved_masks(
    bench, tmp_path, change, shown
):
    options = {
        "preprocessing": models.PLAIN | {"resize": "letterbox", "size": 48},
        "corruptions": [],
    }
    plain = evaluator.run(bench, models.redness(), name="plain", **options)
    other = evaluator.run(
        bench, models.redness(), name="other", save_predictions=tmp_path, **options, **change
    )
    scored = evaluator.score(bench, tmp_path, partial=True)
    for result in (other, scored):
        text = evaluator.report([plain, result], table="summary", format="markdown")
        assert shown in text.partition("The test settings differ")[2].partition("other:")[2]
    assert "settings differ" not in evaluator.report([other, scored], format="markdown")


def test_masks_of_one_adopted_set_are_not_taken_for_anothers(bench, source, tmp_path):
    adopted = []
    for seed in (0, 1):
        for image_id in bench.ids:
            image = photo(*bench.label(image_id).shape, seed)
            save(tmp_path / f"{seed}/weathers/fog/fog_1/{image_id}.jpg", image)
        adopted.append(benchmark_builder.adopt("lip", tmp_path / str(seed), source=source, jobs=1))
    assert adopted[0].id == adopted[1].id
    evaluator.run(adopted[0], models.by_redness, save_predictions=tmp_path / "masks")
    assert evaluator.score(adopted[0], tmp_path / "masks", partial=True).provenance.verified
    with pytest.raises(InputError, match="another digest"):
        evaluator.score(adopted[1], tmp_path / "masks", partial=True)
    by_id_alone = write_predictions(adopted[0], tmp_path / "stamped")
    assert not evaluator.score(adopted[1], by_id_alone, partial=True).provenance.verified


def test_another_order_of_class_names_gets_its_own_table_under_the_same_id(bench, source, tmp_path):
    (tmp_path / "other.toml").write_text(f'extends = "lip"\nclasses = {list(bench.classes[::-1])}')
    other = benchmark_builder.build(
        tmp_path / "other.toml", source=source, out=tmp_path / "b", corruptions=[]
    )
    assert other.id == bench.id
    results = [evaluator.run(b, models.by_redness, corruptions=[]) for b in (bench, other)]
    assert evaluator.report(results, table="summary").count(": summary") == 2


def test_a_loss_is_never_bold(results, variant):
    files = results["good"], results["poor"], variant("twin", "poor")
    text = evaluator.report(files, baseline="good", table="summary", format="markdown")
    assert "| -" in text
    assert "**-" not in text
    assert "**+" in evaluator.report(files, baseline="poor", table="summary", format="markdown")


@pytest.mark.parametrize("format", ["markdown", "latex", "html", "csv", "text"])
def test_control_characters_in_a_declaration_reach_no_table(bench, tmp_path, format):
    masks = write_predictions(bench, tmp_path)
    (masks / "submission.toml").write_text('test_notes = "a\\u001b[2Jb\\u0000c\\u202ed"')
    text = evaluator.report(evaluator.score(bench, masks, partial=True), format=format)
    assert not set(text) & set("\x1b\0\u202e")
    assert "b c d" in " ".join(text.split())


def test_a_parser_that_gives_up_under_two_corruptions_has_copied_nothing(bench, tmp_path):
    def predict(label, name, index):
        return 0 * label if name in ("fog_5", "snow_5") else HONEST(label, name, index)

    masks = write_predictions(bench, tmp_path / "masks", predict, CONDITIONS)
    assert not evaluator.score(bench, masks).doubts


def test_a_slightly_random_parser_that_read_only_the_clean_images_is_doubted(bench, tmp_path):
    def predict(label, name, index):
        random = np.random.RandomState([index, *name.encode()])
        return np.where(random.rand(*label.shape) < 0.02, 0, HONEST(label, "clean", index))

    result = evaluator.score(bench, write_predictions(bench, tmp_path, predict, CONDITIONS))
    assert any("Even at severity 5" in doubt for doubt in result.doubts)


def test_honest_masks_that_keep_their_areas_raise_no_doubt(bench, tmp_path):
    def predict(label, name, index):
        random = np.random.RandomState([index, *name.encode()])
        moved = np.flatnonzero(
            random.rand(label.size) < 0.1 + 0.05 * parse_condition(name).severity
        )
        mask = label.flatten()
        mask[moved] = random.permutation(mask[moved])
        return mask.reshape(label.shape)

    assert not evaluator.score(
        bench, write_predictions(bench, tmp_path, predict, CONDITIONS)
    ).doubts


@pytest.mark.parametrize("is_grey", [True, False])
def test_only_on_grey_photographs_may_saturate_change_no_mask(source, tmp_path, is_grey):
    for path in source.glob("val_images/*") if is_grey else ():
        Image.open(path).convert("L").save(path)
    built = benchmark_builder.build(
        "lip", source=source, out=tmp_path / "b", corruptions="saturate"
    )

    def predict(label, name, index):
        return HONEST(label, name if name[-1] in "45" else "clean", index)

    masks = write_predictions(built, tmp_path / "masks", predict, built.conditions)
    assert bool(evaluator.score(built, masks, partial=True).doubts) != is_grey
