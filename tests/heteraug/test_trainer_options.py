"""What a training reads, and what its result then declares."""

import pytest

import benchmark_builder
import evaluator
import heteraug
from heteraug.recipes import load_recipe
from manifests import InputError, InputWarning
from manifests.support import parallel
from tests.heteraug.tiny import (
    OWN,
    PLAIN,
    TINY,
    log_of,
    same_weights,
    write_training,
)
from tests.support import same_counts

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def test_an_edited_factory_is_named_by_the_trainer_and_by_a_run(train, bench, tmp_path):
    (tmp_path / "net.py").write_text("from tests.models import small\n")
    factory = f"{tmp_path}/net.py:small"
    model = train(PLAIN, **OWN | {"network.architecture": factory})
    (tmp_path / "net.py").write_text("from tests.models import small  # edited\n")
    with pytest.raises(InputError, match=r"net\.py:small, which has changed"):
        train(PLAIN, **OWN | {"network.architecture": factory})
    with pytest.warns(InputWarning, match=r"net\.py has changed since"):
        evaluator.run(bench, factory, weights=model, corruptions=[])


def test_jobs_reach_the_source_check_and_the_evaluation(bench, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(
        parallel,
        "_on_local_workers",
        lambda work, tasks, jobs: seen.append(jobs) or map(work, tasks),
    )
    monkeypatch.setattr(
        evaluator,
        "run",
        lambda *a, real=evaluator.run, **k: seen.append(k["jobs"]) or real(*a, **k),
    )
    model = heteraug.train(
        PLAIN,
        source=write_training(tmp_path / "s"),
        out=tmp_path / "run",
        set=TINY | OWN,
        benchmark=bench,
        jobs=0,
        name="Mine",
    )
    assert (seen, evaluator.read_result(model.with_name("result.h5")).name) == (
        [1, 1, 1, 0],
        "Mine",
    )


def test_a_recipes_sample_grows_after_its_training_and_is_no_part_of_its_method(bench, tmp_path):
    source = write_training(tmp_path / "s")
    found = []
    for out, sample in [("a", 27), ("a", 80), ("b", 80)]:
        settings = TINY | OWN | {"evaluation.sample": sample}
        model = heteraug.train(
            PLAIN, source=source, out=tmp_path / out, set=settings, benchmark=bench
        )
        found.append(evaluator.read_result(model.with_name("result.h5")))
    assert [result.sample for result in found] == [27, None, None]
    assert same_counts(found[1], found[2])
    assert len({result.provenance.run.recipe_sha256 for result in found}) == 1


def test_a_broken_image_can_be_left_out(train, tmp_path):
    (tmp_path / "training/train_images/t3.jpg").write_text("broken")
    assert log_of(train(PLAIN, **OWN, exclude=["t3"]))[-1]["epoch"] == 1
    with pytest.raises(InputError, match="not in the split: t9"):
        train(PLAIN, **OWN, exclude=["t9"])


@pytest.mark.slow
def test_the_oracle_sees_corrupted_images_and_its_result_says_so_by_itself(train, bench):
    oracle = train(PLAIN, **{"augment.test_corruptions": 1})
    assert not same_weights(oracle, train(PLAIN, "plain"))
    text = evaluator.report(evaluator.run(bench, oracle, corruptions=[]), format="csv")
    assert "trained on test corruptions" in text
    tuned = train(PLAIN, "tuned", **{"network.init": str(oracle)})
    assert evaluator.run(
        bench, tuned, corruptions=[]
    ).provenance.declared.trained_on_test_corruptions


def test_seeds_are_joined_only_where_nothing_else_differs(train, bench, tmp_path):
    def result_of(out, **changes):
        model = train(PLAIN, out, **OWN | changes)
        options = {"weights": model, "name": "A", "corruptions": []}
        return evaluator.run(bench, OWN["network.architecture"], **options)

    first = result_of("first")
    assert "2 runs" in evaluator.report([first, result_of("seed", seed=1)], seeds=True)
    with pytest.warns(InputWarning, match="differ in more than the seed"):
        assert "2 runs" not in evaluator.report([first, result_of("longer", steps=3)], seeds=True)


def test_a_training_shrinks_its_images_as_its_benchmark_does(train, source, tmp_path):
    """It must learn just what it would from the images that the builder itself has shrunk."""
    options = {"max_side": 32, "corruptions": [], "jobs": 1}
    small = benchmark_builder.build("lip", source=source, out=tmp_path / "small", **options)
    model = train(PLAIN, benchmark=small, **OWN)
    assert load_recipe(model.with_name("recipe.toml")).max_side == 32

    original = tmp_path / "training"
    for part in ("images", "segmentations", "id.txt"):
        (original / f"val_{part}").symlink_to(original / f"train_{part}")
    built = benchmark_builder.build("lip", source=original, out=tmp_path / "built", **options)
    for part in ("images", "segmentations", "id.txt"):
        (built.path / f"train_{part}").symlink_to(built.path / f"val_{part}")
    expected = heteraug.train(PLAIN, source=built.path, out=tmp_path / "e", set=TINY | OWN)
    assert same_weights(model, expected)
    assert same_weights(train(PLAIN, "stated", max_side=32, **OWN), expected)
    assert not same_weights(train(PLAIN, "whole", **OWN), expected)


def test_a_recipe_that_shrinks_otherwise_than_its_benchmark_is_refused(train, bench):
    with pytest.raises(InputError, match=r"max_side = 32, but .* without --max-side"):
        train(PLAIN, benchmark=bench, max_side=32, **OWN)


def test_a_max_side_that_shrinks_no_training_image_leaves_the_training_the_same(train, source):
    options = {"max_side": 512, "corruptions": [], "jobs": 1}
    roomy = benchmark_builder.build("lip", source=source, out=source.with_name("roomy"), **options)
    model = train(PLAIN, **OWN)
    assert train(PLAIN, benchmark=roomy, **OWN) == model
    assert model.with_name("result.h5").exists()
