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
    plan = counted.plan
    if not plan:
        return {}, {}
    labelled = plan.pairs.any(0)
    # Each collection's images and their hashes, and the conditions whose counts rest on them.
    checks = [
        (LABELS, plan.rows[labelled], counted.arrays["label_hashes"][labelled], plan.conditions)
    ]
    for name in plan.conditions:
        images = CLEAN.name if name in attacks else name
        checks.append((images, plan.rows_of(name), counted.of(name)["image_hashes"], [name]))
    digests = {}
    faults: dict[str, InputError] = {}
    for files, rows, hashes, resting in checks:
        seen = dict(zip(rows.tolist(), hashes.astype(str).tolist(), strict=True))
        try:
            if len(seen) < len(benchmark.ids):
                _check_some(benchmark, files, seen)
            else:
                digests[files] = checked_digest(benchmark, files, list(seen.values()))
        except InputError as error:
            faults |= {name: error for name in resting if name not in faults}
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
