"""`run` and `score` with a sample: what is done, what is kept, and how it grows."""

import shutil

import h5py
import numpy as np
import pytest
from PIL import Image

import benchmark_builder
import evaluator
import manifests.variants
from evaluator.cli import main
from manifests import CONDITIONS, InputError, InputWarning
from tests import models
from tests.support import ROOT, invoke, python, same_counts, torchrun, write_predictions

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

IMAGES = 22


class Counted:
    """`by_redness`, which counts its calls, and is interrupted after so many."""

    def __init__(self, most=None):
        self.calls = 0
        self.most = most

    def __call__(self, image):
        if self.calls == self.most:
            raise KeyboardInterrupt
        self.calls += 1
        return models.by_redness(image)


def calls_for(bench, out, **options):
    """Return the result and its predictions, less the two that check the model's state."""
    model = Counted()
    return evaluator.run(bench, model, out=out, resume=True, **options), max(model.calls - 2, 0)


def test_a_sample_has_the_full_runs_counts_of_its_pairs(full, sampled):
    assert sum(len(counts.true) for counts in sampled.counts.values()) == 5 * IMAGES
    for name, counts in sampled.counts.items():
        assert counts.is_consistent()
        for ours, theirs in zip(counts[1:], full.counts[name][1:], strict=True):
            assert np.array_equal(ours, theirs[sampled.rows(name)])
    assert sampled.per_image("fog_3").equals(full.per_image("fog_3").iloc[sampled.rows("fog_3")])


def test_an_estimate_is_not_given_as_the_exact_score(full, sampled):
    assert (sampled.sample, sampled.miou_c, sampled.f1_c) == (4, None, None)
    assert not sampled.complete and not sampled.missing
    value, low, high = sampled.estimate()
    assert low < full.miou_c < high and value != full.miou_c
    assert f"mIoU_c ≈ {value:.2f} [{low:.2f}, {high:.2f}]" in sampled.headline
    assert sampled.metrics()["estimated"].tolist() == [False] + [True] * 80
    assert sampled.metrics()["miou"].iloc[1:].mean() == pytest.approx(value)
    assert sampled.class_iou().iloc[1:].mean(axis=None) == pytest.approx(value)


def test_a_sample_of_80_is_the_full_run(crowd, full):
    result = evaluator.run(crowd, models.by_redness, sample=80)
    assert same_counts(result, full) and result.complete
    assert (result.sample, result.estimate().value) == (None, result.miou_c)


def test_a_sample_grows_by_what_is_missing_into_the_full_run(crowd, full, sampled, tmp_path):
    out = tmp_path / "result.h5"
    assert calls_for(crowd, out, sample=1)[1] == 2 * IMAGES
    result, calls = calls_for(crowd, out, sample=4)
    assert calls == 3 * IMAGES and same_counts(evaluator.read_result(out), sampled)
    result, calls = calls_for(crowd, out, sample=2)
    assert (calls, result.sample) == (0, 4)
    result, calls = calls_for(crowd, out, corruptions="fog")
    assert result.sample == 4 and len(result.samples) == 75
    result, more = calls_for(crowd, out)
    assert calls + more == 76 * IMAGES and same_counts(evaluator.read_result(out), full)
    assert (result.miou_c, result.digests) == (full.miou_c, full.digests)
    assert [path.name for path in tmp_path.iterdir()] == ["result.h5"]


def test_an_interrupted_sample_resumes_and_grows(crowd, sampled, tmp_path):
    out = tmp_path / "result.h5"
    with pytest.raises(KeyboardInterrupt):
        evaluator.run(crowd, Counted(most=40), out=out, sample=2)
    result, calls = calls_for(crowd, out, sample=4)
    assert same_counts(result, sampled) and calls <= 5 * IMAGES - 36


def test_a_sample_takes_nothing_from_an_unfinished_full_run(crowd, full, tmp_path):
    out = tmp_path / "result.h5"
    with pytest.raises(KeyboardInterrupt):
        evaluator.run(crowd, Counted(most=81 * 16), out=out)
    calls_for(crowd, out, sample=4)
    result, calls = calls_for(crowd, out)
    assert same_counts(result, full) and calls < 81 * 12


