"""Match the files of a submission (a folder or zip of masks) to their images and conditions."""

import itertools
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evaluator.predictions.storage import Folder, Member, list_folders, locate, read_entry
from evaluator.results.provenance import SUBMISSION_FILE, Provenance, SubmissionInfo
from evaluator.sampling import FULL_SAMPLE, SamplingSchedule, sampling_schedule
from manifests.benchmark import Benchmark
from manifests.conditions import CLEAN, EXTRAS, conditions_among, select_conditions
from manifests.layout import CLEAN_FOLDER
from manifests.manifest import ADOPTED, how_ids_differ
from manifests.sources.datasets import Dataset
from manifests.sources.id_lists import composed
from manifests.support.errors import FileError, InputError, Problems, first_few, warn
from manifests.support.records import parse_toml, validated

# In order of preference. JPEG files are matched only so that an error can say why they are refused.
SUFFIXES = (".png", ".npy", ".jpg", ".jpeg")
ID_MARK = re.compile(r"\{id\}|<id>|\{\}|\*")


class Files(NamedTuple):
    """One condition's prediction files, in the order of the benchmark's image ids.

    An entry is None if that image's file is missing or is outside the sample being scored.
    """

    path: str
    entries: Sequence[Member | None]


class Submission(NamedTuple):
    """The prediction files found in a folder or zip, and the contents of its `submission.toml`."""

    files: dict[str, Files]  # by condition, in the paper's order
    info: SubmissionInfo


class Naming(NamedTuple):
    """The pattern of a prediction's file name: the subfolders, prefix and endings around the id."""

    subfolders: tuple[str, ...] = ()
    prefix: str = ""
    endings: tuple[str, ...] = SUFFIXES

    @classmethod
    def usual(cls, dataset: Dataset) -> "Naming":
        """Return the default naming, which accepts the image id alone or the dataset's image name.

        An example of the latter is Cityscapes' `<id>_leftImg8bit.png`.
        """
        patterns = [path for path in dataset.benchmark.images if "/{id}" in f"/{path}"]
        tails = [
            "",
            *(os.path.splitext("id" + path.partition("{id}")[2])[0][2:] for path in patterns),
        ]
        return cls(
            endings=tuple(tail + suffix for tail in dict.fromkeys(tails) for suffix in SUFFIXES)
        )

    @classmethod
    def parse(cls, pattern: str) -> "Naming":
        """Parse a `--pattern` such as `{id}_fake_B.png`, whose file name has one id placeholder."""
        *subfolders, name = pattern.split("/")
        if len(around := ID_MARK.split(name)) != 2:
            raise InputError(f"The pattern {pattern!r} needs one {{id}}, as in {{id}}_fake_B.png.")
        stem, suffix = os.path.splitext(f"id{around[1]}")
        endings = [suffix.lower()] if suffix.lower() in SUFFIXES else SUFFIXES
        tail = stem.removeprefix("id") if suffix.lower() in SUFFIXES else around[1]
        return cls(tuple(subfolders), around[0], tuple(tail + ending for ending in endings))

    def match(self, folder: Folder, ids: Sequence[str]) -> list[Member | None]:
        """Return the folder's prediction file for each image id, or None where it has none."""
        found: list[Member | None] = [None] * len(ids)
        if folder.parts[len(folder.parts) - len(self.subfolders) :] == self.subfolders:
            split = ((*name.rpartition("."), entry) for name, entry in folder.entries.items())
            entries = {f"{stem}.{suffix.lower()}": entry for stem, _, suffix, entry in split}
            for ending in self.endings:
                pairs = zip(ids, found, strict=True)
                found = [entry or entries.get(self.prefix + i + ending) for i, entry in pairs]
        return found


