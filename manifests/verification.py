"""Check a benchmark's files against its manifest."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from manifests import layout
from manifests.benchmark import Benchmark, content_hash, open_benchmark
from manifests.conditions import conditions_among
from manifests.manifest import LABELS, MANIFEST_NAME, how_ids_differ, read_manifest
from manifests.sources.id_lists import read_ids
from manifests.support.errors import FileError, InputError
from manifests.support.hashes import file_sha256, pairs_digest, sha256
from manifests.support.parallel import run_tasks

LONGEST_LINE = 1024  # the most bytes in one line of a checksum file: a hash and a path


class Finding(NamedTuple):
    """One difference that `verify` found between a benchmark and its manifest.

    Attributes:
        kind: `missing`, `changed` or `unexpected` for a file, or `different` for a mismatch with
            the manifest that was passed as `against`.
        path: The file or folder, relative to the benchmark. For `different`, it is `id`, `labels`
            or the name of a condition.
        detail: A further explanation, which may be empty.

    Examples:
        >>> [finding.path for finding in manifests.verify("LIP-C") if finding.kind == "missing"]
    """

    kind: Literal["missing", "changed", "unexpected", "different"]
    path: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.kind}: {self.path}" + (f" ({self.detail})" if self.detail else "")


def verify(
    benchmark: str | Path | Benchmark,
    *,
    quick: bool = False,
    against: str | Path | None = None,
    jobs: int | None = None,
) -> list[Finding]:
    """Check a benchmark's files against its manifest.

    Args:
        benchmark: An opened benchmark, or the path of its folder.
        quick: Check only the file names and the total size of the labels and of each condition,
            instead of hashing every file. For HDF5, check that each file's last image can be read.
        against: The path of another manifest to compare with. It must have the same benchmark id,
            and the same digest for the labels and for each condition that both have.
        jobs: The number of worker processes. By default, all cores are used.

    Returns:
        A finding for every missing, changed or unexpected file, and for every difference from
        `against`. An empty list means that the benchmark is intact.

    Raises:
        InputError: If a manifest cannot be read, or if this machine does not reproduce the pixels
            of an on-demand corruption.

    Examples:
        >>> for finding in manifests.verify("LIP-C"):
        ...     print(finding)
    """
    opened = open_benchmark(benchmark)
    findings = list(_compare_manifests(opened, Path(against))) if against else []
    for found in check_collections(opened, quick=quick, jobs=jobs).values():
        findings += found
    findings += _check_id_list(opened, layout.ID_LIST)
    findings += _check_group_links(opened)
    if not quick and (on_demand := opened.manifest.on_demand):
        from manifests.corruptions.known_answers import check_known_answers

        check_known_answers(condition.corruption for condition in conditions_among(on_demand))
    return findings + sorted(_unexpected(opened))


def check_collections(
    benchmark: Benchmark, *, quick: bool, jobs: int | None
) -> dict[str, list[Finding]]:
    """Verify the labels and each stored condition in parallel, and return the findings by name."""
    names = list(benchmark.manifest.collections)
    check = partial(_check_collection, benchmark, quick=quick)
    return dict(zip(names, run_tasks(check, names, "Verifying", jobs=jobs), strict=True))


def trusted_checksums(benchmark: Benchmark, name: str) -> dict[str, str] | None:
    """Return the SHA-256 of each file of the labels or of one condition, keyed by relative path.

    Returns None if the checksum file is missing, or does not have the hash that the manifest
    records for it.
    """
    path = benchmark.path / layout.checksum_file(name)
    is_plausible = path.is_file() and path.stat().st_size <= LONGEST_LINE * len(benchmark.ids)
    data = path.read_bytes() if is_plausible else b""
    if sha256(data) != benchmark.manifest.collections[name].checksums:
        return None
    return layout.parse_checksums(data)


def _check_collection(benchmark: Benchmark, name: str, *, quick: bool) -> list[Finding]:
    checksums = trusted_checksums(benchmark, name)
    check = _check_hdf5_file if benchmark.manifest.container == "hdf5" else _check_folder
    findings = check(benchmark, name, checksums or {}, quick)
    if checksums is None:
        listing = layout.checksum_file(name)
        exists = (benchmark.path / listing).exists()
        findings.append(Finding("changed" if exists else "missing", listing))
    return findings


def _check_folder(
    benchmark: Benchmark, name: str, checksums: dict[str, str], quick: bool
) -> list[Finding]:
    collection = benchmark.manifest.collections[name]
    folder = layout.folder_of(name)
    findings = []
    hashes = []
    size = 0
    for image_id in benchmark.ids:
        path = f"{folder}/{collection.file_name(image_id)}"
        if not os.path.isfile(f"{benchmark.path}/{path}"):
            findings.append(Finding("missing", path))
        elif quick:
            size += os.path.getsize(f"{benchmark.path}/{path}")
        else:
            try:
                hashes.append(_intact_content(benchmark, name, image_id, checksums.get(path)))
            except FileError as error:
                detail = error.cause if error.cause.startswith("cannot be read") else ""
                findings.append(Finding("changed", path, detail))
    if findings:
        return findings
    if quick:
        detail = "its total size is wrong; verify without --quick to find the changed files"
        return [] if size == collection.bytes else [Finding("changed", folder, detail)]
    return _check_digest(benchmark, name, folder, hashes)


def _check_hdf5_file(
    benchmark: Benchmark, name: str, checksums: dict[str, str], quick: bool
) -> list[Finding]:
    path = layout.hdf5_file(name)
    if not (benchmark.path / path).is_file():
        return [Finding("missing", path)]
    if not quick and checksums and file_sha256(benchmark.path / path) != checksums[path]:
        return [Finding("changed", path)]
    # A truncated file loses its last image first, so the quick check reads only that image.
    ids = benchmark.ids[-1:] if quick else benchmark.ids
    try:
        hashes = [_intact_content(benchmark, name, image_id, None) for image_id in ids]
    except FileError:
        return [Finding("changed", path)]
    return [] if quick else _check_digest(benchmark, name, path, hashes)


def _intact_content(benchmark: Benchmark, name: str, image_id: str, checksum: str | None) -> str:
    """Return a file's content hash, or raise `FileError` if it is unreadable or has changed."""
    data = benchmark.read(image_id, name)
    content = content_hash(data, name, image_id)
    # A JPEG's content hash is its checksum; only a PNG needs hashing again.
    if checksum not in (None, content) and checksum != sha256(data):
        raise FileError("changed", image_id)
    return content


