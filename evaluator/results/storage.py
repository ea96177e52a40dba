"""Read and write the HDF5 file that stores a result."""

import io
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, TypeVar

import h5py
import numpy as np
from pydantic import Field

from evaluator.attacks import StoredAttack
from evaluator.measures import OPTIONAL_MEASURES
from evaluator.measures.boundary import Boundary
from evaluator.metrics.counts import Counts
from evaluator.results.data import ResultData
from evaluator.results.provenance import Provenance
from evaluator.sampling import FULL_SAMPLE, sampling_schedule
from manifests.conditions import CLEAN, IMAGENET_C_EXTRAS, extras_among, parse_condition
from manifests.manifest import Description
from manifests.support.atomic import write_atomically
from manifests.support.errors import InputError, advice
from manifests.support.formats import Format
from manifests.support.records import Record

KIND = "human-parsing-c result"
FORMAT = Format(4)
MAX_ARRAY_BYTES = 1 << 28
SHARED = "true"  # the ground-truth counts are the same in every condition, so they are stored once
DAMAGED_FILE_ERRORS = (OSError, KeyError, ValueError, TypeError, AttributeError, RuntimeError)

Data = TypeVar("Data", bound=ResultData)


class Header(Record):
    """The JSON metadata of a result file, which describes the count arrays stored with it."""

    description: Description
    digests: dict[str, str]
    provenance: Provenance
    conditions: tuple[str, ...]
    attacks: tuple[StoredAttack, ...]
    limit: int | None = None  # the number of images counted, if not all of the benchmark's
    samples: dict[
        str, Annotated[int, Field(ge=1, lt=FULL_SAMPLE)]
    ] = {}  # K of each sampled condition
    old_boundaries: tuple[str, ...] = ()  # conditions with Boundary IoU as release 0.3.0 defined it
    user_corruptions: tuple[str, ...] = ()  # the extra corruptions that a user's function made

    @property
    def images(self) -> int:
        """The number of images that the result covers."""
        return self.limit or len(self.description.ids)

    def rows(self, name: str) -> np.ndarray:
        """Return the indices of the images that were counted in a condition or an attack."""
        if name not in self.samples:
            return np.arange(self.images)
        return sampling_schedule(self.description.ids[: self.images]).rows(name, self.samples[name])

    @property
    def groups(self) -> dict[str, str]:
        """The HDF5 group that stores the arrays of each condition and attack, by its name."""
        conditions = {name: f"conditions/{name}" for name in self.conditions}
        return conditions | {attack.name: f"attacks/{attack.name}" for attack in self.attacks}