def condition_of(parts: Sequence[str], known: Collection[str]) -> str | None:
    """Return the known condition that a path's folders name, such as `fog_3` or `fog/3`, or None.

    If the path names several conditions, the innermost one is returned.
    """
    names = ["", *(part.lower() for part in parts)]
    for parent, name in reversed(list(itertools.pairwise(names))):
        for candidate in (name, f"{parent}_{name}", CLEAN.name if name == CLEAN_FOLDER else ""):
            if candidate in known:
                return candidate
        if re.fullmatch(r"(.*_)?\d+", name):
            break  # an unknown condition such as fog_6 must not inherit an outer folder's condition
    return None


def find_submission(
    root: Path,
    benchmark: Benchmark,
    pattern: str | None,
    problems: Problems,
    *,
    stored_values: bool,
    sample: int = FULL_SAMPLE,
) -> Submission:
    """Find the prediction files under `root` for a benchmark, and read their `submission.toml`.

    Only the files of a sample of K = `sample` are returned. Missing files, and conditions that have
    two folders, are added to `problems`.
    """
    naming = Naming.usual(benchmark.dataset) if pattern is None else Naming.parse(pattern)
    ids = list(map(composed, benchmark.ids))
    known = _known_conditions(benchmark)
    files: dict[str, Files] = {}
    homes: dict[str, str] = {}
    infos = []
    examples = []
    strays = []
    for folder in list_folders(root):
        if entry := folder.entries.get(SUBMISSION_FILE):
            infos.append(_read_info(folder.path, entry, benchmark, stored_values))
        examples += [locate(folder.path, e) for e in _first_mask(folder)]
        if not any(entries := naming.match(folder, ids)):
            continue
        name = condition_of(folder.parts, known)
        home = "/".join(folder.parts)
        if name is None:
            strays.append(home)
        elif name not in files:
            files[name] = Files(folder.path, entries)
            homes[name] = home
        elif joined := _joined(files[name], Files(folder.path, entries)):
            files[name] = joined
        else:
            cause = "two folders for one condition; remove one, or use --pattern 'FOLDER/{id}.png'"
            problems.add(FileError(cause, homes[name], f"and {home}"))
    if not files:
        raise InputError(_nothing_found(root, naming, ids[0], examples))
    if strays:
        warn(f"These folders match no condition, and are left out: {first_few(strays)}.")
    schedule = sampling_schedule(benchmark.ids)
    if (held := _sample_size_of(files, schedule)) < sample:
        name = next(name for name, (_, found) in files.items() if None in found)
        raise InputError(
            f"{root} has only the masks of a sample of {held}. Pass --sample {held}, or add the "
            f"other masks, such as {homes[name]}/{ids[files[name].entries.index(None)]}."
        )
    files = _within_sample(files, schedule, sample)
    of_what = "a condition" if sample == FULL_SAMPLE else "the sample"
    for name, (_, found) in files.items():
        for row in (row for row in schedule.rows(name, sample).tolist() if found[row] is None):
            cause = f"missing prediction; every image of {of_what} needs one"
            problems.add(FileError(cause, f"{homes[name]}/{ids[row]}"))
    if len(set(infos)) > 1:
        raise InputError(f"{root} holds several {SUBMISSION_FILE} files that differ. Keep one.")
    info = infos[0] if infos else SubmissionInfo()
    if not Provenance(name="masks", declared=info).verified:
        digest = f' and digest = "{benchmark.digest}"' if benchmark.id.startswith(ADOPTED) else ""
        warn(
            f"{root} does not say which benchmark its masks are for, so the result is marked "
            f'unverified. If they are for this one, put benchmark = "{benchmark.id}"{digest} in a '
            f"{SUBMISSION_FILE} in that folder."
        )
    return Submission({c.name: files[c.name] for c in conditions_among(files)}, info)


