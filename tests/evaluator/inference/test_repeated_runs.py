"""What `evaluator run` keeps, replaces and refuses when it meets earlier work."""

import pytest
import torch

import benchmark_builder
import evaluator
from evaluator.inference.journal import Journal
from manifests import InputError, InputWarning
from manifests.sources.datasets import DEFINITIONS
from tests import models
from tests.support import write_predictions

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


def test_a_factorys_unfinished_work_is_kept_until_the_user_says_what_to_do(
    run, monkeypatch, capsys
):
    interrupt(run, monkeypatch, after=2)
    with pytest.raises(InputError, match="--resume"):
        run()
    run(resume=True, severities=[1])  # a narrower run leaves the other parts alone
    capsys.readouterr()
    run(resume=True)
    assert "Continuing: 8 of 12" in capsys.readouterr().err


def test_a_result_is_not_replaced_by_a_narrower_one_of_other_settings(run, bench, tmp_path):
    with pytest.warns(InputWarning, match="no --weights"):
        run(flip=True)
    with pytest.raises(InputError, match=r"lacks \(fog_1"):
        masks = write_predictions(bench, tmp_path / "masks")
        evaluator.score(bench, masks, partial=True, out=tmp_path / "r.h5")
    with pytest.raises(InputError, match=r"lacks \(fog_1"):
        run(corruptions=["clean"])
    assert len(evaluator.read_result(tmp_path / "r.h5").metrics()) == 6


def test_mending_the_left_right_pairs_runs_a_flip_again(run, source, tmp_path):
    torch.jit.script(models.redness()).save(tmp_path / "model.pt")
    lines = (DEFINITIONS / "lip.toml").read_text().splitlines(keepends=True)
    (tmp_path / "unpaired.toml").write_text("".join(x for x in lines if "left_right" not in x))
    matrices = []
    for dataset in (tmp_path / "unpaired.toml", "lip"):
        built = benchmark_builder.build(dataset, source=source, out=tmp_path / "b", corruptions=[])
        matrices.append(run(tmp_path / "model.pt", built, flip=True, corruptions=[]).confusion())
    assert not matrices[0].equals(matrices[1])


def test_a_module_in_training_is_left_as_it_was_and_other_ranks_are_not_awaited(run, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    network = models.small(20)
    assert len(run(network).metrics()) == 6
    assert network.training


def test_a_network_that_fails_on_its_input_is_named_with_the_shape(run):
    with pytest.raises(InputError, match=r"Linear failed on .* \[2, 3, 36, 44\].*RuntimeError"):
        run(torch.nn.Linear(5, 5))
