"""One digest, however the benchmark is made; and what a build refuses, mends and adds."""

import json
import shutil
import subprocess
import sys
import time
from collections import namedtuple

import numpy as np
import pytest

from benchmark_builder import adopt, build, convert, corrupt
from benchmark_builder.cli import main
from manifests import InputError, open_benchmark, verify
from tests.support import DATA, ROOT, invoke, needs_shared, photo, python, save, write_split

FOG = "weathers/fog/fog_1"


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    """Five blocks of images, and their benchmark from one worker."""
    folder = tmp_path_factory.mktemp("larger")
    source = write_split(folder / "source", [f"{index:02}" for index in range(36)])
    return source, build("lip", source=source, out=folder / "out", jobs=1)


def command(source, out, *flags):
    return ["-m", "benchmark_builder", "build", "lip", "--source", source, "--out", out, *flags]


def start(arguments):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], cwd=ROOT, stdout=subprocess.DEVNULL
    )


def assert_same(path, expected):
    found = open_benchmark(path)
    assert (found.id, found.digest) == (expected.id, expected.digest)
    assert verify(found, jobs=1) == []


@pytest.mark.slow
def test_two_workers_and_a_reversed_list_give_the_same_manifest(larger, tmp_path):
    source, expected = larger
    (tmp_path / "ids.txt").write_text("\n".join(reversed(expected.ids)))
    build("lip", source=source, out=tmp_path / "out", ids=tmp_path / "ids.txt", jobs=2)
    assert (tmp_path / "out/manifest.json").read_bytes() == (
        expected.path / "manifest.json"
    ).read_bytes()


