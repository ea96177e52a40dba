import hashlib
import json
import multiprocessing
import shutil
import subprocess

import numpy as np
import pytest

from benchmark_builder import convert
from benchmark_builder.cli import main
from manifests import InputError, open_benchmark, verify
from manifests.manifest import Settings
from manifests.support.hashes import ids_digest, pairs_digest, pixels_hash
from tests.support import invoke, photo, save

FOG = "weathers/fog/fog_1"


def sha(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def copy(bench, tmp_path):
    return shutil.copytree(bench.path, tmp_path / "copy", symlinks=True)


def test_the_canonical_forms_by_worked_example():
    assert ids_digest(["b", "a"]) == sha(b"a\nb\n")
    assert pairs_digest([("b", 2), ("a", "x")]) == sha(b"a\tx\nb\t2\n")
    assert pixels_hash(np.array([[1, 2, 255]], np.uint8)) == sha(b"1 3\n\x01\x02\xff")
    settings = b"encoding\tjpeg\nengine\tfast\njpeg_quality\t95\npixel_version\t1\nseed\t0\n"
    assert Settings().digest == sha(settings)


def test_the_id_and_digests_follow_from_the_files_by_hand(bench):
    def lines(value_of):
        return sha("".join(f"{i}\t{value_of(i)}\n" for i in bench.ids).encode())

    def label_hash(image_id):
        label = bench.label(image_id)
        return sha(f"{label.shape[0]} {label.shape[1]}\n".encode() + label.tobytes())

    source = bench.path.parent / "source/val_images"
    images = lines(lambda i: sha((source / f"{i}.jpg").read_bytes()) + " 1")
    labels = sha(f"classes\t20\nlabels\t{lines(label_hash)}\n".encode())
    digests = bench.manifest.digests
    assert bench.id == f"{images[:12]}-{labels[:12]}-{Settings().digest[:12]}"
    assert digests["fog_1"] == lines(lambda i: sha((bench.path / FOG / f"{i}.jpg").read_bytes()))
    assert bench.digest == sha("".join(f"{n}\t{digests[n]}\n" for n in sorted(digests)).encode())
    assert str(bench.path.parent) not in (bench.path / "manifest.json").read_text()


def test_sha256sum_agrees_and_each_group_is_a_data_set_of_the_papers_layout(bench):
    listings = [str(path) for path in (bench.path / "checksums").iterdir()]
    done = subprocess.run(
        ["sha256sum", "-c", *listings], cwd=bench.path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.count(": OK")) == (0, 3 * 82)
    for group in ("blurs", "noises", "digitals", "weathers"):
        assert (bench.path / group / "val_id.txt").read_text() == "a\nb_1\nc\n"
        assert (bench.path / group / "val_segmentations/a.png").is_file()


def test_verification_reports_each_missing_changed_and_unexpected_file(copy):
    assert verify(copy, jobs=1) == []
    (copy / FOG / "a.jpg").unlink()
    data = bytearray((copy / "val_images/c.jpg").read_bytes())
    data[-9] ^= 1
    (copy / "val_images/c.jpg").write_bytes(data)
    save(copy / FOG / "z.jpg", photo())
    missing, unexpected = ("missing", f"{FOG}/a.jpg"), ("unexpected", f"{FOG}/z.jpg")
    assert {f[:2] for f in verify(copy, jobs=1)} == {
        missing,
        ("changed", "val_images/c.jpg"),
        unexpected,
    }
    assert {f[:2] for f in verify(copy, quick=True, jobs=1)} == {missing, unexpected}
    done = invoke(main, "verify", copy, "--jobs", 1)
    assert (done.exit_code, len(done.stdout.splitlines())) == (1, 3)


def test_verify_against_another_manifest_says_what_differs(bench, source, tmp_path):
    invoke(
        main,
        "build",
        "lip",
        "--source",
        source,
        "--out",
        tmp_path / "other",
        "--labels-only",
        "--seed",
        1,
    )
    assert verify(bench, quick=True, against=bench.path / "manifest.json", jobs=1) == []
    (finding,) = verify(bench, quick=True, against=tmp_path / "other", jobs=1)
    assert "settings differ" in finding.detail


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:500], "damaged"),
        (lambda text: text.replace('"format_version": 2', '"format_version": 3', 1), "Upgrade"),
        (lambda text: text.replace('"seed": 0', '"seed": 1'), "damaged"),
        (
            lambda text: text.replace(json.loads(text)["collections"]["fog_1"]["digest"], "0" * 64),
            "damaged",
        ),
    ],
)
def test_a_damaged_or_newer_manifest_gets_a_clear_message(copy, damage, message):
    (copy / "manifest.json").write_text(damage((copy / "manifest.json").read_text()))
    with pytest.raises(InputError, match=message):
        open_benchmark(copy)


def test_a_damaged_or_newer_container_gets_a_clear_message(bench, tmp_path):
    import h5py

    packed = convert(bench, container="hdf5", out=tmp_path / "packed", jobs=1)
    (packed.path / "fog_1.h5").write_bytes((packed.path / "fog_1.h5").read_bytes()[:-700])
    with pytest.raises(InputError, match="damaged or missing container"):
        packed.image("a", "fog_1")
    assert [f[:2] for f in verify(packed, jobs=1)] == [("changed", "fog_1.h5")]
    with h5py.File(packed.path / "fog_2.h5", "r+") as file:
        file.attrs["format_version"] += 1
    with pytest.raises(InputError, match="Upgrade"):
        packed.image("a", "fog_2")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_container_is_read_safely_from_forked_and_spawned_workers(bench, tmp_path, method):
    packed = convert(bench, container="hdf5", out=tmp_path / "packed", jobs=1)
    requests = [(image_id, condition) for image_id in bench.ids for condition in bench.conditions]
    packed.read("a")
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.starmap(packed.read, requests) == [bench.read(*request) for request in requests]
