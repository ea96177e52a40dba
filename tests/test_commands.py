"""What all three programs promise, and the cache of compiled kernels."""

import os
import sys

import numpy as np
import pytest
from PIL import Image

import benchmark_builder
import evaluator
import heteraug
import human_parsers
import manifests
from heteraug.cli import main as heteraug_main
from heteraug.recipes import builtin_recipes
from tests.support import dinov2_or_skip, invoke, python

HEAVY = {"numpy", "numba", "torch", "pandas", "h5py", "matplotlib", "pydantic", "PIL"}


def without(modules, program, *arguments):
    """Run a command where importing any of `modules` fails."""
    code = f"import sys; sys.modules.update(dict.fromkeys({modules}))"
    code += f"; from {program}.cli import main; main()"
    return python("-c", code, *arguments, check=False)


@pytest.mark.parametrize(
    ("program", "command"),
    [("benchmark_builder", "build"), ("evaluator", "run"), ("heteraug", "train")],
)
def test_help_imports_nothing_heavy(program, command):
    assert "--out" in without(HEAVY, program, command, "--help").stdout


@pytest.mark.slow
def test_a_missing_extra_is_one_line_that_says_what_to_install(bench, source, tmp_path):
    commands = [
        ["evaluator", "run", bench.path, "--model", "m.pth", "--out", tmp_path / "r.h5"],
        ["heteraug", "train", "small-baseline", "--source", source, "--out", tmp_path / "run"],
    ]
    for command in commands:
        (line,) = without(["torch", "safetensors"], *command).stderr.splitlines()
        assert "pip install 'human-parsing-c[torch]'" in line
    assert "small-heteraug" in without(["torch"], "heteraug", "recipes").stdout


@pytest.mark.parametrize(
    "package", [benchmark_builder, evaluator, heteraug, human_parsers, manifests]
)
def test_every_export_exists_and_no_module_shares_its_name(package):
    for name in package.__all__:
        assert not isinstance(getattr(package, name), type(sys))
        assert not os.path.exists(os.path.join(package.__path__[0], f"{name}.py"))


@pytest.mark.slow
def test_the_kernel_cache_sees_an_edited_helper_and_need_not_be_writable(tmp_path):
    kernel = "from manifests.support.jit import kernel\n{}\n@kernel\ndef {}():\n    return {}\n"
    (tmp_path / "main.py").write_text(
        kernel.format("from helper import f", "g", "f()") + "print(g())"
    )
    for answer, cache in [(1, "cache"), (22, "cache"), (333, "main.py/unwritable")]:
        (tmp_path / "helper.py").write_text(kernel.format("", "f", answer))
        done = python(tmp_path / "main.py", env={"NUMBA_CACHE_DIR": str(tmp_path / cache)})
        assert int(done.stdout) == answer
    assert len(list(tmp_path.glob("cache/**/main.g*.nbi"))) == 2


@pytest.mark.slow
def test_the_synthetic_demo_ends_with_tables_and_a_site_for_two_parsers_without_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('the demo must not need torch')")
    done = python(
        "-m", "examples.synthetic_demo", tmp_path / "demo", env={"PYTHONPATH": str(tmp_path)}
    )
    assert "Synthetic figures-C, 24 images. steady holds up best" in done.stdout
    assert len(list(tmp_path.glob("demo/site/models/*/index.html"))) == 2
    plain, steady = map(evaluator.read_result, sorted(tmp_path.glob("demo/results/*")))
    assert 50 < plain.scores().clean > plain.miou_c
    assert steady.miou_c > plain.miou_c


@pytest.mark.slow
def test_the_demo_ends_with_overlays_an_illustrated_report_and_the_real_leaderboard(tmp_path):
    dinov2_or_skip()
    python("-m", "examples.demo", tmp_path, "--sample", 1)
    mask = np.array(Image.open(tmp_path / "parsed/masks/astronaut.png"))
    assert (mask[120, 225], mask[330, 190], mask[20, 490]) == (1, 2, 0)  # head, torso, background
    assert (tmp_path / "parsed/overlays/camera.jpg").is_file()
    assert "data:image/" in (tmp_path / "report.html").read_text("utf-8")
    assert "dinov2-small-pascal" in (tmp_path / "site/index.html").read_text("utf-8")


def test_the_ablations_are_listed_only_on_request():
    short, whole = (invoke(heteraug_main, "recipes", *flag).stdout for flag in ([], ["--all"]))
    assert "schp-lip-heteraug" in short and "ce2p-lip-chain-30" not in short
    assert all(name in whole for name in builtin_recipes())
