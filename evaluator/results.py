"""A result: one model's counts on one benchmark, and the HDF5 file that stores them."""

import io
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from evaluator.choices import ABSENT_CLASS_RULES, METRICS
from evaluator.metrics.counts import Counts
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import class_iou, compute
from evaluator.provenance import Attack, Provenance
from manifests.conditions import CONDITIONS, CONDITIONS_BY_NAME, GROUP_OF
from manifests.manifest import Description
from manifests.support.atomic import write_atomically
from manifests.support.errors import InputError, check_choice, first_few
from manifests.support.records import Record, check_format_version

if TYPE_CHECKING:
    import pandas as pd

FORMAT = "human-parsing-c result"
FORMAT_VERSION = 1
MAX_STORED_VALUES = 1 << 28  # of any one array


class _Header(Record):
    description: Description
    digests: dict[str, str]
    provenance: Provenance
    conditions: tuple[str, ...]
    attacks: tuple[Attack, ...]


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """One model's counts on one benchmark. `score`, `run` and `read_result` make it.

    Its properties, and the methods that give DataFrames, are public. The fields and `scores` are
    this package's own.
    """

    description: Description
    digests: dict[str, str]
    provenance: Provenance
    counts: dict[str, Counts]
    attacks: dict[Attack, Counts] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Result {self.name!r} on {self.benchmark}: {len(self.counts)} conditions>"

    @property
    def name(self) -> str:
        return self.provenance.name

    @property
    def benchmark(self) -> str:
        """The benchmark's id."""
        return self.description.id

    @property
    def classes(self) -> tuple[str, ...]:
        return self.description.dataset.classes

    @property
    def complete(self) -> bool:
        """Whether it has the clean set and all 80 conditions."""
        return len(self.counts) == len(CONDITIONS)

    @property
    def miou_c(self) -> float | None:
        """The mean mIoU of the 80 conditions, or None if one is missing."""
        return number(self.scores("miou").corrupted)

    @property
    def f1_c(self) -> float | None:
        return number(self.scores("f1").corrupted)

    @property
    def headline(self) -> str:
        """Such as `SCHP: clean mIoU 59.36, mIoU_c 45.20, F1_c 58.01`."""
        clean = number(self.scores().clean)
        values = {"clean mIoU": clean, "mIoU_c": self.miou_c, "F1_c": self.f1_c}
        parts = [f"{title} {value:.2f}" for title, value in values.items() if value is not None]
        parts += [] if self.complete else [f"{len(self.counts)} of {len(CONDITIONS)} conditions"]
        return f"{self.name}: {', '.join(parts)}"

    def scores(self, metric: str = "miou", *, absent_classes: str = "zero") -> Scores:
        """One metric in all 81 conditions, with its means."""
        check_choice("rule for absent classes", absent_classes, ABSENT_CLASS_RULES)
        found = {n: compute(metric, *c.totals, absent_classes) for n, c in self.counts.items()}
        return Scores(np.array([found.get(name, np.nan) for name in CONDITIONS_BY_NAME]))

    def metrics(self, *, absent_classes: str = "zero") -> "pd.DataFrame":
        """A row for each condition, with its group, corruption, severity and every metric."""
        columns: dict[str, Any] = {
            "group": [GROUP_OF.get(c.corruption, c.name) for c in CONDITIONS],
            "corruption": [c.corruption for c in CONDITIONS],
            "severity": [c.severity for c in CONDITIONS],
        }
        columns |= {m: self.scores(m, absent_classes=absent_classes).values for m in METRICS}
        return _frame(columns, list(CONDITIONS_BY_NAME), "condition").loc[list(self.counts)]

    def class_iou(self, *, absent_classes: str = "zero") -> "pd.DataFrame":
        """Conditions by classes. One in neither truth nor prediction is 0 or, if skipped, NaN."""
        check_choice("rule for absent classes", absent_classes, ABSENT_CLASS_RULES)
        rows = np.array([class_iou(*counts.totals) for counts in self.counts.values()])
        rows = np.nan_to_num(rows) if absent_classes == "zero" else rows
        return _frame(rows, list(self.counts), "condition", self.classes)

    def confusion(self, condition: str = "clean") -> "pd.DataFrame":
        """Pixels by true class (rows) and predicted class (columns)."""
        check_choice("condition", str(condition), self.counts)
        return _frame(self.counts[str(condition)].confusion, self.classes, "truth", self.classes)

    def per_image(self, condition: str = "clean") -> "pd.DataFrame":
        """Each image's own metrics, over the classes in its truth or prediction.

        They serve to find failures. Their mean is not the benchmark's score, which pools pixels.
        """
        check_choice("condition", str(condition), self.counts)
        columns = {f"image_{m}": self.counts[str(condition)].by_image(m) for m in METRICS}
        return _frame(columns, self.description.ids, "id")


