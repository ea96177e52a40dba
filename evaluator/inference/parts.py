"""The finished tasks of a run, from which it resumes."""

import io
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evaluator.metrics.counts import Counts
from manifests.support.atomic import is_temporary, write_atomically


class Finished(NamedTuple):
    counts: Counts
    seconds: float


class Parts:
    """Finished tasks, kept beside the result under the run's key, and so never another run's."""

    def __init__(self, out: Path, key: str) -> None:
        self.folder = out.with_name(f".{out.name}.parts") / key[:32]

    def read(self, name: str, digest: str) -> Finished | None:
        """`digest` is that of the task's images."""
        try:
            with np.load(self._file(name, digest)) as part:
                return Finished(
                    Counts(*(part[key] for key in Counts._fields)), float(part["seconds"])
                )
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None

    def write(self, name: str, digest: str, finished: Finished) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, seconds=finished.seconds, **finished.counts._asdict())
        write_atomically(self._file(name, digest), buffer.getvalue())

    def clear(self, names: Sequence[str] | None = None) -> None:
        """Remove these tasks' parts, or all."""
        for path in list(self.folder.glob("*")):
            if names is None or is_temporary(path.name) or path.name.rpartition("-")[0] in names:
                path.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()
            self.folder.parent.rmdir()

    def _file(self, name: str, digest: str) -> Path:
        return self.folder / f"{name}-{digest[:16]}.npz"
