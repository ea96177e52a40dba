"""Record which benchmark an output folder belongs to, and clean up its work in progress.

A claim file stores the benchmark's id and container. It is not a lock, so it cannot go stale, and
several builds of the same benchmark can run at once.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from manifests.manifest import MANIFEST_NAME, WORK_FOLDER, how_ids_differ, read_manifest
from manifests.support.atomic import is_temporary, temporary_name
from manifests.support.errors import InputError, advice, first_few

CLAIM = "claim"


def check_owner(out: Path, benchmark_id: str, container: str, in_place: bool) -> None:
    """Raise `InputError` if the output folder has another benchmark, container or unrelated files.

    An unfinished benchmark counts too. Unrelated files are allowed if `in_place` is true.
    """
    if not out.exists():
        return
    # List the files before reading the owner. A concurrent build writes its claim before any file,
    # and its manifest before it removes the claim, so any file listed here has a visible owner.
    present = sorted(name for name in os.listdir(out) if not is_temporary(name))
    owners = []
    with suppress(FileNotFoundError):
        owners.append((out / WORK_FOLDER / CLAIM).read_text().split())
    if (out / MANIFEST_NAME).exists():
        manifest = read_manifest(out)
        owners.append([manifest.description.id, manifest.container])
    for owner_id, owner_container in filter(None, owners):
        if owner_id != benchmark_id:
            raise InputError(
                f"{out} holds benchmark {owner_id}, and this one is {benchmark_id}: "
                f"{how_ids_differ(owner_id, benchmark_id)}. Choose another --out. The id may also "
                "differ if release 0.3.0 built the benchmark from your own images and kept their "
                "metadata."
            )
        if owner_container != container:
            raise InputError(
                f"{out} holds this benchmark in the {owner_container} container. "
                + advice(f"Pass --container {owner_container}, or choose", "Choose")
                + " another --out."
            )
    if present and not owners and not in_place:
        raise InputError(
            f"{out} holds other files ({first_few(present)}). Choose a new or empty folder."
        )


def claim(out: Path, benchmark_id: str, container: str, in_place: bool) -> None:
    """Reserve the output folder for a benchmark, by recording its id and container there.

    The work folder with the claim file is renamed into place. So if two different benchmarks race
    for the folder, one succeeds and the other gets an `InputError`.
    """
    check_owner(out, benchmark_id, container, in_place)
    if not (out / WORK_FOLDER).exists():
        try:
            _write_claim(out, f"{benchmark_id} {container}\n")
        except FileNotFoundError:  # a concurrent build has just finished and removed the draft
            _write_claim(out, f"{benchmark_id} {container}\n")
    check_owner(out, benchmark_id, container, in_place)


def _write_claim(out: Path, owner: str) -> None:
    """Create the work folder with its claim file atomically, unless another build already has."""
    draft = Path(temporary_name(out))
    try:
        draft.mkdir(parents=True)
        (draft / CLAIM).write_text(owner)
        with suppress(OSError):
            draft.rename(out / WORK_FOLDER)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def clear(out: Path) -> None:
    """Remove a build's work folder, and any temporary files that killed runs left in `out`."""
    with suppress(OSError):
        (out / WORK_FOLDER).rename(temporary_name(out))
    for folder, subfolders, files in os.walk(out):
        for name in filter(is_temporary, [*subfolders, *files]):
            path = Path(folder, name)
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