@pytest.mark.slow
def test_a_generic_processor_gives_the_same_digest_without_torch_or_opencv(larger, tmp_path):
    source, expected = larger
    for name in ("cv2", "torch"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('libGL.so.1')")
    generic = {"NUMBA_CPU_NAME": "generic", "OPENCV_IPP": "disabled", "JSIMD_FORCENONE": "1"}
    python(
        *command(source, tmp_path / "out", "--jobs", 1), env=generic | {"PYTHONPATH": str(tmp_path)}
    )
    assert_same(tmp_path / "out", expected)


@pytest.mark.slow
@pytest.mark.parametrize("container", ["folders", "hdf5"])
def test_three_shards_at_once_are_finished_without_redoing_their_work(
    larger, tmp_path, monkeypatch, container
):
    source, expected = larger
    flags = ["--container", container, "--jobs", 1]
    shards = [
        start(command(source, tmp_path, *flags, "--shard", f"{index}/3")) for index in range(3)
    ]
    assert [shard.wait() for shard in shards] == [0, 0, 0]
    with pytest.raises(InputError, match="not finished"):
        open_benchmark(tmp_path)

    def produce(self, source, names):
        assert not names
        return iter(())

    monkeypatch.setattr("benchmark_builder.writing.production.Production.__call__", produce)
    monkeypatch.setattr(  # the estimate makes one image's files, and keeps none
        "benchmark_builder.building._estimate_sizes", lambda *given: dict.fromkeys(given[-1], 0)
    )
    build("lip", source=source, out=tmp_path, container=container, jobs=1)
    assert_same(tmp_path, expected)


@pytest.mark.slow
@pytest.mark.parametrize("container", ["folders", "hdf5"])
def test_the_same_build_started_twice_finishes_twice(larger, tmp_path, container):
    source, expected = larger
    twins = [
        start(command(source, tmp_path, "--container", container, "--jobs", 1)) for _ in range(2)
    ]
    assert [twin.wait() for twin in twins] == [0, 0]
    assert_same(tmp_path, expected)


@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker_gives_the_same_digest(larger, tmp_path):
    from distributed import LocalCluster

    source, expected = larger
    with LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        address = cluster.scheduler_address
        flags = ["--host", "127.0.0.1", "--no-nanny", "--no-dashboard", "--nthreads", 1]
        workers = [start(["-m", "distributed.cli.dask_worker", address, *flags]) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            building = start(command(source, tmp_path, "--scheduler", address))
            while not any(tmp_path.glob("val_images/*.jpg")) and building.poll() is None:
                time.sleep(0.005)
            was_part_way = not (tmp_path / "manifest.json").exists()
            workers[0].kill()
            assert (building.wait(240), was_part_way) == (0, True)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert_same(tmp_path, expected)


def test_convert_goes_both_ways_and_refuses_a_damaged_original(bench, tmp_path):
    packed = convert(bench, container="hdf5", out=tmp_path / "packed", jobs=1)
    unpacked = convert(packed, container="folders", out=tmp_path / "unpacked", jobs=1)
    assert_same(packed.path, bench)
    assert (unpacked.path / "manifest.json").read_bytes() == (
        bench.path / "manifest.json"
    ).read_bytes()
    assert len(list(packed.path.glob("*.h5"))) == 82
    save(unpacked.path / FOG / "a.jpg", photo())
    with pytest.raises(InputError, match="fog_1 do not give the digest"):
        convert(unpacked, container="hdf5", out=tmp_path / "again", jobs=1)


@pytest.mark.parametrize("container", ["folders", "hdf5"])
def test_a_subset_has_the_full_builds_files_and_grows_into_it(source, bench, tmp_path, container):
    options = {"source": source, "container": container, "jobs": 1}
    few = build(
        "lip", out=tmp_path / "few", limit=2, corruptions=["snow"], severities=[1, 3], **options
    )
    assert (few.ids, list(map(str, few.conditions))) == (
        ("a", "b_1"),
        ["clean", "snow_1", "snow_3"],
    )
    assert few.read("b_1", "snow_3") == bench.read("b_1", "snow_3")
    assert build("lip", out=tmp_path / "out", labels_only=True, **options).id == bench.id
    build("lip", out=tmp_path / "out", corruptions=["fog"], **options)
    build("lip", out=tmp_path / "out", **options)
    assert_same(tmp_path / "out", bench)


def test_running_again_mends_damaged_files_and_leaves_the_others(source, bench, tmp_path):
    out = shutil.copytree(bench.path, tmp_path / "out", symlinks=True)
    (out / FOG / "a.jpg").write_bytes(b"")
    (out / "val_segmentations/c.png").unlink()
    (out / "checksums/snow_2.sha256").unlink()
    untouched = (out / FOG / "c.jpg").stat().st_ino
    build("lip", source=source, out=out, jobs=1)
    assert_same(out, bench)
    assert (out / FOG / "c.jpg").stat().st_ino == untouched


def test_a_png_build_keeps_every_pixel(source, tmp_path):
    built = build(
        "lip", source=source, out=tmp_path / "out", encoding="png", severities=[5], jobs=1
    )
    expected = corrupt(built.image("a"), "shot_noise", 5, image_id="a")
    np.testing.assert_array_equal(built.image("a", "shot_noise_5"), expected)
    assert built.read("a", "jpeg_compression_5").startswith(b"\xff\xd8")
    assert verify(built, jobs=1) == []


def test_a_folder_of_other_files_or_another_build_is_refused_and_untouched(source, bench, tmp_path):
    with pytest.raises(InputError, match="holds other files"):
        build("lip", source=source, out=source, jobs=1)
    with pytest.raises(InputError, match="their settings differ"):
        build("lip", source=source, out=bench.path, seed=1, jobs=1)
    build("lip", source=source, out=tmp_path / "half", shard="0/2", labels_only=True, jobs=1)
    with pytest.raises(InputError, match="their images and labels differ"):
        build("lip", source=source, out=tmp_path / "half", limit=1, jobs=1)
    assert verify(bench, jobs=1) == []


def test_a_dry_run_writes_nothing_and_a_small_disk_is_refused(source, tmp_path, monkeypatch):
    arguments = ["build", "lip", "--source", source, "--out", tmp_path / "out"]
    assert "Nothing was written" in invoke(main, *arguments, "--dry-run").stdout
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(100_000))
    assert "too full" in invoke(main, *arguments).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("in_place", [True, False])
def test_adopt_gives_a_foreign_set_a_manifest_and_names_its_quality(
    source, bench, tmp_path, in_place
):
    foreign = tmp_path / "theirs"
    for image_id in bench.ids:
        save(foreign / FOG / f"{image_id}.jpg", bench.image(image_id, "fog_1"), quality=75)
    theirs = (foreign / FOG / "a.jpg").read_bytes()
    with pytest.raises(InputError, match="--source"):
        adopt("lip", foreign, jobs=1)
    adopted = adopt(
        "lip", foreign, source=source, out=None if in_place else tmp_path / "out", jobs=1
    )
    info = json.loads(invoke(main, "info", adopted.path, "--json").stdout)
    assert (info["id"], info["encoding"]) == (
        f"adopted-{bench.id.split('-')[1]}",
        "JPEG quality 75",
    )
    assert (adopted.read("a", "fog_1"), adopted.read("a")) == (theirs, bench.read("a"))
    assert verify(adopted, jobs=1) == []


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(
    ("dataset", "images"),
    [
        ("lip", 52),
        ("atr", 17),
        ("pascal-person-part", 150),
        ("voc2012", 5),
        ("cihp", 3),
        ("ade20k", 2),
    ],
)
def test_the_real_downloads_build_and_verify(tmp_path, dataset, images):
    built = build(
        dataset,
        source=DATA / dataset,
        out=tmp_path,
        corruptions=["spatter"],
        severities=[3],
        jobs=1,
    )
    assert (len(built.ids), built.info()["split"], verify(built, jobs=1)) == (images, "custom", [])
