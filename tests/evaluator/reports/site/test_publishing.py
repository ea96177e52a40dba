"""Replacing a site, and checking what is submitted to it."""

import os
import re
import shutil
import subprocess
from unittest import mock

import pytest
import yaml

import evaluator
from evaluator.cli import main
from evaluator.reports.site import leaderboard
from evaluator.reports.site.settings import read_site
from manifests import CONDITIONS
from tests import models
from tests.support import ROOT, invoke, write_predictions

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

REPOSITORY = ROOT / "examples/results-repository"
DECLARED = {
    "flip": False,
    "scales": (1.0,),
    "extra_data": "none",
    "trained_on_test_corruptions": False,
}


def contents(site):
    return {path: path.read_bytes() for path in site.rglob("*") if path.is_file()}


def test_a_withdrawn_result_leaves_the_site_and_other_files_and_sites_stay(variant, tmp_path):
    site, withdrawn = tmp_path / "site", variant("old", conditions=["clean"])
    invoke(main, "leaderboard", withdrawn.parent, "--out", site)
    for name in ("CNAME", "models/notes.txt"):
        (site / name).write_text("mine")
    variant("new", conditions=["clean"]).replace(withdrawn)
    invoke(main, "leaderboard", withdrawn.parent, "--out", site)
    assert sorted(os.listdir(site)) == ["CNAME", "index.html", "models"]
    assert sorted(os.listdir(site / "models")) == ["lip-c-new", "notes.txt"]
    (site / "index.html").write_text("mine")
    assert invoke(main, "leaderboard", withdrawn.parent, "--out", site).exit_code == 1
    assert (site / "index.html").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize(("module", "name"), [(leaderboard, "_provenance"), (os, "replace")])
def test_an_interrupted_leaderboard_leaves_the_old_site_whole(
    variant, tmp_path, monkeypatch, module, name
):
    def interrupt(*_):
        raise KeyboardInterrupt

    results = variant("old").parent
    invoke(main, "leaderboard", results, "--out", tmp_path / "site")
    before = contents(tmp_path / "site")
    variant("new", "poor")
    monkeypatch.setattr(module, name, interrupt)
    assert invoke(main, "leaderboard", results, "--out", tmp_path / "site").exit_code == 130
    assert contents(tmp_path / "site") == before


@pytest.fixture
def repository(bench, tmp_path):
    shutil.copytree(REPOSITORY, tmp_path, dirs_exist_ok=True)
    with open(tmp_path / "site.toml", "a") as file:
        file.write(f'benchmarks = ["{bench.id}"]\n')
    return tmp_path


def test_a_submission_made_as_the_repository_says_is_accepted(bench, repository):
    options = {"preprocessing": models.PLAIN, "submission": repository / "results/submission.toml"}
    evaluator.run(bench, models.redness(), out=repository / "results/mine.h5", **options)
    done = invoke(main, "check", repository / "results")
    assert (done.exit_code, done.stdout.endswith("mine.h5: accepted\n")) == (0, True)
    (repository / "site.toml").unlink()
    assert "not the standard one" in invoke(main, "check", repository / "results").stdout


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"conditions": ["clean"]}, "lacks the conditions"),
        ({"flip": None, "extra_data": ""}, "does not declare flip, extra_data"),
        ({"benchmark": None}, "does not name the benchmark"),
        ({"name": "First"}, "also named First"),
        ({"digests": {"fog_1": "0" * 64}}, "fog_1 images are not those of"),
    ],
)
def test_a_bad_submission_is_refused_with_its_fault(repository, variant, changes, problem):
    variant("First", **DECLARED)
    variant(**{"name": "Second"} | DECLARED | changes)
    done = invoke(main, "check", repository / "results", "--site", repository / "site.toml")
    assert (done.exit_code, problem in done.stdout) == (1, True)


def test_a_doubtful_a_damaged_and_another_benchmarks_result_are_refused(bench, repository):
    masks = write_predictions(bench, repository / "masks", conditions=CONDITIONS)
    evaluator.score(bench, masks, out=repository / "results/copied.h5")
    (repository / "results/damaged.h5").write_text("?")
    shutil.copy(ROOT / "tests/fixtures/0.1.0/result.h5", repository / "results")
    done = invoke(main, "check", repository / "results")
    assert all(words in done.stdout for words in ("the clean masks", "is damaged", "accepts only"))
    assert "3 of 3" in done.stderr


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_passes_actionlint():
    done = subprocess.run(
        ["actionlint", *REPOSITORY.glob(".github/workflows/*")], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "")


def test_the_workflow_installs_from_the_checkout_alone_as_a_forks_must(repository, monkeypatch):
    text = (repository / ".github/workflows/leaderboard.yml").read_text()
    assert not re.search(r"\b(vars|secrets)\.\w", text)
    (step,) = (s for s in yaml.safe_load(text)["jobs"]["build"]["steps"] if "shell" in s)
    monkeypatch.chdir(repository)
    monkeypatch.setattr(subprocess, "run", run := mock.Mock())
    with pytest.raises(SystemExit, match="Set `package`"):
        exec(step["run"])
    settings = repository / "site.toml"
    settings.write_text(settings.read_text().replace("# package", "package"))
    exec(step["run"])
    assert run.call_args.args[0][-2:] == ["install", read_site(settings, repository).package]


def test_results_too_large_for_github_pages_stay_in_the_repository(variant, tmp_path, monkeypatch):
    old = variant("old")
    (tmp_path / "site.toml").write_text('repository = "https://example.org/results"')
    monkeypatch.setattr(leaderboard, "MOST_COPIED_BYTES", old.stat().st_size - 1)
    invoke(main, "leaderboard", old.parent, "--out", tmp_path / "site")
    assert not list((tmp_path / "site").rglob("*.h5"))
    assert "example.org/results" in (tmp_path / "site/models/lip-c-old/index.html").read_text()
    variant("new").replace(old)
    invoke(main, "leaderboard", old.parent, "--out", tmp_path / "site")
    assert os.listdir(tmp_path / "site/models") == ["lip-c-new"]


@pytest.mark.parametrize(("left_out", "kept"), [("submit", "cite"), ("cite", "submit")])
def test_a_private_site_leaves_out_a_section_and_its_link(variant, tmp_path, left_out, kept):
    folder = variant("Mine").parent
    (tmp_path / "site.toml").write_text(f'contact = "lab@example.org"\n{left_out} = false')
    invoke(main, "leaderboard", folder, "--out", tmp_path / "site")
    page = (tmp_path / "site/index.html").read_text("utf-8")
    assert f'id="{kept}"' in page and f'href="#{kept}"' in page
    assert f'id="{left_out}"' not in page and f'href="#{left_out}"' not in page
