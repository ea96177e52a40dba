"""The journal, which saves a run's counts as it goes so that an interrupted run can resume."""

import io
import json
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from evaluator.accumulator import Accumulator
from evaluator.measures import optional_among
from evaluator.measures.measure import Arrays, Measure
from evaluator.plan import Plan
from manifests.manifest import Manifest
from manifests.support.atomic import write_atomically
from manifests.support.hashes import sha256

CODE_FILE = "code.json"
WEIGHTS_FILE = "weights.sha256"
CONDITIONS = "tasks"  # key of the array of condition names in a journal file
PAIRS = "pairs"  # key of the boolean (condition, image) array of the pairs that a file holds
READ_ERRORS = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error)


class Journal:
    """Saves the counts of each finished block of images, in a hidden folder next to the result.

    The folder's name is a hash of everything that the blocks must have in common: the run's key
    (model and settings), its optional measures, and the benchmark's digest if the benchmark's id
    does not determine its pixels.
    """

    def __init__(
        self, out: Path, key: str, measures: Iterable[Measure], manifest: Manifest
    ) -> None:
        optional = optional_among(measures)
        parts = [m.name if m.version == 1 else f"{m.name} {m.version}" for m in optional]
        if not manifest.description.reproducible or manifest.user_corruptions:
            parts.append(manifest.digest)
        if parts:
            key = sha256(" ".join([key, *parts]).encode())
        self.folder = out.with_name(f".{out.name}.parts") / key[:32]

    @property
    def has_work(self) -> bool:
        """Whether the journal contains the counts of at least one finished block of images."""
        return any(self.folder.glob("*.npz"))

    @property
    def code(self) -> dict[str, str]:
        """The hashes that the user's code files had when the saved counts were computed."""
        path = self.folder / CODE_FILE
        return json.loads(path.read_text()) if self.has_work and path.exists() else {}

    @property
    def weights_sha256(self) -> str | None:
        """The hash of the weights that produced the saved counts, if they had no checkpoint."""
        path = self.folder / WEIGHTS_FILE
        return path.read_text() if self.has_work and path.exists() else None

    def begin(self, code: Mapping[str, str], weights_sha256: str | None) -> None:
        """Record the hashes of the model's code and weights, so that a resume can verify them."""
        if weights_sha256:
            write_atomically(self.folder / WEIGHTS_FILE, weights_sha256)
        if code:
            write_atomically(self.folder / CODE_FILE, json.dumps(code))

    def read(self, block: Plan) -> Iterator[tuple[Plan, Arrays]]:
        """Yield the saved counts of a block of images, each with the plan that they cover.

        Files that cannot be read, for example after a power cut, are skipped.
        """
        for path in self._files[_span(block)]:
            try:
                with np.load(path) as stored:
                    part = _plan_of(stored, block.rows)
                    arrays = {n: stored[n] for n in stored if n not in (CONDITIONS, PAIRS)}
            except READ_ERRORS:
                continue
            yield part, arrays

    def write(self, block: Accumulator) -> None:
        """Save the counts of a finished block of images as one `.npz` file."""
        done = block.done
        content = sha256(" ".join(done.conditions).encode() + done.pairs.tobytes())
        path = self.folder / f"{_span(done)}_{content[:16]}.npz"
        _save(path, {CONDITIONS: done.conditions, PAIRS: done.pairs, **block.arrays})

    def forget(self, conditions: Collection[str]) -> None:
        """Mark the given conditions as not done in every journal file, so that they run again."""
        for path in list(self.folder.glob("*.npz")):
            with suppress(*READ_ERRORS):
                with np.load(path) as stored:
                    arrays = dict(stored)
                is_kept = ~np.isin(arrays[CONDITIONS], list(conditions))
                path.unlink()  # if the rewrite fails, no file is better than a stale one
                _save(path, arrays | {PAIRS: arrays[PAIRS] & is_kept[:, None]})

    def clear(self, stored: Plan | None = None) -> None:
        """Delete the journal files whose pairs are all in `stored`, or every file if it is None.

        The journal's folder is removed once it has no counts left.
        """
        for path in list(self.folder.glob("*.npz")):
            if stored is None or stored.holds(_pairs_in(path)):
                path.unlink(missing_ok=True)  # another rank may be clearing too
        if not self.has_work:
            with suppress(OSError):
                for path in list(self.folder.iterdir()):
                    path.unlink()
                self.folder.rmdir()
                self.folder.parent.rmdir()

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for path in sorted(self.folder.glob("*.npz")):
            files[path.name.partition("_")[0]].append(path)
        return files


def _save(path: Path, arrays: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    write_atomically(path, buffer.getvalue(), durable=False)


def _span(block: Plan) -> str:
    """Return a block's range of image indices, such as `8-16`, which starts its file names."""
    return f"{block.rows[0]}-{block.rows[-1] + 1}"


def _plan_of(part: Mapping[str, np.ndarray], rows: Iterable[int]) -> Plan:
    return Plan(part[CONDITIONS].tolist(), np.array(list(rows), int), part[PAIRS])


def _pairs_in(path: Path) -> Plan:
    """Return the (image, condition) pairs in a journal file, or no pairs if it is unreadable."""
    with suppress(*READ_ERRORS), np.load(path) as part:
        return _plan_of(part, range(*map(int, path.name.partition("_")[0].split("-"))))
    return Plan.whole([], [])
