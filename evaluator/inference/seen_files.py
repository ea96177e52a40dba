"""Verifies the images and labels that a run has read against the benchmark's manifest."""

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
    """Verify the hashes of the images and labels that a run has read against the manifest.

    Returns two dictionaries. The first has the digest of each collection (the labels, or one
    condition's images) that was read completely. The second has an error for each condition whose
    counts depend on files that do not match.
    """
    plan = counted.plan
    if not plan:
        return {}, {}
    labelled = plan.pairs.any(0)
    # Each check is (collection, image indices, their hashes, conditions that depend on them).
    checks = []
    if LABELS in benchmark.manifest.collections:
        hashes = counted.arrays["label_hashes"][labelled]
        checks.append((LABELS, plan.rows[labelled], hashes, plan.conditions))
    for name in plan.conditions:
        images = CLEAN.name if name in attacks else name
        checks.append((images, plan.rows_of(name), counted.of(name)["image_hashes"], [name]))
    digests = {}
    errors: dict[str, InputError] = {}
    for files, rows, hashes, dependent in checks:
        seen = dict(zip(rows.tolist(), hashes.astype(str).tolist(), strict=True))
        try:
            if len(seen) < len(benchmark.ids):
                _check_some(benchmark, files, seen)
            else:
                digests[files] = checked_digest(benchmark, files, list(seen.values()))
        except InputError as error:
            errors |= {name: error for name in dependent if name not in errors}
    return digests, errors


def _check_some(benchmark: Benchmark, name: str, seen: dict[int, str]) -> None:
    """Verify the files that were read, when they are only part of the labels or of a condition.

    They are compared with their listed hashes first. If that fails, the remaining files are read
    too, and the digest of all the files is verified.
    """
    if name not in benchmark.manifest.collections:
        return  # generated on demand, from a clean image that was already verified
    is_packed = benchmark.manifest.container == "hdf5"
    if (_match_the_container if is_packed else _match_the_checksums)(benchmark, name, seen):
        return
    hashes = [
        seen.get(row) or content_hash(benchmark.read(image_id, name), name, image_id)
        for row, image_id in enumerate(benchmark.ids)
    ]
    checked_digest(benchmark, name, hashes)


def _match_the_container(benchmark: Benchmark, name: str, seen: dict[int, str]) -> bool:
    """Return whether the hashes in `seen` agree with the manifest, for an HDF5 benchmark.

    The digest is recomputed from `seen`, with the HDF5 file's listed hashes for the unread images.
    """
    from manifests.hdf5 import read_hashes

    listed = read_hashes(benchmark.path / layout.hdf5_file(name))
    hashes = (seen.get(row, other) for row, other in enumerate(listed))
    return (
        pairs_digest(zip(benchmark.ids, hashes, strict=False)) == benchmark.manifest.digests[name]
    )


def _match_the_checksums(benchmark: Benchmark, name: str, seen: dict[int, str]) -> bool:
    """Return whether the hashes in `seen` agree with the benchmark's checksum file.

    A PNG's checksum covers its bytes, but its hash in `seen` covers its pixels. So a PNG is read
    again to compare both.
    """
    listed = list((trusted_checksums(benchmark, name) or {}).values())

    def is_as_built(row: int) -> bool:
        if seen[row] == listed[row]:
            return True
        data = benchmark.read(benchmark.ids[row], name)
        return sha256(data) == listed[row] and content_hash(data, name, name) == seen[row]

    return bool(listed) and all(map(is_as_built, seen))
