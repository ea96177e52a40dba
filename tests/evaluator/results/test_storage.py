"""A huge file is refused from its size."""

import shutil
import tracemalloc

import h5py
import pytest

import evaluator
import manifests
from manifests import InputError


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["true", "conditions/clean/correct", "conditions/fog_1/confusion"])
def test_a_huge_array_of_the_wrong_shape_is_not_read(results, tmp_path, name):
    path = shutil.copy(results["good"], tmp_path)
    with h5py.File(path, "r+") as file:
        del file[name]
        file.create_dataset(name, (4000, 4000), "int64", chunks=True)

    def read():
        with pytest.raises(InputError, match="damaged"):
            evaluator.read_result(path)

    assert peak_bytes(read) < 20e6


def test_a_huge_checksum_file_is_not_read(bench, tmp_path):
    copy = shutil.copytree(bench.path, tmp_path / "b", symlinks=True)
    with open(copy / "checksums/fog_1.sha256", "r+b") as file:
        file.truncate(1 << 40)
    assert list(map(str, manifests.verify(copy, jobs=1))) == ["changed: checksums/fog_1.sha256"]