def number(value: Any) -> float | None:
    """A plain float, or None for NaN."""
    return None if np.isnan(value) else float(value)


def _frame(values: Any, rows: Any, row_name: str, columns: Any = None) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(values, pd.Index(rows, name=row_name), columns)


def check_destination(out: Path) -> None:
    """Refuse, before the long work, a place where the result cannot or should not go."""
    if out.exists():
        try:
            with h5py.File(out, "r", locking=False) as file:
                if is_result := file.attrs.get("format") == FORMAT:
                    check_format_version(int(file.attrs["format_version"]), FORMAT_VERSION, out)
        except OSError:
            is_result = out.is_file() and out.stat().st_size == 0
        if not is_result:
            raise InputError(
                f"{out} exists and is not a result. Remove it, or choose another --out."
            )
    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise InputError(f"{out.parent} cannot be written to. Choose another --out.")


def check_not_narrower(out: Path, conditions: Collection[str]) -> None:
    """A result is replaced only by one that has all its conditions."""
    try:
        earlier = read_result(out)
    except InputError:
        return
    if lost := [name for name in earlier.counts if name not in conditions]:
        raise InputError(
            f"{out} holds the result of {earlier.name}, with conditions that this one lacks "
            f"({first_few(lost)}). Choose another --out, or remove it."
        )


def write_result(result: Result, out: Path) -> None:
    header = _Header(
        description=result.description,
        digests=result.digests,
        provenance=result.provenance,
        conditions=tuple(result.counts),
        attacks=tuple(result.attacks),
    )
    groups = {f"conditions/{name}": counts for name, counts in result.counts.items()}
    groups |= {f"attacks/{attack.name}": counts for attack, counts in result.attacks.items()}
    arrays = {"header": np.frombuffer(header.model_dump_json().encode(), np.uint8)}
    for group, counts in groups.items():
        arrays["true"] = counts.true  # the same in every condition
        arrays |= {f"{group}/{k}": v for k, v in counts._asdict().items() if k != "true"}
    buffer = io.BytesIO()  # the HDF5 library does not recover from a full disk
    with h5py.File(buffer, "w") as file:
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION)
        for name, array in arrays.items():
            file.create_dataset(
                name, data=array, chunks=array.shape, shuffle=True, compression="gzip"
            )
    write_atomically(out, buffer.getvalue())


def results_in(folder: Path, *, outside: Path | None = None) -> list[Path]:
    """The .h5 files at any depth, but for hidden ones and those under `outside`."""
    paths = [
        path
        for path in sorted(folder.rglob("*.h5"))
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not (outside and path.resolve().is_relative_to(outside.resolve()))
    ]
    if not paths:
        raise InputError(f"{folder} holds no result (*.h5). `evaluator score` writes them.")
    return paths


def read_result(path: str | Path) -> Result:
    """Read a result file. It needs neither its benchmark nor its model."""
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file. `evaluator score` and `run` write result files.")
    try:
        with h5py.File(path, "r", locking=False) as file:
            if file.attrs["format"] != FORMAT:
                raise ValueError("another format")
            check_format_version(int(file.attrs["format_version"]), FORMAT_VERSION, path)
            return _read(file)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged, or is not a result. Copy it again, or score the model again."
        ) from error


def _read(file: h5py.File) -> Result:
    def array(name: str) -> np.ndarray:
        if file[name].size > MAX_STORED_VALUES:
            raise ValueError(f"{name} is too large")
        return file[name][...]

    def counts(group: str) -> Counts:
        confusion, predicted, correct = (
            array(f"{group}/{name}") for name in ("confusion", "predicted", "correct")
        )
        found = Counts(confusion, true, predicted, correct)
        if any(part.shape != shape for part in found[1:]) or not found.add_up():
            raise ValueError(f"the counts of {group} do not add up")
        return found

    header, true = _Header.model_validate_json(array("header").tobytes()), array("true")
    shape = len(header.description.ids), len(header.description.dataset.classes)
    if not header.conditions or set(header.conditions) - set(CONDITIONS_BY_NAME):
        raise ValueError("unknown conditions")
    return Result(
        header.description,
        header.digests,
        header.provenance,
        {name: counts(f"conditions/{name}") for name in header.conditions},
        {attack: counts(f"attacks/{attack.name}") for attack in header.attacks},
    )
