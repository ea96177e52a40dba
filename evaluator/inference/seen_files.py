"""Hold the files that a model saw to the benchmark's manifest."""

from collections.abc import Collection

from evaluator.accumulator import Accumulator
from manifests.benchmark import Benchmark, checked_digest, content_hash
from manifests.conditions import CLEAN
from manifests.manifest import LABELS
from manifests.support.errors import InputError
from manifests.support.hashes import sha256
from manifests.verification import trusted_checksums


def check_seen_files(
    benchmark: Benchmark, counted: Accumulator, attacks: Collection[str]
) -> tuple[dict[str, str], dict[str, InputError]]:
    """The digest of each collection that was seen whole, and each spoilt condition's fault."""
    digests = {}
    faults: dict[str, InputError] = {}
    plan = counted.plan
    for name in plan.conditions:
        arrays = counted.of(name)
        rows = plan.rows_of(name).tolist()
        images = CLEAN.name if name in attacks else name
        hashes = arrays["image_hashes"].astype(str).tolist()
        try:
            if len(rows) < len(benchmark.ids):
                _check_some(benchmark, images, dict(zip(rows, hashes, strict=True)))
                continue
            labels = arrays["label_hashes"].astype(str).tolist()
            digests[LABELS] = checked_digest(benchmark, LABELS, labels)
            digests[images] = checked_digest(benchmark, images, hashes)
        except InputError as error:
            faults[name] = error
    return digests, faults


def _check_some(benchmark: Benchmark, name: str, seen: dict[int, str]) -> None:
    """By their own checksums or, failing that, by the digest of all the collection's files.

    Members of an HDF5 file have no checksums, and a PNG may have other bytes and the same pixels.
    """
    if name not in benchmark.manifest.collections:
        return  # made on demand, from a clean image that was checked
    checksums = benchmark.manifest.container != "hdf5" and trusted_checksums(benchmark, name)
    listed = list(checksums.values()) if checksums else []

    def is_as_built(row: int) -> bool:
        if seen[row] == listed[row]:
            return True
        data = benchmark.read(benchmark.ids[row], name)
        return sha256(data) == listed[row] and content_hash(data, name, name) == seen[row]

    if not listed or not all(map(is_as_built, seen)):
        hashes = [
            seen.get(row) or content_hash(benchmark.read(image_id, name), name, image_id)
            for row, image_id in enumerate(benchmark.ids)
        ]
        checked_digest(benchmark, name, hashes)
