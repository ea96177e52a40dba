"""The finished blocks of a run, from which it resumes."""

import io
import json
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from evaluator.inference.tally import Tally
from manifests.support.atomic import write_atomically
from manifests.support.hashes import sha256

CODE_FILE = "code.json"
DAMAGE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error)


class Journal:
    """It lies beside the result under the run's key, and so is never another run's."""

    def __init__(self, out: Path, key: str) -> None:
        self.folder = out.with_name(f".{out.name}.parts") / key[:32]

    @property
    def has_work(self) -> bool:
        return any(self.folder.glob("*.npz"))

    @property
    def code(self) -> dict[str, str]:
        """The hashes of the user's files, as they were when this work was done."""
        path = self.folder / CODE_FILE
        return json.loads(path.read_text()) if self.has_work and path.exists() else {}

    def begin(self, code: Mapping[str, str]) -> None:
        if code:
            write_atomically(self.folder / CODE_FILE, json.dumps(code))

    def read(self, rows: range) -> Iterator[Tally]:
        for path in self._files[self._block(rows)]:
            if tally := self._load(path):
                yield tally

    def write(self, rows: range, tally: Tally) -> None:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **tally._asdict())
        name = f"{self._block(rows)}_{sha256(' '.join(tally.tasks).encode())[:16]}.npz"
        write_atomically(self.folder / name, buffer.getvalue(), durable=False)

    def clear(self, tasks: Collection[str] | None = None) -> None:
        """Remove the parts that hold no other tasks than these, or all parts."""
        for path in list(self.folder.glob("*.npz")):
            held = None if tasks is None else self._tasks_in(path)
            if held is None or held <= set(tasks or ()):
                path.unlink()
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

    @staticmethod
    def _block(rows: range) -> str:
        return f"{rows.start}-{rows.stop}"

    @staticmethod
    def _load(path: Path) -> Tally | None:
        """None for a part that a power cut has damaged."""
        with suppress(*DAMAGE), np.load(path) as part:
            return Tally(part["tasks"].tolist(), *(part[key] for key in Tally._fields[1:]))
        return None

    @staticmethod
    def _tasks_in(path: Path) -> set[str] | None:
        with suppress(*DAMAGE), np.load(path) as part:
            return set(part["tasks"].tolist())
        return None
