"""Verify the files that a model saw against the benchmark's manifest."""

from collections.abc import Collection

from evaluator.accumulator import Accumulator
from manifests import layout
from manifests.benchmark import Benchmark, checked_digest, content_hash
from manifests.conditions import CLEAN
from manifests.manifest import LABELS
from manifests.support.errors import InputError
from manifests.support.hashes import pairs_digest, sha256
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
    checks = []
    if LABELS in benchmark.manifest.collections:
        hashes = counted.arrays["label_hashes"][labelled]
        checks.append((LABELS, plan.rows[labelled], hashes, plan.conditions))
    for name in plan.conditions:
        images = CLEAN.name if name in attacks else name
        checks.append((images, plan.rows_of(name), counted.of(name)["image_hashes"], [name]))
    digests = {}
    errors: dict[str, InputError] = {}
    for files, rows, hashes, resting in checks:
        seen = dict(zip(rows.tolist(), hashes.astype(str).tolist(), strict=True))
        try:
            if len(seen) < len(benchmark.ids):
                _check_some(benchmark, files, seen)
            else:
                digests[files] = checked_digest(benchmark, files, list(seen.values()))
        except InputError as error:
            errors |= {name: error for name in resting if name not in errors}
    return digests, errors


def _check_some(benchmark: Benchmark, name: str, seen: dict[int, str]) -> None:
    """Verify some files by their own hashes or, failing that, by the whole collection's digest."""
    if name not in benchmark.manifest.collections:
        return  # made on demand, from a clean image that was checked
    is_packed = benchmark.manifest.container == "hdf5"
    if (_match_the_container if is_packed else _match_the_checksums)(benchmark, name, seen):
        return
    hashes = [
        seen.get(row) or content_hash(benchmark.read(image_id, name), name, image_id)
        for row, image_id in enumerate(benchmark.ids)
    ]
    checked_digest(benchmark, name, hashes)


def _match_the_container(benchmark: Benchmark, name: str, seen: dict[int, str]) -> bool:
    """Whether they give the manifest's digest, with the hashes that it lists for the others."""
    from manifests.hdf5 import read_hashes

    listed = read_hashes(benchmark.path / layout.hdf5_file(name))
    hashes = (seen.get(row, other) for row, other in enumerate(listed))
    return (
        pairs_digest(zip(benchmark.ids, hashes, strict=False)) == benchmark.manifest.digests[name]
    )


def _match_the_checksums(benchmark: Benchmark, name: str, seen: dict[int, str]) -> bool:
    """A PNG's checksum is of its bytes, and the hash that was seen is of its pixels."""
    listed = list((trusted_checksums(benchmark, name) or {}).values())

    def is_as_built(row: int) -> bool:
        if seen[row] == listed[row]:
            return True
        data = benchmark.read(benchmark.ids[row], name)
        return sha256(data) == listed[row] and content_hash(data, name, name) == seen[row]

    return bool(listed) and all(map(is_as_built, seen))