@pytest.mark.parametrize("container", ["hdf5", "on-demand"])
def test_every_container_gives_the_same_sample(crowd, sampled, container, tmp_path, monkeypatch):
    other = benchmark_builder.convert(crowd, container=container, out=tmp_path / "b", jobs=1)
    made = []
    make = manifests.variants.corrupted_file
    monkeypatch.setattr(
        manifests.variants, "corrupted_file", lambda *given: made.append(1) or make(*given)
    )
    assert same_counts(evaluator.run(other, models.by_redness, sample=4), sampled)
    assert len(made) == (4 * IMAGES if container == "on-demand" else 0)


@pytest.mark.slow
def test_two_ranks_share_a_sample_and_its_growth(crowd, sampled, tmp_path):
    out = tmp_path / "result.h5"
    model = f"{models.__file__}:redness"
    evaluator.run(crowd, model, preprocessing=models.PLAIN, sample=1, out=out)
    settings = [f"--set={key}={value}" for key, value in models.PLAIN.items()]
    options = ["--model", model, *settings, "--sample", 4, "--resume", "--out", out]
    torchrun("-m", "evaluator", "run", crowd.path, *options)
    assert same_counts(evaluator.read_result(out), sampled)


def test_a_changed_file_in_the_sample_is_refused_and_a_recoded_png_is_not(crowd, tmp_path):
    source = crowd.path.with_name("source")
    for encoding in ("jpeg", "png"):
        bench = benchmark_builder.build(
            "lip",
            source=source,
            out=tmp_path / encoding,
            corruptions="fog",
            encoding=encoding,
            jobs=1,
        )
        before = evaluator.run(bench, models.by_redness, sample=8)
        (path,) = bench.path.glob(f"**/fog_3/{bench.ids[before.rows('fog_3')[0]]}.*")
        picture = Image.open(path).copy()
        if encoding == "png":
            picture.save(path, compress_level=0)
            assert same_counts(evaluator.run(bench, models.by_redness, sample=8), before)
        picture.point(lambda level: 255 - level).save(path)
        with pytest.raises(InputError, match=r"fog_3 images .* do not match"):
            evaluator.run(bench, models.by_redness, sample=8)


@pytest.mark.parametrize("has_hashes", [True, False])
def test_in_hdf5_a_changed_member_of_the_sample_is_refused(crowd, has_hashes, tmp_path):
    bench = benchmark_builder.convert(crowd, container="hdf5", out=tmp_path / "b", jobs=1)
    before = evaluator.run(bench, models.by_redness, sample=8, corruptions="fog")
    seen = before.rows("fog_3").tolist()

    def run_after_changing(row):
        with h5py.File(bench.path / "fog_3.h5", "r+") as container:
            container["bytes"][container["offsets"][row] + 15] += 1  # the JFIF header's density
            if not has_hashes:
                del container["hashes"]  # as in version 1
        return evaluator.run(bench, models.by_redness, sample=8, corruptions="fog")

    if has_hashes:  # then the others are not even read
        assert same_counts(run_after_changing(min({*range(IMAGES)} - {*seen})), before)
    with pytest.raises(InputError, match=r"fog_3 images .* do not match"):
        run_after_changing(seen[0])


def test_a_label_that_changes_during_a_sample_spoils_none_of_its_counts(crowd, tmp_path):
    bench = manifests.open_benchmark(shutil.copytree(crowd.path, tmp_path / "b", symlinks=True))
    label = bench.path / f"val_segmentations/{bench.ids[-1]}.png"
    built = label.read_bytes()

    class Changing(Counted):
        def __call__(self, image):
            Image.fromarray(bench.label(bench.ids[-1]) * 0).save(label)
            return super().__call__(image)

    options = {"name": "Mine", "out": tmp_path / "r.h5", "resume": True, "sample": 40}
    with pytest.raises(InputError, match=r"labels .* do not match"):
        evaluator.run(bench, Changing(), **options)
    label.write_bytes(built)
    Changing.__call__ = Counted.__call__
    again = evaluator.run(bench, Changing(), **options)
    assert same_counts(again, evaluator.run(crowd, models.by_redness, sample=40))


