"""The manual's commands run, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess

import pytest
import torch

import evaluator
from benchmark_builder import cli as builder_cli
from evaluator import cli as evaluator_cli
from heteraug import cli as heteraug_cli
from human_parsers.transforms.preprocessing import Preprocessing
from manifests import CONDITIONS
from tests import models
from tests.support import ROOT, invoke, photo, python, save, write_predictions, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = {
    "benchmark-builder": builder_cli.main,
    "evaluator": evaluator_cli.main,
    "heteraug": heteraug_cli.main,
}


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [(language, text) for language, text in found if language in languages]


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def pages_with(*languages):
    chosen = [page for page in PAGES if blocks(page, *languages)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def desk(bench, tmp_path_factory):
    """Tiny stand-ins for the files that the manual names."""
    folder = tmp_path_factory.mktemp("desk")
    shutil.copytree(bench.path, folder / "LIP-C", symlinks=True)
    shutil.copytree(bench.path.parent / "source", folder / "LIP")
    (folder / "examples").symlink_to(ROOT / "examples")
    for part, ids in {"test": "ab", "train": "cdef"}.items():
        write_split(
            folder / "People" / part,
            ids,
            images="images",
            labels="labels",
            listing=None,
            classes=3,
            first_seed=ord(ids[0]),
        )
    save(folder / "photo.jpg", photo())

    def predict(_, condition, index):
        return models.by_redness(bench.image(bench.ids[index], condition))

    masks = write_predictions(bench, folder / "masks", predict, CONDITIONS)
    for name in ("SCHP", "Mine"):
        evaluator.score(bench, masks, name=name, out=folder / f"results/{name.lower()}.h5")
    (folder / "my_parser.py").write_text("def predict(image):\n    return image[..., 0] // 13\n")
    (folder / "network.py").write_text("from tests.models import small as build\n")
    torch.save(models.small(20).state_dict(), folder / "network.pth")
    config = models.config("schp", 20, width=1 / 16)
    settings = Preprocessing(**models.PLAIN | {"resize": "letterbox", "size": 9})
    models.save(config.build(), config, bench.classes, folder / "schp.pth", settings)
    for page in PAGES:
        for _, text in blocks(page, "toml", "py"):
            (folder / text.split()[1]).write_text(text)  # the first line names the file
    return folder


@pytest.mark.slow
@pages_with("sh", "python")
def test_the_examples_run(page, desk, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk", symlinks=True))
    if page.name in ("README.md", "checkpoints.md"):  # their reader has no results yet
        shutil.rmtree("results")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # starting workers would take most of the time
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
    for program, command, rest in re.findall(rf"({'|'.join(PROGRAMS)}) (\w+) (.*)", text):
        known = {
            flag for option in PROGRAMS[program].commands[command].params for flag in option.opts
        }
        assert set(re.findall(r"--[\w-]+", rest)) <= known


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
@pages_with("yaml")
def test_a_workflow_passes_actionlint(page):
    for _, text in blocks(page, "yaml"):
        done = subprocess.run(["actionlint", "-"], input=text, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
