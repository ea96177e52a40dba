"""Around the loop: give a run its key, keep what that key has finished, and make the result."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from evaluator.inference.journal import Journal
from evaluator.inference.loop import count_all
from evaluator.inference.predictor import Predictor
from evaluator.inference.saved_predictions import SavedPredictions
from evaluator.inference.tally import Tally
from evaluator.inference.tasks import Task
from evaluator.metrics.counts import Counts
from evaluator.results.provenance import Provenance, SubmissionInfo
from evaluator.results.result import Result, read_result
from evaluator.results.storage import check_not_narrower
from human_parsers.runtime.ranks import barrier, rank
from manifests.benchmark import checked_digest
from manifests.conditions import CLEAN, conditions_among
from manifests.manifest import LABELS
from manifests.support.console import note
from manifests.support.errors import InputError
from manifests.support.hashes import sha256

EarlierWork = Literal["resume", "ask", "discard"]  # what to do with it, if the model has no hash


@dataclass
class Evaluation:
    predictor: Predictor
    tasks: list[Task]
    info: SubmissionInfo
    limit: int | None
    out: Path | None
    save_predictions: Path | None
    earlier_work: EarlierWork

    def __post_init__(self) -> None:
        self.benchmark = self.predictor.benchmark
        self.manifest = self.benchmark.manifest
        self.images = len(self.benchmark.ids[: self.limit])
        self.key = self._key()
        self.resumes = self.earlier_work == "resume" or self.predictor.is_identified
        self.journal = Journal(self.out, self._journal_key()) if self.out else None
        folder = self.save_predictions
        self.saved = SavedPredictions(folder, self.key) if folder else None

    def run(self) -> Result:
        earlier = self._earlier_result()
        self._check_unfinished_work()
        barrier()  # every rank has looked before the first one changes anything
        if rank() == 0:
            self._begin()
        barrier()

        known = self._still_valid(earlier) if earlier else {}
        tasks = [task for task in self.tasks if task not in known or self._lacks_masks(task)]
        if len(tasks) < len(self.tasks):
            note(f"Continuing: {self.out} has {len(self.tasks) - len(tasks)} of the conditions.")
        tally, speed = count_all(self.predictor, tasks, self.images, self.journal, self.saved)
        counts = known | {task: tally.counts(task.name) for task in tasks}
        digests = self.manifest.digests | self._checked_digests(tally, tasks)
        if earlier and earlier.provenance.run:
            kept = {task.condition for task in known}
            digests = {n: d for n, d in earlier.digests.items() if n in kept} | digests
            speed = speed or earlier.provenance.run.images_per_second
        facts = self.predictor.facts.model_copy(
            update={"key": self.key, "images_per_second": speed}
        )
        conditions = conditions_among(task.condition for task in counts if not task.attack)
        return Result(
            self.manifest.description,
            digests,
            Provenance(name=str(self.info.name), declared=self.info, run=facts),
            {condition.name: counts[Task(condition.name)] for condition in conditions},
            {task.attack: found for task, found in counts.items() if task.attack},
            self.predictor.code,
        )

    def clear_journal(self, result: Result) -> None:
        """Once the result is stored. Parts of conditions that it lacks stay for a later run."""
        if self.journal:
            self.journal.clear([*result.counts, *(attack.name for attack in result.attacks)])

    def _key(self) -> str:
        """A hash of all that decides the counts."""
        stated = {"benchmark", "flip", "scales"}
        if not self.predictor.is_identified:
            stated.add("name")
        deciding = self.predictor.facts.model_dump(exclude={"device"})
        deciding |= self.info.model_dump(include=stated) | self.predictor.deciding
        if self.info.flip:
            deciding.setdefault(
                "mirrored_classes", self.manifest.description.dataset.mirrored_classes
            )
        return sha256(json.dumps(deciding, sort_keys=True).encode())

    def _journal_key(self) -> str:
        """Where an id does not fix the pixels, their digests are part of it."""
        manifest = self.manifest
        is_fixed = manifest.description.reproducible and not manifest.user_corruptions
        return self.key if is_fixed else sha256(f"{self.key} {manifest.digest}".encode())

    def _earlier_result(self) -> Result | None:
        """The result in `out`, if it is of this same run. Another's must not be wider."""
        if self.out is None:
            return None
        try:
            result = read_result(self.out)
        except InputError:
            return None
        facts = result.provenance.run
        if self.resumes and facts and facts.key == self.key and result.images == self.images:
            self._check_code(result.code, self.out)
            return result
        conditions = [task.condition for task in self.tasks]
        check_not_narrower(self.out, conditions, self.images if self.limit else None)
        return None

    def _check_unfinished_work(self) -> None:
        if self.saved:
            self.saved.check()
        if not self.journal or not self.journal.has_work:
            return
        if self.resumes or self.earlier_work == "ask":
            self._check_code(self.journal.code, self.journal.folder)
        if not self.resumes and self.earlier_work == "ask":
            raise InputError(
                "This model has an unfinished run, and no hash shows that it is unchanged. Pass "
                f"--resume to continue it, or remove {self.journal.folder} to start again."
            )

    def _check_code(self, before: dict[str, str], place: Path) -> None:
        for file, digest in self.predictor.code.items():
            if before.get(file, digest) != digest:
                raise InputError(
                    f"{file} has changed since the scores in {place} were made. Restore it, remove "
                    "those, or choose another --out."
                )

    def _begin(self) -> None:
        if self.saved:
            self.saved.begin(self._info_of_masks(), afresh=not self.resumes)
        if self.journal:
            if not self.resumes:
                self.journal.clear()
            self.journal.begin(self.predictor.code)

    def _info_of_masks(self) -> SubmissionInfo:
        """With what `score` could not know of them otherwise."""
        facts = self.predictor.facts
        known = {
            "input": Provenance(name="masks", run=facts).input,
            "geometry": facts.geometry if facts.geometry == "paper" else None,
            "precision": facts.precision if facts.precision != "fp32" else None,
            "digest": None if self.manifest.description.settings else self.manifest.digest,
        }
        return self.info.model_copy(update={key: value for key, value in known.items() if value})

    def _still_valid(self, earlier: Result) -> dict[Task, Counts]:
        counts = {Task(name): found for name, found in earlier.counts.items()}
        counts |= {Task(CLEAN.name, attack): found for attack, found in earlier.attacks.items()}
        ours, theirs = self.manifest.digests, earlier.digests

        def is_same(name: str) -> bool:
            is_unknown = (
                name not in ours or name not in theirs
            )  # as on demand, where the id decides
            return (
                self.manifest.description.reproducible if is_unknown else ours[name] == theirs[name]
            )

        return {task: found for task, found in counts.items() if is_same(task.condition)}

    def _lacks_masks(self, task: Task) -> bool:
        ids = self.benchmark.ids[: self.images]
        return bool(self.saved and not task.attack and not self.saved.has(task.condition, ids))

    def _checked_digests(self, tally: Tally, tasks: list[Task]) -> dict[str, str]:
        """Of the files that the model saw. A limited run has seen too few for a digest."""
        if not tasks or self.images < len(self.benchmark.ids):
            return {}
        hashes = [(LABELS, tally.label_hashes)]
        hashes += zip((task.condition for task in tasks), tally.image_hashes, strict=True)
        try:
            return {n: checked_digest(self.benchmark, n, h.astype(str).tolist()) for n, h in hashes}
        except InputError:
            if self.journal and rank() == 0:  # it holds counts of the changed files
                self.journal.clear()
            raise
