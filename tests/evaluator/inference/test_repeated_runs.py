"""What `evaluator run` keeps, replaces and refuses when it meets earlier work."""

import pytest
import torch

import benchmark_builder
import evaluator
from evaluator.inference.journal import Journal
from manifests import InputError, InputWarning
from manifests.sources.datasets import DEFINITIONS
from tests import models
from tests.support import photo, same_counts, save, write_predictions

pytestmark = pytest.mark.filterwarnings(
    "ignore::manifests.InputWarning", "ignore::DeprecationWarning"
)

FACTORY = f"{models.__file__}:redness"


@pytest.fixture
def run(bench, tmp_path):
    def run(model=FACTORY, on=bench, **options):
        options.setdefault("corruptions", ["fog"])
        return evaluator.run(
            on, model, preprocessing=models.PLAIN, out=tmp_path / "r.h5", **options
        )

    return run


def interrupt(run, monkeypatch, after):
    def write(self, block, real=Journal.write):
        real(self, block)
        if block.plan.rows[-1] + 1 == after:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "write", write)
        run()


def test_a_factorys_unfinished_work_is_kept_until_the_user_says_what_to_do(run, monkeypatch, notes):
    interrupt(run, monkeypatch, after=2)
    with pytest.raises(InputError, match="--resume"):
        run()
    run(resume=True, severities=[1])  # a narrower run leaves the other parts alone
    notes()
    run(resume=True)
    assert "Continuing: 8 of 12" in notes()


def test_a_result_is_not_replaced_by_a_narrower_one_of_other_settings(run, bench, tmp_path):
    with pytest.warns(InputWarning, match="given no weights"):
        run(flip=True)
    with pytest.raises(InputError, match=r"lacks \(fog_1"):
        masks = write_predictions(bench, tmp_path / "masks")
        evaluator.score(bench, masks, name="redness", partial=True, out=tmp_path / "r.h5")
    with pytest.raises(InputError, match="other weights or settings"):
        run(corruptions=["clean"])
    assert len(evaluator.read_result(tmp_path / "r.h5").metrics()) == 6


def test_mending_the_left_right_pairs_runs_a_flip_again(run, source, tmp_path):
    torch.jit.script(models.redness()).save(tmp_path / "model.pt")
    lines = (DEFINITIONS / "lip.toml").read_text().splitlines(keepends=True)
    (tmp_path / "unpaired.toml").write_text("".join(x for x in lines if "left_right" not in x))
    matrices = []
    for dataset in (tmp_path / "unpaired.toml", "lip"):
        built = benchmark_builder.build(dataset, source=source, out=tmp_path / "b", corruptions=[])
        options = {"flip": True, "corruptions": []}
        if matrices:
            with pytest.raises(InputError, match="other weights or settings"):
                run(tmp_path / "model.pt", built, **options)
        matrices.append(run(tmp_path / "model.pt", built, overwrite=True, **options).confusion())
    assert not matrices[0].equals(matrices[1])


