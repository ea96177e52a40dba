"""Benchmarks whose variants are made when they are read, and the reference digests."""

import json

import pytest
import torch

import evaluator
from benchmark_builder import build, convert
from benchmark_builder.cli import main
from manifests import InputError, references, verify
from manifests.corruptions import known_answers
from tests import models
from tests.support import SHARED, invoke, needs_shared, photo, same_counts, save

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


@pytest.fixture
def lazy(source, tmp_path):
    return build("lip", source=source, out=tmp_path / "lazy", container="on-demand", jobs=1)


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["jpeg", "png"])
def test_its_files_are_the_stored_builds_and_convert_goes_both_ways(source, tmp_path, encoding):
    save(source / "val_images/c.png", photo(38, 42))
    (source / "val_images/c.jpg").unlink()
    options = {"source": source, "encoding": encoding, "seed": 3, "extras": "pixelate", "jobs": 1}
    stored = build("lip", out=tmp_path / "stored", **options)
    lazy = build("lip", out=tmp_path / "lazy", container="on-demand", **options)
    assert (lazy.id, lazy.conditions, verify(lazy, jobs=1)) == (stored.id, stored.conditions, [])
    assert len(list(lazy.path.rglob("*.[jp][pn]g"))) == 6
    for condition in stored.conditions:
        assert all(lazy.read(i, condition) == stored.read(i, condition) for i in stored.ids)
    assert convert(lazy, container="hdf5", out=tmp_path / "packed", jobs=1).digest == stored.digest
    shrunk = convert(stored, container="on-demand", out=tmp_path / "shrunk", jobs=1)
    assert (shrunk.digest, shrunk.info()["bytes"]) == (stored.digest, lazy.info()["bytes"])


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [0, 2])
def test_its_result_has_the_stored_builds_digests_and_ranks_with_its_results(lazy, bench, jobs):
    options = {"preprocessing": models.PLAIN, "jobs": jobs}
    made, read = (
        evaluator.run(b, models.redness(), name=b.path.name, **options) for b in (lazy, bench)
    )
    assert same_counts(made, read)
    assert made.digests == read.digests
    assert evaluator.report([made, read], table="summary").count("LIP-C: summary") == 1


def test_a_changed_clean_image_or_another_machines_pixels_make_no_variant(lazy, monkeypatch):
    save(lazy.path / "val_images/a.jpg", photo(seed=7))
    with pytest.raises(InputError, match="not the file that was built"):
        lazy.image("a", "fog_1")
    known_answers._check.cache_clear()
    monkeypatch.setattr(known_answers, "run_engine", lambda _, image, *__: image)
    with pytest.raises(InputError, match="fog gave other pixels"):
        evaluator.run(lazy, models.by_redness, corruptions="fog")


def test_the_reference_engine_cannot_be_on_demand(source, tmp_path):
    with pytest.raises(InputError, match="same pixels each time"):
        build(
            "lip",
            source=source,
            out=tmp_path / "b",
            container="on-demand",
            engine="imagecorruptions",
        )


@pytest.mark.slow
def test_a_torch_dataset_gives_any_containers_images_in_spawned_workers(lazy, bench):
    dataset = evaluator.BenchmarkDataset(lazy, corruptions="snow", severities=[2, 5])
    assert (len(dataset), dataset[-1]["id"], dataset[-1]["condition"]) == (9, "c", "snow_5")
    loader = torch.utils.data.DataLoader(dataset, 3, num_workers=1, multiprocessing_context="spawn")
    for image_id, batch in zip(bench.ids, loader, strict=True):
        assert (batch["image"][1].permute(1, 2, 0).numpy() == bench.image(image_id, "snow_2")).all()
        assert (batch["label"][0].numpy() == bench.label(image_id)).all()
    named = evaluator.BenchmarkDataset(bench, conditions="fog_3", transform=lambda item: item["id"])
    assert list(named) == list(bench.ids)


def test_commands_and_reports_say_how_a_build_stands_to_the_reference(
    bench, source, tmp_path, monkeypatch
):
    reference = {"id": bench.id, "digests": dict(bench.manifest.digests)}
    monkeypatch.setattr(references, "_references", lambda: {"lip": reference})
    result = evaluator.run(bench, models.by_redness, corruptions=[])
    texts = [
        invoke(main, *words, bench.path).stdout
        for words in (["info"], ["verify", "--quick", "--jobs", 1])
    ]
    assert all(
        "the reference benchmark" in text
        for text in [*texts, evaluator.report(result, format="markdown")]
    )
    other = build("lip", source=source, out=tmp_path / "other", labels_only=True, seed=1, limit=2)
    assert (
        other.info()["reference"] == "differs from the reference in its images, labels and settings"
    )
    reference["digests"]["fog_2"] = "0" * 64
    assert bench.info()["reference"] == "differs from the reference in the pixels of fog_2"
    assert "whole standard split" in invoke(main, "info", bench.path, "--as-reference").stderr


@needs_shared
def test_the_shipped_reference_is_the_whole_pascal_person_part_c():
    whole = json.loads((SHARED / "reference/pascal-person-part-c.json").read_text())
    shipped = references._references()["pascal-person-part"]
    assert (shipped["id"], shipped["digests"]) == (whole["id"], whole["collections"])