def test_a_sample_replaces_a_limited_run_that_has_fewer_images_of_each_condition(crowd, tmp_path):
    calls_for(crowd, tmp_path / "r.h5", limit=2)
    with pytest.raises(InputError, match="than this sample has"):
        calls_for(crowd, tmp_path / "r.h5", sample=4)
    assert calls_for(crowd, tmp_path / "r.h5", sample=8)[0].images == IMAGES


def test_too_few_images_for_every_condition_give_a_partial_result(bench):
    with pytest.warns(InputWarning, match="no images to 74 of the conditions.*--sample 27"):
        result = evaluator.run(bench, models.by_redness, sample=2)
    assert (len(result.counts), result.estimate(), result.miou_c) == (7, None, None)


def test_a_smaller_sample_replaces_no_larger_one(full, sampled, tmp_path):
    out = full.save(tmp_path / "result.h5")
    renamed = evaluator.read_result(sampled.save(tmp_path / "sampled.h5"))
    renamed.provenance = full.provenance
    with pytest.raises(InputError, match="than this sample has"):
        renamed.save(out)


def test_saved_masks_score_the_same_and_cost_only_their_sample(crowd, full, sampled, tmp_path):
    out, masks = tmp_path / "result.h5", tmp_path / "masks"
    calls_for(crowd, out)
    result, calls = calls_for(crowd, out, sample=4, save_predictions=masks)
    assert calls == len(list(masks.glob("*/*.png"))) == 5 * IMAGES and same_counts(result, full)
    assert same_counts(evaluator.score(crowd, masks, sample=4), sampled)
    options = {"sample": 4, "out": tmp_path / "a.png", "corruptions": "snow", "severities": [2]}
    (_, first), (image_id, second) = evaluator.gallery(crowd.path, [masks], **options).cases
    assert (first, second) == ("clean", "snow_2")
    others = [i for row, i in enumerate(crowd.ids) if row not in sampled.rows("snow_2")]
    assert image_id not in others
    with pytest.raises(InputError, match="none of the chosen images"):
        evaluator.gallery(crowd.path, [masks], images=others[:2], **options)
    shutil.rmtree(masks / "clean")
    options["severities"] = [2, 3]
    assert len(evaluator.gallery(crowd.path, [masks], images=[image_id], **options).cases) == 1


def test_the_standalone_script_writes_a_sample_that_grows(crowd, sampled, tmp_path):
    (tmp_path / "parser.py").write_text("def predict(image):\n    return image[..., 0] // 13\n")
    masks = tmp_path / "masks"
    script = [ROOT / "examples/predict_benchmark.py", crowd.path, f"{tmp_path}/parser.py:predict"]
    for sample in (1, 4):
        python(*script, masks, "--name", "Mine", "--sample", sample)
        assert len(list(masks.glob("*/*.png"))) == (1 + sample) * IMAGES
    for asked in ([], ["--sample", 5]):
        done = invoke(main, "score", crowd.path, masks, *asked, "--out", tmp_path / "r.h5")
        assert done.exit_code == 1 and "Pass --sample 4" in done.output
    assert evaluator.score(crowd, masks, sample=2).sample == 2
    assert same_counts(evaluator.score(crowd, masks, sample=4), sampled)
    next(masks.glob("fog_3/*.png")).unlink()
    next(masks.glob("clean/*.png")).unlink()
    with pytest.raises(InputError, match="every image of the sample needs one"):
        evaluator.score(crowd, masks, sample=4)
    shutil.rmtree(masks / "clean")
    with pytest.raises(InputError, match="no clean masks"):
        evaluator.score(crowd, masks, sample=4, partial=True)


@pytest.mark.parametrize(("copies", "doubts"), [(("clean", "fog_1"), 0), ("", 1)])
def test_clean_masks_throughout_a_sample_are_doubted(crowd, copies, doubts, tmp_path):
    def predict(label, condition, index):
        return label if condition.startswith(copies) else np.roll(label, 2, 0)

    masks = write_predictions(crowd, tmp_path, predict, CONDITIONS)
    found = evaluator.score(crowd, masks, sample=4).doubts
    assert sum("are the clean masks" in doubt for doubt in found) == doubts
