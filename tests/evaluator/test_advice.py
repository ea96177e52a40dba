"""A message gives advice that can be followed, and names that should work do."""

import re

import pytest
import torch

import evaluator
from benchmark_builder.cli import main as builder
from evaluator.baselines import SHIPPED
from evaluator.cli import main
from heteraug.cli import main as trainer
from manifests import InputError
from manifests.support.errors import FLAG
from tests import models, scenes
from tests.heteraug.tiny import TINY, flags, write_training
from tests.support import invoke, photo, save

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def test_a_shared_message_names_only_flags_that_its_command_has(bench, source, tmp_path):
    picture = save(tmp_path / "photos/a.jpg", photo())
    cut = tmp_path / "cut.jpg"
    cut.write_bytes(picture.read_bytes()[:900])
    (tmp_path / "net.py").write_text("import torch\ndef build(): return torch.nn.Linear(7, 2)\n")
    settings = [f"--set={key}={value}" for key, value in models.PLAIN.items()]
    predict = "predict", picture, "--out", tmp_path / "parsed"
    torch.save({"weight": torch.zeros(1)}, tmp_path / "other.pth")
    training = write_training(tmp_path / "training")
    train = "train", "schp-lip-baseline", "--source", training, "--out", tmp_path / "run"
    (source / "val_id.txt").unlink()
    (tmp_path / "set/weathers/fog/fog_1").mkdir(parents=True)
    cases = [
        (main, *predict, "--model", f"{tmp_path}/net.py:build", *settings),
        (
            main,
            "predict",
            cut,
            "--out",
            tmp_path / "p",
            "--model",
            f"{models.__file__}:redness",
            *settings,
        ),
        (builder, "preview", cut, "--out", tmp_path / "sheet.png"),
        (builder, "adopt", "lip", tmp_path / "set", "--source", source),
        (trainer, *train, *flags(TINY | {"network.init": str(tmp_path / "other.pth")})),
    ]
    causes = "failed on a", "truncated JPEG", "truncated JPEG", "no id list", "not one of"
    for (program, command, *arguments), cause in zip(cases, causes, strict=True):
        done = invoke(program, command, *arguments)
        own = {flag for option in program.commands[command].params for flag in option.opts}
        assert cause in done.stderr and set(FLAG.findall(done.stderr)) <= own, done.stderr
    run = "run", bench.path, "--out", tmp_path / "r.h5", "--model", tmp_path / "other.pth"
    assert "this file as --weights" in invoke(main, *run).stderr


@pytest.mark.parametrize(
    "option", [{"flip": True}, {"scales": [2]}, {"attack": "pgd"}, {"set": ["size=9"]}]
)
def test_a_plain_function_is_told_which_option_it_cannot_take(option, bench):
    with pytest.raises(InputError, match=rf"Leave out {next(iter(option))}, or give"):
        evaluator.run(bench, models.by_redness, **option)


def test_a_shipped_results_name_works_as_its_file_does():
    name, file = "resnet18-prime", SHIPPED / "resnet18-prime.h5"
    assert evaluator.read_result(name).headline == evaluator.read_result(file).headline
    expected = evaluator.report(file, table="summary")
    assert evaluator.report(name, table="summary") == expected
    assert invoke(main, "report", name, "--table", "summary").stdout.strip() == expected.strip()
    assert invoke(main, "report", "resnet18-none").exit_code == 2


def test_a_result_or_a_path_works_as_the_baseline(results):
    good, poor = map(evaluator.read_result, results.values())
    expected = evaluator.report([poor, good], baseline="good", table="summary")
    assert "Gain" in expected
    for sources, baseline in (([poor, good], good), (poor, good), (poor, results["good"])):
        assert evaluator.report(sources, baseline=baseline, table="summary") == expected


def test_a_small_sample_gets_one_piece_of_advice(tmp_path):
    bench = scenes.unlabelled(tmp_path, 6)
    settings = [f"--set={key}={value}" for key, value in scenes.UNIT.items()]
    model = f"--model={scenes.__file__}:ByColour"
    done = invoke(
        main, "run", bench.path, model, *settings, "--sample=1", "--out", f"{tmp_path}/r/"
    )
    assert re.findall(r"(?:--sample|sample of) (\d\d)", done.stderr) == ["67"]
