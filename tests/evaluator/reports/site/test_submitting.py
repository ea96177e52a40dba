"""The Submit section, followed word for word from an empty folder."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import benchmark_builder
import evaluator
from evaluator.cli import main
from manifests import CONDITIONS
from tests import models
from tests.evaluator.conftest import erring
from tests.support import ROOT, invoke, write_predictions

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::manifests.InputWarning")]

PACKAGE = "git+https://example.org/human-parsing-c@abc"


def test_it_gives_accepted_results_on_a_standard_definition_and_on_ones_own(
    browser, source, tmp_path
):
    (tmp_path / "own.toml").write_text('extends = "lip-person"\ntitle = "Own"\n')
    options = {"source": source, "container": "on-demand", "jobs": 1}
    first = benchmark_builder.build("lip", out=tmp_path / "a", **options)
    options |= {"limit": 2, "seed": 3, "jpeg_quality": 80}
    second = benchmark_builder.build(tmp_path / "own.toml", out=tmp_path / "b", **options)
    for number, bench in enumerate([first, second]):
        out = tmp_path / f"results/{number}.h5"
        evaluator.run(bench, lambda image: image[..., 0] >> 7, corruptions=[], out=out)
    (tmp_path / "site.toml").write_text(f'package = "{PACKAGE}"\ncontact = "lab@example.org"')
    invoke(
        main,
        "leaderboard",
        tmp_path / "results",
        "--out",
        tmp_path / "site",
        "--publish-file-names",
    )

    page = browser.new_page()
    page.goto((tmp_path / "site/index.html").as_uri())
    page.click("#submit summary")
    (empty := tmp_path / "empty").mkdir()
    for link in page.locator("#submit a[download]").all():
        with page.expect_download() as download:
            link.click()
        download.value.save_as(empty / download.value.suggested_filename)
    # The masks are scored for the first benchmark, and the model is run on the second.
    unused = ".steps:first-of-type .run, .steps:last-of-type .score"
    script = "\n".join(page.locator(f"#submit pre:not({unused})").all_inner_texts())
    page.close()

    install, script = script.split("\n", 1)
    assert install == f'pip install "human-parsing-c[torch] @ {PACKAGE}"'
    masks = write_predictions(first, tmp_path / "masks", erring(0.1), CONDITIONS, stamp=False)
    config = models.config("ce2p", 2, width=0.0625, size=33)
    settings = models.PLAIN | {"resize": "stretch", "size": 33}
    models.save(config.build(), config, second.classes, tmp_path / "model.safetensors", settings)
    filled = {"DOWNLOAD": source, "MASKS": masks, "MODEL": tmp_path / "model.safetensors"}
    for word, path in filled.items():
        script = script.replace(word, f"'{path}'")
    paths = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=empty, env=os.environ | paths, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.count("mine.h5: accepted")) == (0, 2), done.stderr