def _sample_size_of(files: dict[str, Files], schedule: SamplingSchedule) -> int:
    """Return K if the files are exactly those of a sample of K, and otherwise `FULL_SAMPLE`."""
    rounds = np.concatenate([schedule.rounds(name) for name in files])
    is_here = np.array([entry is not None for _, found in files.values() for entry in found])
    sample = int(rounds[is_here].max()) + 1
    is_sample = not is_here.all() and np.array_equal(is_here, rounds < sample)
    return sample if is_sample else FULL_SAMPLE


def _within_sample(
    files: dict[str, Files], schedule: SamplingSchedule, sample: int
) -> dict[str, Files]:
    kept = {}
    for name, (path, entries) in files.items():
        is_taken = (schedule.rounds(name) < sample).tolist()
        if any(is_taken):
            pairs = zip(entries, is_taken, strict=True)
            kept[name] = Files(path, [entry if taken else None for entry, taken in pairs])
    return kept


def _known_conditions(benchmark: Benchmark) -> set[str]:
    """Return the condition names that a submission's folders may have.

    A labels-only benchmark lists no conditions, so it also accepts the built-in extra corruptions.
    """
    ours = select_conditions(extras=() if benchmark.conditions else EXTRAS)
    return {condition.name for condition in (*ours, *benchmark.conditions)}


def _joined(first: Files, second: Files) -> Files | None:
    """Merge one condition's files from two folders, such as those of two Cityscapes cities.

    Return None if both have a file for the same image, or if the folders are neither both on disk
    nor in the same archive.
    """
    on_disk = os.path.isdir(first.path) and os.path.isdir(second.path)
    pairs = list(zip(first.entries, second.entries, strict=True))
    if any(all(pair) for pair in pairs) or not (on_disk or first.path == second.path):
        return None
    way = os.path.relpath(os.path.realpath(second.path), os.path.realpath(first.path))
    return Files(first.path, [a or (f"{way}/{b}" if b and on_disk else b) for a, b in pairs])


def _first_mask(folder: Folder) -> Iterable[Member]:
    masks = (e for n, e in folder.entries.items() if n.lower().endswith((*SUFFIXES, ".mat")))
    return [entry] if (entry := next(masks, None)) else []


def _nothing_found(root: Path, naming: Naming, image_id: str, examples: list[str]) -> str:
    file = "/".join([*naming.subfolders, naming.prefix + image_id + naming.endings[0]])
    seen = f"It holds files such as {examples[0]}. " if examples else ""
    return (
        f"Found no predictions for this benchmark in {root}. Looked for clean/{file}, "
        f"fog_1/{file}, fog/1/{file} and the like, at any depth.\n{seen}"
        "Put each condition's masks in a folder named after it. "
        "For other file names, use --pattern."
    )


def _read_info(
    path: str, entry: Member, benchmark: Benchmark, stored_values: bool
) -> SubmissionInfo:
    origin = locate(path, entry)
    info = validated(SubmissionInfo, parse_toml(read_entry(path, entry), origin), origin)
    # A benchmark with merged classes has the original benchmark's images, but different labels.
    is_of_original = bool(benchmark.dataset.stored_classes) and (
        (info.benchmark or "").split("-")[::2] == benchmark.id.split("-")[::2]
        and not benchmark.id.startswith(ADOPTED)
    )
    if info.benchmark not in (None, benchmark.id) and not (is_of_original and stored_values):
        hint = "Score them on the benchmark that the parser read."
        if is_of_original:
            hint = "If the masks have the original classes, before merging, pass --stored-values."
        raise InputError(
            f"{origin} says that these are predictions for benchmark {info.benchmark}, but "
            f"{benchmark.path} is {benchmark.id}: {how_ids_differ(benchmark.id, info.benchmark)}. "
            + hint
        )
    if benchmark.id.startswith(ADOPTED) and info.digest not in (None, benchmark.digest):
        raise InputError(
            f"{origin} says that these are predictions for an adopted benchmark with another "
            f"digest than {benchmark.path}, so the two have different images. "
            "Score the predictions on the benchmark that the parser read."
        )
    return info
