"""Who owns an output folder, and the work in progress inside it. There is no lock to go stale."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from manifests.manifest import MANIFEST_NAME, WORK_FOLDER, how_ids_differ, read_manifest
from manifests.support.atomic import is_temporary, temporary_name
from manifests.support.errors import InputError, advice, first_few

CLAIM = "claim"


def check_owner(out: Path, benchmark_id: str, container: str, in_place: bool) -> None:
    """Refuse a folder that holds another benchmark, finished or not, or anything else."""
    if not out.exists():
        return
    # Listed first: a twin build claims before it writes, and has a manifest before it unclaims.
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
                f"{how_ids_differ(owner_id, benchmark_id)}. Choose another --out. A benchmark of "
                "your own images from release 0.3.0 may differ too, if it kept their metadata."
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
    """Publish the id. A folder is renamed into place, so of two rivals only one succeeds."""
    check_owner(out, benchmark_id, container, in_place)
    if not (out / WORK_FOLDER).exists():
        try:
            _publish(out, f"{benchmark_id} {container}\n")
        except FileNotFoundError:  # a twin that has just finished swept the draft away
            _publish(out, f"{benchmark_id} {container}\n")
    check_owner(out, benchmark_id, container, in_place)


def _publish(out: Path, owner: str) -> None:
    draft = Path(temporary_name(out))
    try:
        draft.mkdir(parents=True)
        (draft / CLAIM).write_text(owner)
        with suppress(OSError):
            draft.rename(out / WORK_FOLDER)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def clear(out: Path) -> None:
    """Remove receipts, parts, and the temporary files of runs that were killed."""
    with suppress(OSError):
        (out / WORK_FOLDER).rename(temporary_name(out))
    for folder, subfolders, files in os.walk(out):
        for name in filter(is_temporary, [*subfolders, *files]):
            path = Path(folder, name)
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