def _check_digest(benchmark: Benchmark, name: str, place: str, hashes: list[str]) -> list[Finding]:
    digest = pairs_digest(zip(benchmark.ids, hashes, strict=True))
    if digest == benchmark.manifest.digests[name]:
        return []
    return [Finding("changed", place, "its content does not match the manifest's digest")]


def _check_file(root: Path, path: str, checksum: str) -> Iterator[Finding]:
    if not (root / path).is_file():
        yield Finding("missing", path)
    elif file_sha256(root / path) != checksum:
        yield Finding("changed", path)


def _check_id_list(benchmark: Benchmark, path: str) -> list[Finding]:
    if not (benchmark.path / path).is_file():
        return [Finding("missing", path)]
    try:
        same = tuple(read_ids([benchmark.path / path])) == benchmark.ids
    except InputError:
        same = False
    return [] if same else [Finding("changed", path)]


def _groups(benchmark: Benchmark) -> list[str]:
    in_folders = benchmark.manifest.container != "hdf5"
    return layout.linked_groups(benchmark.manifest.collections) if in_folders else []


def _check_group_links(benchmark: Benchmark) -> Iterator[Finding]:
    """Check that each corruption group's folder has links to the id list and labels, or copies."""
    root = benchmark.path
    for group in _groups(benchmark):
        for name in layout.GROUP_LINKS:
            if (root / group / name).resolve() == (root / name).resolve():
                continue
            if name == layout.ID_LIST:
                yield from _check_id_list(benchmark, f"{group}/{name}")
            elif not (root / group / name).is_dir():
                yield Finding("missing", f"{group}/{name}")
            else:
                for path, checksum in (trusted_checksums(benchmark, LABELS) or {}).items():
                    yield from _check_file(root, f"{group}/{path}", checksum)


def _unexpected(benchmark: Benchmark) -> Iterator[Finding]:
    """Yield a finding for each file in the benchmark's folder that does not belong there."""
    collections = benchmark.manifest.collections
    known = {MANIFEST_NAME, layout.ID_LIST, *map(layout.checksum_file, collections)}
    by_folder = {}
    if benchmark.manifest.container == "hdf5":
        known |= set(map(layout.hdf5_file, collections))
    else:
        by_folder = {layout.folder_of(name): collection for name, collection in collections.items()}
    for group in _groups(benchmark):
        known |= {f"{group}/{name}" for name in layout.GROUP_LINKS}
        by_folder[f"{group}/{layout.LABEL_FOLDER}"] = collections[LABELS]

    for folder, _, names in os.walk(benchmark.path):
        place = Path(folder).relative_to(benchmark.path).as_posix()
        members = set(map(by_folder[place].file_name, benchmark.ids)) if place in by_folder else ()
        for name in names:
            path = name if place == "." else f"{place}/{name}"
            if name not in members and path not in known:
                yield Finding("unexpected", path)


def _compare_manifests(benchmark: Benchmark, path: Path) -> Iterator[Finding]:
    """Yield the differences in id or digests between the benchmark and the manifest at `path`."""
    other = read_manifest(path)
    if other.description.id != benchmark.id:
        detail = f"{path} is {other.description.id}: "
        yield Finding(
            "different", "id", detail + how_ids_differ(benchmark.id, other.description.id)
        )
        return
    for name, digest in benchmark.manifest.digests.items():
        if other.digests.get(name, digest) != digest:
            yield Finding("different", name, f"its digest is not the one in {path}")
