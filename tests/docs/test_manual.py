"""The manual's commands run, and its links lead somewhere."""

import importlib
import importlib.metadata
import re
import shutil
import subprocess

import pytest
import torch
import yaml

import evaluator
from tests import models
from tests.docs.pages import PACKAGES, PAGES, PROGRAMS, blocks, commands, name_of, unknown_flags
from tests.support import ROOT, invoke, python

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

# The readers of these pages have no results yet.
FIRST_PAGES = ("README.md", "tutorial.md", "guides/photographs.md", "guides/run.md")
needs_actionlint = pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")


def pages_with(*languages):
    chosen = [page for page in PAGES if blocks(page, *languages)]
    return pytest.mark.parametrize("page", chosen, ids=name_of)


@pytest.mark.slow
@pages_with("sh", "python")
def test_the_examples_run(page, at_desk):
    if name_of(page) in FIRST_PAGES:
        shutil.rmtree("results")
    for language, text in blocks(page, "sh", "python"):
        if language == "python":
            exec(text, {"network": models.small(20), "images": torch.rand(4, 3, 16, 16)})
            continue
        for program, *arguments in commands(text):
            if program == "python":
                python(*arguments, cwd=".")
            else:
                done = invoke(PROGRAMS[program], *arguments)
                assert done.exit_code == 0, done.output


def test_the_example_of_a_submission_is_recorded(desk):
    declared = evaluator.run(
        desk / "LIP-C", models.by_redness, submission=desk / "submission.toml", corruptions=[]
    ).provenance
    assert declared.test_settings == "single scale, flip"
    assert declared.declared.extra_data == "COCO"


@pages_with("bash", "yaml")
def test_the_commands_that_cannot_be_run_name_real_targets_and_flags(page):
    text = "\n".join(text for _, text in blocks(page, "bash", "yaml")).replace("\\\n", " ")
    for target in re.findall(r"^make .*", text, re.M):
        subprocess.run(
            [*commands(target)[0], "--dry-run"], cwd=ROOT, check=True, capture_output=True
        )
    assert not unknown_flags(re.sub(" #.*", "", text))


@needs_actionlint
def test_every_workflow_passes_actionlint():
    texts = [text for page in PAGES for _, text in blocks(page, "yaml")]
    texts.append((ROOT / ".github/workflows/ci.yml").read_text("utf-8"))
    for text in texts:
        done = subprocess.run(["actionlint", "-"], input=text, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_to_a_file_and_a_heading(page):
    text = page.read_text("utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_every_page_that_the_code_names_exists():
    folders = (*PACKAGES, "examples", "speed", "study")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    named = {page for f in files for page in re.findall(r"docs/[\w/-]+\.md", f.read_text("utf-8"))}
    assert named and [page for page in named if not (ROOT / page).is_file()] == []


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/api/[a-z]*.md")), ids=name_of)
def test_the_api_reference_has_every_export(page):
    listed = re.findall(r"^::: \w+\.(\w+)", page.read_text("utf-8"), re.M)
    assert "\noptions:" not in page.read_text("utf-8")  # mkdocstrings reads only indented options
    assert sorted(listed) == sorted(importlib.import_module(page.stem).__all__)


def test_the_citation_the_changelog_and_the_wheel_name_this_release():
    version = importlib.metadata.version("human-parsing-c")
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))["version"] == version
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    assert set(re.findall(r"human_parsing_c-([\d.]+)-py3", text)) == {version}
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
