"""The parsers and results in the package belong together."""

import numpy as np
import pytest

import benchmark_builder
import evaluator
import human_parsers
from evaluator.baselines import SHIPPED, shipped_names
from evaluator.cli import main
from heteraug.recipes import load_recipe
from human_parsers.models.cards import read_card
from human_parsers.weights.checkpoints import read_checkpoint
from manifests.support.hashes import sha256
from tests.support import DATA, dinov2_or_skip, invoke, needs_shared

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

OURS = [entry for entry in human_parsers.list_models() if entry.download is None]


@pytest.mark.parametrize("entry", OURS, ids=lambda entry: entry.name)
def test_a_head_is_small_and_is_that_of_its_recipe_and_its_result(entry):
    assert entry.head.stat().st_size < 2_000_000
    card = read_card(read_checkpoint(entry.head))
    recipe = load_recipe(entry.name)
    assert (card.preprocessing, card.class_names) == (recipe.preprocessing, entry.class_names)
    assert card.network.backbone.blocks == recipe.network.blocks
    run = evaluator.read_result(SHIPPED / f"{entry.name}.h5").provenance.run
    assert run.parameters / 1e6 == pytest.approx(entry.million_parameters, abs=0.5)
    assert run.checkpoint_sha256 == sha256(entry.head.read_bytes())


@pytest.mark.slow
def test_each_result_is_named_as_its_file_and_a_leaderboard_would_accept_it():
    names = [evaluator.read_result(SHIPPED / f"{name}.h5").name for name in shipped_names()]
    assert names == shipped_names()
    done = invoke(main, "check", SHIPPED)
    assert done.exit_code == 0, done.output


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(("backbone", "images"), [("dinov2-small", 4), ("dinov2-base", 2)])
def test_a_parser_gives_its_shipped_counts_on_the_same_pairs(tmp_path, backbone, images):
    dinov2_or_skip(backbone)
    source = DATA / "pascal-person-part"
    ids = (source / "list/val_id.txt").read_text().split()[:images]
    shipped = evaluator.read_result(SHIPPED / f"{backbone}-pascal.h5")
    parser = human_parsers.load(f"{backbone}-pascal")
    pairs = [
        (shipped.description.ids[row], name, place)
        for name in shipped.counts
        for place, row in enumerate(shipped.rows(name))
        if shipped.description.ids[row] in ids
    ]
    assert len(pairs) == len(ids) * (1 + shipped.sample)
    (tmp_path / "ids.txt").write_text("\n".join(ids))
    options = {"ids": tmp_path / "ids.txt", "out": tmp_path / "b", "container": "on-demand"}
    bench = benchmark_builder.build("pascal-person-part", source=source, **options)
    for image_id, name, place in pairs:
        mask, label = parser(bench.image(image_id, name)), bench.label(image_id)
        correct = np.bincount(label[mask == label], minlength=len(bench.classes))
        assert correct == pytest.approx(shipped.counts[name].correct[place], abs=10)