def test_a_module_in_training_is_left_as_it_was_and_other_ranks_are_not_awaited(run, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    network = models.small(20)
    assert len(run(network).metrics()) == 6
    assert network.training


def test_a_network_that_fails_on_its_input_is_named_with_the_shape(run):
    with pytest.raises(InputError, match=r"Linear failed on .* \[2, 3, 36, 44\].*RuntimeError"):
        run(torch.nn.Linear(5, 5))


@pytest.fixture
def scripted(tmp_path):
    torch.jit.script(models.redness()).save(tmp_path / "model.pt")
    return tmp_path / "model.pt"


@pytest.fixture
def declaring(tmp_path):
    (tmp_path / "s.toml").write_text('name = "Oracle"\ntrained_on_test_corruptions = true\n')
    return {"submission": tmp_path / "s.toml"}


def test_the_same_models_later_run_keeps_its_attack_name_and_declarations(
    run, scripted, declaring, tmp_path
):
    masks = tmp_path / "masks"
    run(scripted, attack="pgd", iterations=[1], save_predictions=masks, **declaring)
    result = run(scripted, corruptions=["snow"], save_predictions=masks)
    assert (result.name, len(result.attacks), len(result.counts)) == ("Oracle", 1, 11)
    assert result.provenance.declared.trained_on_test_corruptions
    assert "trained_on_test_corruptions = true" in (masks / "submission.toml").read_text()


def test_a_run_that_starts_afresh_may_drop_no_attack_or_declaration(run, declaring, tmp_path):
    run(attack="pgd", iterations=[1], **declaring)
    before = (tmp_path / "r.h5").read_bytes()
    with pytest.raises(InputError, match=r"lacks \(pgd_8_2_1_0"):
        run(**declaring)
    with pytest.raises(InputError, match="declares trained_on_test_corruptions"):
        run(attack="pgd", iterations=[1], name="Oracle")
    assert (tmp_path / "r.h5").read_bytes() == before


def test_another_models_or_benchmarks_result_is_never_replaced(run, bench, source, tmp_path):
    first = run(corruptions=[], name="First")
    masks = write_predictions(bench, tmp_path / "Second")
    other = benchmark_builder.build(
        "lip", source=source, out=tmp_path / "b", corruptions=[], seed=1
    )
    for attempt, cause in [
        (lambda: evaluator.score(bench, masks, partial=True, out=tmp_path / "r.h5"), "Second"),
        (lambda: evaluator.score(bench, masks, partial=True).save(tmp_path / "r.h5"), "Second"),
        (lambda: run(name="Second"), "Second"),
        (lambda: run(on=other, corruptions=[], name="First"), "another benchmark"),
    ]:
        with pytest.raises(InputError, match=f"holds the result of First.* {cause}"):
            attempt()
    assert same_counts(evaluator.read_result(tmp_path / "r.h5"), first)


@pytest.mark.parametrize("narrower", [{"limit": 1}, {"severities": [1]}])
def test_a_quick_look_removes_none_of_a_full_runs_masks(bench, tmp_path, narrower):
    options = {"corruptions": "fog", "save_predictions": tmp_path}
    evaluator.run(bench, models.by_redness, **options)
    evaluator.run(bench, models.by_redness, **options, **narrower)
    assert len(list(tmp_path.rglob("*.png"))) == 18


def test_only_the_condition_of_a_changed_file_is_run_again(run, scripted, source, tmp_path, notes):
    options = {"source": source, "out": tmp_path / "b", "corruptions": "fog"}
    built = benchmark_builder.build("lip", **options)
    expected = evaluator.run(built, models.by_redness)
    save(built.path / "weathers/fog/fog_2/a.jpg", photo(seed=9))
    with pytest.raises(InputError, match="fog_2 images"):
        run(scripted, built)
    benchmark_builder.build("lip", **options)
    notes()
    assert same_counts(run(scripted, built), expected)
    assert "Continuing: 15 of 18" in notes()


@pytest.mark.parametrize("limit", [None, 1])
def test_a_changed_label_is_found_before_the_first_prediction(source, tmp_path, limit):
    built = benchmark_builder.build("lip", source=source, out=tmp_path / "b", corruptions=[])
    save(built.path / "val_segmentations/a.png", 0 * built.label("a"))
    with pytest.raises(InputError, match=r"The labels in .* do not match"):
        evaluator.run(built, lambda image: 1 / 0, limit=limit)


def test_masks_do_not_replace_their_runs_record_and_a_repeated_run_names_resume(
    run, bench, tmp_path, notes
):
    run(save_predictions=tmp_path / "masks")
    with pytest.raises(InputError, match="a record of its run"):
        evaluator.score(bench, tmp_path / "masks", partial=True, out=tmp_path / "r.h5")
    run(save_predictions=tmp_path / "masks")
    said = notes()
    assert "--resume adds to" in " ".join(said.split())


@pytest.mark.slow
def test_in_a_folder_a_result_is_named_as_its_model_and_replaces_no_other(bench, tmp_path):
    config = models.config("schp", 20, width=1 / 16, size=33)
    options = {"corruptions": [], "set": {"size": 33}, "out": f"{tmp_path}/results/"}
    for run in "ab":
        models.save(config.build(), config, bench.classes, tmp_path / run / "My Net.safetensors")
    first = evaluator.run(bench, tmp_path / "a/My Net.safetensors", **options)
    evaluator.run(bench, tmp_path / "a/My Net.safetensors", **options)
    with pytest.raises(InputError, match=r"from other weights or settings\. .* its own --name"):
        evaluator.run(bench, tmp_path / "b/My Net.safetensors", **options)
    evaluator.run(bench, tmp_path / "b/My Net.safetensors", name="Second", **options)
    assert sorted(path.name for path in tmp_path.glob("results/*.h5")) == ["my-net.h5", "second.h5"]
    assert evaluator.read_result(tmp_path / "results/my-net.h5").provenance.run.key == (
        first.provenance.run.key
    )
