"""Work out which file predicts which image in which condition."""

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from evaluator.predictions.storage import Folder, Member, list_folders, locate, read_entry
from evaluator.provenance import SUBMISSION_FILE, SubmissionInfo
from manifests.benchmark import Benchmark
from manifests.conditions import CLEAN, CONDITIONS_BY_NAME
from manifests.layout import CLEAN_FOLDER
from manifests.manifest import how_ids_differ
from manifests.support.errors import FileFault, InputError, Problems, warn
from manifests.support.records import parse_toml, validated

# In order of preference. JPEG is found only so that it can be refused by name.
SUFFIXES = (".png", ".npy", ".jpg", ".jpeg")
ID_MARK = re.compile(r"\{id\}|<id>|\{\}|\*")


class Files(NamedTuple):
    """One condition's predictions, in the order of the ids. None marks a missing one."""

    path: str
    entries: Sequence[Member | None]


class Submission(NamedTuple):
    files: dict[str, Files]  # by condition, in the paper's order
    stamp: SubmissionInfo


class Naming(NamedTuple):
    """How a prediction's file is named around its id."""

    subfolders: tuple[str, ...] = ()
    prefix: str = ""
    endings: tuple[str, ...] = SUFFIXES

    @classmethod
    def parse(cls, pattern: str | None) -> "Naming":
        if pattern is None:
            return cls()
        *subfolders, name = pattern.split("/")
        if len(around := ID_MARK.split(name)) != 2:
            raise InputError(f"The pattern {pattern!r} needs one {{id}}, as in {{id}}_fake_B.png.")
        stem, suffix = os.path.splitext(f"id{around[1]}")
        endings = [suffix.lower()] if suffix.lower() in SUFFIXES else SUFFIXES
        tail = stem.removeprefix("id") if suffix.lower() in SUFFIXES else around[1]
        return cls(tuple(subfolders), around[0], tuple(tail + ending for ending in endings))

    def match(self, folder: Folder, ids: Sequence[str]) -> list[Member | None]:
        found: list[Member | None] = [None] * len(ids)
        if folder.parts[len(folder.parts) - len(self.subfolders) :] == self.subfolders:
            split = ((*name.rpartition("."), entry) for name, entry in folder.entries.items())
            entries = {f"{stem}.{suffix.lower()}": entry for stem, _, suffix, entry in split}
            for ending in self.endings:
                pairs = zip(ids, found, strict=True)
                found = [entry or entries.get(self.prefix + i + ending) for i, entry in pairs]
        return found


def condition_of(parts: Sequence[str]) -> str | None:
    """The condition that a path names; the innermost, if it names several."""
    names = ["", *(part.lower() for part in parts)]
    for parent, name in reversed(list(itertools.pairwise(names))):
        for candidate in (name, f"{parent}_{name}", CLEAN.name if name == CLEAN_FOLDER else ""):
            if candidate in CONDITIONS_BY_NAME:
                return candidate
        if re.fullmatch(r"(.*_)?\d+", name):
            break  # such as fog_6, which must not pass for the condition of a folder around it
    return None


def find_submission(
    root: Path, benchmark: Benchmark, pattern: str | None, problems: Problems
) -> Submission:
    """Missing and ambiguous files are added to `problems`."""
    naming, ids = Naming.parse(pattern), benchmark.ids
    files: dict[str, Files] = {}
    homes: dict[str, str] = {}
    stamps, examples = [], []
    for folder in list_folders(root):
        if stamp := folder.entries.get(SUBMISSION_FILE):
            stamps.append(_read_stamp(folder.path, stamp, benchmark))
        name = condition_of(folder.parts)
        examples += [locate(folder.path, e) for e in _first_mask(folder)]
        if name is None or not any(entries := naming.match(folder, ids)):
            continue
        home = "/".join(folder.parts)
        if homes.setdefault(name, home) != home:
            cause = "two folders for one condition; remove one, or use --pattern 'FOLDER/{id}.png'"
            problems.add(FileFault(cause, homes[name], f"and {home}"))
            continue
        files[name] = Files(folder.path, entries)
        for image_id in (i for i, entry in zip(ids, entries, strict=True) if entry is None):
            cause = "missing prediction; every image of a condition needs one"
            problems.add(FileFault(cause, f"{home}/{image_id}"))
    if not files:
        raise InputError(_nothing_found(root, naming, ids[0], examples))
    if len(set(stamps)) > 1:
        raise InputError(f"{root} holds several {SUBMISSION_FILE} files that differ. Keep one.")
    stamp_found = stamps[0] if stamps else SubmissionInfo()
    if stamp_found.benchmark is None:
        warn(
            f"{root} does not say which benchmark it is of, so it is marked unverified. If it is "
            f'of this one, put benchmark = "{benchmark.id}" in a {SUBMISSION_FILE} there.'
        )
    return Submission(
        {name: files[name] for name in CONDITIONS_BY_NAME if name in files}, stamp_found
    )


def _first_mask(folder: Folder) -> Iterable[Member]:
    masks = (e for n, e in folder.entries.items() if n.lower().endswith((*SUFFIXES, ".mat")))
    return [entry] if (entry := next(masks, None)) else []


def _nothing_found(root: Path, naming: Naming, image_id: str, examples: list[str]) -> str:
    file = "/".join([*naming.subfolders, naming.prefix + image_id + naming.endings[0]])
    seen = f"It holds files such as {examples[0]}. " if examples else ""
    return (
        f"Found no predictions for this benchmark in {root}. Looked for clean/{file}, "
        f"fog_1/{file}, fog/1/{file} and the like, at any depth.\n{seen}"
        "Give each condition a folder of its name; for other file names, use --pattern."
    )


def _read_stamp(path: str, entry: Member, benchmark: Benchmark) -> SubmissionInfo:
    origin = locate(path, entry)
    stamp = validated(SubmissionInfo, parse_toml(read_entry(path, entry), origin), origin)
    if stamp.benchmark not in (None, benchmark.id):
        raise InputError(
            f"{origin} says that these are predictions for benchmark {stamp.benchmark}, but "
            f"{benchmark.path} is {benchmark.id}: {how_ids_differ(benchmark.id, stamp.benchmark)}. "
            "Score them on the benchmark that the parser read."
        )
    return stamp