def check_destination(out: Path) -> None:
    """Create the folder for the result file `out`, and check that a result may be written there.

    Raise `InputError` if the folder is not writable, or if `out` exists and is neither empty nor an
    HDF5 file.
    """
    if not (_is_free(out) or h5py.is_hdf5(out)):
        raise _not_a_result(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise InputError(f"{out.parent} cannot be written to. Choose another --out.")


def read_destination(out: Path, *, overwrite: bool) -> ResultData | None:
    """Return the existing result in `out`, which a new result would replace.

    Return None if the file is absent or empty, or if it is a result and `overwrite` is set. A file
    that is not a result raises `InputError`, even with `overwrite`.
    """
    if _is_free(out):
        return None
    with suppress(OSError), h5py.File(out, "r", locking=False) as file:
        if file.attrs.get("format") == KIND:
            FORMAT.check(int(file.attrs["format_version"]), out)
            if overwrite:
                return None
            if result := _read_unless_damaged(file, ResultData):
                return result
            replace = advice("pass --overwrite to replace it", "remove that file")
            raise InputError(
                f"{out} holds a result that is damaged, or that this code cannot read. Choose "
                f"another --out, or {replace}."
            )
    raise _not_a_result(out)


def _is_free(out: Path) -> bool:
    return not out.exists() or (out.is_file() and out.stat().st_size == 0)


def _not_a_result(out: Path) -> InputError:
    return InputError(f"{out} exists and is not a result. Remove it, or choose another --out.")


def write(result: ResultData, out: Path) -> None:
    """Write a result file atomically, replacing any existing file without checks."""
    header = Header(
        description=result.description,
        digests=result.digests,
        provenance=result.provenance,
        conditions=tuple(result.counts),
        attacks=result.attack_settings,
        limit=result.images if result.is_limited else None,
        samples=result.samples,
        old_boundaries=result.old_boundaries,
        user_corruptions=result.user_corruptions,
    )
    arrays = {"header": np.frombuffer(header.model_dump_json().encode(), np.uint8)}
    for name, group in header.groups.items():
        for key, array in result.arrays[name].items():
            arrays.setdefault(key if key == SHARED else f"{group}/{key}", array)
    buffer = io.BytesIO()  # write to memory first: the HDF5 library cannot recover from a full disk
    with h5py.File(buffer, "w") as file:
        file.attrs.update(format=KIND, format_version=FORMAT.version)
        if result.code:
            file.attrs["code"] = json.dumps(result.code)
        for name, array in arrays.items():
            file.create_dataset(
                name, data=array, chunks=array.shape, shuffle=True, compression="gzip"
            )
    write_atomically(out, buffer.getvalue())


def results_in(folder: Path, *, outside: Path | None = None) -> list[Path]:
    """Return the sorted paths of the `.h5` files at any depth under `folder`.

    Hidden files and files under the folder `outside` are skipped. So are the copies that a
    generated leaderboard site offers for download, unless there are no other results.
    """
    paths = [
        path
        for path in sorted(folder.rglob("*.h5"))
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not (outside and path.resolve().is_relative_to(outside.resolve()))
    ]
    if not paths:
        raise InputError(
            f"{folder} holds no result (*.h5). `evaluator run` and `evaluator score` write one "
            "when they finish."
        )
    return [path for path in paths if not _is_a_sites_copy(path)] or paths


def _is_a_sites_copy(path: Path) -> bool:
    is_download = path.parts[-3:-1] == ("models", path.stem)
    return is_download and path.with_name("index.html").is_file()


def read(path: str | Path, kind: type[Data]) -> Data:
    """Read a result file of this or an earlier format version, as an instance of `kind`."""
    if not Path(path).is_file():
        raise InputError(
            f"{path} does not exist, or is not a file. "
            "`evaluator score` and `run` write result files."
        )
    if Path(path).suffix != ".h5" and not h5py.is_hdf5(path):
        raise InputError(
            f"{path} is not a result. If it is a model, score it with `evaluator run`, and give "
            "the .h5 file that this writes."
        )
    result = None
    with suppress(OSError), h5py.File(path, "r", locking=False) as file:
        result = _read_unless_damaged(file, kind)
    if result is None:
        raise InputError(
            f"{path} is damaged, or is not a result. Copy it again, or score the model again."
        )
    return result


def _read_unless_damaged(file: h5py.File, kind: type[Data]) -> Data | None:
    try:
        return _read(file, kind) if file.attrs["format"] == KIND else None
    except InputError:  # the file has a newer format, and is not damaged
        raise
    except DAMAGED_FILE_ERRORS:
        return None


def _read(file: h5py.File, kind: type[Data]) -> Data:
    def array(stored: h5py.Dataset, shape: tuple[int, ...] | None = None) -> np.ndarray:
        if shape not in (None, stored.shape) or stored.nbytes > MAX_ARRAY_BYTES:
            raise ValueError(f"{stored.name} has the wrong size")
        return stored[...]

    version = FORMAT.check(int(file.attrs["format_version"]), file.filename)
    stored = json.loads(array(file["header"]).tobytes())
    header = Header.model_validate(FORMAT.migrated(stored, version, file.filename))
    if not header.conditions or not all(map(parse_condition, header.conditions)):
        raise ValueError("unknown conditions")
    if header.samples and (header.conditions[0] != CLEAN.name or CLEAN.name in header.samples):
        raise ValueError("a sample lacks clean images")
    classes = len(header.description.dataset.classes)
    shared = array(file[SHARED], (header.images, classes))
    arrays = {}
    for name, group in header.groups.items():
        true = shared[header.rows(name)] if name in header.samples else shared
        shapes = _shapes(len(true), classes)
        own = {key: array(found, shapes.get(key)) for key, found in file[group].items()}
        arrays[name] = {SHARED: true} | own
        if not Counts.among(arrays[name]).is_consistent():
            raise ValueError(f"the counts of {group} do not add up")
    with_boundaries = tuple(name for name in arrays if Boundary.name in arrays[name])
    by_users = tuple(n for n in extras_among(header.conditions) if n not in IMAGENET_C_EXTRAS)
    return kind(
        description=header.description,
        digests=header.digests,
        provenance=header.provenance,
        arrays=arrays,
        attack_settings=header.attacks,
        code=json.loads(file.attrs.get("code", "{}")),
        samples=header.samples,
        old_boundaries=with_boundaries if version < 4 else header.old_boundaries,
        user_corruptions=by_users if version < 4 else header.user_corruptions,
    )


def _shapes(images: int, classes: int) -> dict[str, tuple[int, ...]]:
    """Return the expected shape of each of one condition's arrays, by array name."""
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(Counts._fields, (images, classes))
    for measure in OPTIONAL_MEASURES:
        if shape := measure.count_shape(classes):
            shapes[measure.name] = shape if measure.is_pooled else (images, *shape)
    return shapes | {"confusion": (classes, classes)}
