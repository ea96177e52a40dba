"""Around the loop: give a run its key, keep what that key has finished, and make the result."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from evaluator.accumulator import Accumulator
from evaluator.inference.growth import Growth
from evaluator.inference.journal import Journal
from evaluator.inference.keys import journal_key, run_key
from evaluator.inference.loop import run_plan
from evaluator.inference.predictor import Predictor
from evaluator.inference.saved_predictions import SavedPredictions
from evaluator.inference.seen_files import check_seen_files
from evaluator.inference.stability import changed_masks, has_one_truth
from evaluator.measures import FURTHER, chosen_measures
from evaluator.measures.boundary import Boundary
from evaluator.measures.measure import Arrays, Measure
from evaluator.plan import Plan
from evaluator.results.provenance import Provenance, SubmissionInfo
from evaluator.results.replacing import check_replaceable, check_same_counts
from evaluator.results.result import (
    Result,
    all_counts,
    arrays_of,
    contents_of,
    measures_of,
    read_result,
    result_from,
)
from evaluator.sampling import WHOLE, deal_of
from human_parsers.runtime.ranks import barrier, from_first, rank
from manifests.benchmark import check_labels
from manifests.conditions import CLEAN
from manifests.imaging.images import IGNORE
from manifests.support.console import note
from manifests.support.errors import InputError, advice, first_few

EarlierWork = Literal["resume", "ask", "discard"]  # what to do with it, if the model has no hash


@dataclass
class Evaluation:
    """One call of `run`. It counts only what neither `out` nor the journal already has."""

    predictor: Predictor
    conditions: list[str]  # and attacks, by name
    measures: list[Measure]
    info: SubmissionInfo
    limit: int | None
    sample: int
    out: Path | None
    save_predictions: Path | None
    earlier_work: EarlierWork
    is_named: bool  # whether the user gave the name in `info`
    overwrite: bool

    def __post_init__(self) -> None:
        self.predictor.take_weights_of_first_rank()
        self.benchmark = self.predictor.benchmark
        self.manifest = self.benchmark.manifest
        self.images = len(self.benchmark.ids[: self.limit])
        self.deal = deal_of(self.benchmark.ids[: self.images])
        self.asked = Plan.of_turns(self.deal, dict.fromkeys(self.conditions, range(self.sample)))
        self.key = run_key(self.predictor, self.info)
        self.resumes = self.earlier_work == "resume" or self.predictor.is_identified
        self.earlier = self._result_under_key() if self.resumes and not self.overwrite else None
        self.predictor.count_with(self._counted_measures())
        self.journal = (
            Journal(self.out, journal_key(self.key, self.predictor)) if self.out else None
        )
        folder = self.save_predictions
        self.saved = None
        if folder:
            may_change = self.resumes or self.overwrite
            self.saved = SavedPredictions(
                folder,
                self.key,
                self.benchmark.ids,
                weights_sha256=self.predictor.metadata.weights_sha256,
                may_change=may_change,
            )
        self.predictor.clean_masks.saved = self.saved

    def run(self) -> Result:
        earlier = self.earlier
        self._check_weights(earlier)
        if earlier:
            self._keep_declarations_of(earlier)
        self.info = self.info.with_models_own(self.predictor.models_own)
        if earlier and earlier.images == self.images:
            self._check_code(earlier.code, self.out)
        elif self.out and not self.overwrite:
            earlier = None
            if not self.resumes and self._result_under_key():
                note(f"No hash shows that this model is unchanged. --resume adds to {self.out}.")
            names = self.asked.conditions
            samples = self.deal.incomplete(dict.fromkeys(names, self.sample))
            check_replaceable(
                self.out,
                self.benchmark.id,
                self._provenance(),
                dict.fromkeys(names, tuple(measure.name for measure in self.predictor.measures)),
                self.images,
                samples,
            )
        self._check_unfinished_work()
        from_first(lambda: check_labels(self.benchmark))
        barrier()  # every rank has looked before the first one changes anything
        if rank() == 0:
            self._begin()
        barrier()

        known = self._still_valid(earlier) if earlier else {}
        measures = self.measures
        old_boundaries = self._old_boundaries(earlier, known) if earlier else []
        for name in set(old_boundaries) & set(self.conditions):
            del known[name][Boundary.name]  # so that it is counted again
            old_boundaries.remove(name)
            measures = self.predictor.measures
        growth = Growth(self.deal, known, earlier.samples if earlier else {})
        plan = growth.plan(self.conditions, self.sample, measures, self._has_masks)
        if (kept := len(self.asked) - len(plan)) > 0:
            note(f"Continuing: {self.out} has {kept:,} of the {len(self.asked):,} predictions.")
        if lacking := growth.lacking(self.conditions, measures):
            note(f"{self.out} lacks a measure in {first_few(lacking)}, so they are run again.")
        counted, speed = run_plan(self.predictor, plan, self.journal, self.saved)

        digests = self.manifest.digests | self._checked_digests(counted)
        arrays, samples = growth.grown(counted)
        attacks = list(self.predictor.attacks.values())
        timed: dict[str, Any] = {"images_per_second": speed}
        if earlier and earlier.provenance.run:
            digests = {n: d for n, d in earlier.digests.items() if n in known} | digests
            attacks = [attack for attack in earlier.attacks if attack.name in known] + attacks
            if not speed:  # a speed is of its own device
                timed = earlier.provenance.run.model_dump(include={"device", "images_per_second"})
        result = result_from(
            self.manifest.description,
            digests,
            self._provenance(**timed),
            arrays,
            attacks,
            self.predictor.code,
            samples,
            old_boundaries,
        )
        if self.saved and not self.benchmark.dataset.has_labels and not has_one_truth(result):
            raise changed_masks(self.saved)
        if self.out and not (self.earlier or self.overwrite):
            remark = advice(" With --resume as well, this run's work is not repeated.")
            from_first(partial(check_same_counts, self.out, contents_of(result), remark))
        return result

    def clear_journal(self, result: Result) -> None:
        """Once the result is stored. Parts with pairs that it lacks stay for a later run."""
        if self.journal:
            turns = {name: range(result.samples.get(name, WHOLE)) for name in all_counts(result)}
            self.journal.clear(Plan.of_turns(self.deal, turns))

    def _provenance(self, **timed: Any) -> Provenance:
        metadata = self.predictor.metadata.model_copy(update={"key": self.key} | timed)
        stored = self.earlier.provenance.warnings if self.earlier else ()
        warnings = tuple(dict.fromkeys([*stored, *self.predictor.warnings]))
        return Provenance(
            name=str(self.info.name), declared=self.info, run=metadata, warnings=warnings
        )

    def _check_weights(self, earlier: Result | None) -> None:
        """Refuse to mix the counts of two networks that have no checkpoint."""
        ours = self.predictor.metadata
        begun = self.journal.weights_sha256 if self.journal and self.resumes else None
        stored = earlier.provenance.run if earlier else None
        if begun not in (None, ours.weights_sha256) or (stored and stored.has_other_weights(ours)):
            raise InputError(
                f"The work for {self.out} was done with other weights than this model has, so it "
                "cannot be resumed. If they are random, seed them or load them from a checkpoint."
            )

    def _old_boundaries(self, earlier: Result, known: dict[str, Arrays]) -> list[str]:
        """Return the conditions whose old boundary counts are wrong, because of ignored pixels."""
        names = [name for name in earlier.old_boundaries if name in known]
        labels = map(self.benchmark.label, self.benchmark.ids[: self.images] if names else ())
        return names if any((label == IGNORE).any() for label in labels) else []

    def _result_under_key(self) -> Result | None:
        """The result in `out`, if nothing shows it to be of another model or other settings."""
        if self.out is None:
            return None
        try:
            result = read_result(self.out)
        except InputError:
            return None
        metadata = result.provenance.run
        return result if metadata and metadata.key == self.key else None

    def _counted_measures(self) -> list[Measure]:
        """Also those that the earlier result has, which it must keep as it grows."""
        held = measures_of(self.earlier) if self.earlier else set()
        if unknown := sorted(held - {measure.name for measure in FURTHER}):
            raise InputError(
                f"{self.out} has a measure that this release cannot count ({', '.join(unknown)}), "
                "and would lose it. Use the code that made it, or choose another --out."
            )
        wanted = held | {measure.name for measure in self.measures}
        return chosen_measures(measure.name for measure in FURTHER if measure.name in wanted)

    def _keep_declarations_of(self, earlier: Result) -> None:
        self.info = self.info.keeping(earlier.provenance.declared)
        if not self.is_named:
            self.info = self.info.model_copy(update={"name": earlier.name})

    def _check_unfinished_work(self) -> None:
        if self.saved:
            self.saved.check(overwrite=self.overwrite)
        if not self.journal or not self.journal.has_work:
            return
        if self.resumes or self.earlier_work == "ask":
            self._check_code(self.journal.code, self.journal.folder)
        if not self.resumes and self.earlier_work == "ask":
            raise InputError(
                "This model has an unfinished run, and no hash shows that it is unchanged. Pass "
                f"--resume to continue it, or remove {self.journal.folder} to start again."
            )

    def _check_code(self, before: dict[str, str], place: Path | None) -> None:
        for file, digest in self.predictor.code.items():
            if before.get(file, digest) != digest:
                raise InputError(
                    f"{file} has changed since the scores in {place} were made. Restore it, remove "
                    "those, or choose another --out."
                )

    def _begin(self) -> None:
        if self.saved:
            self.saved.begin(self._info_of_masks(), afresh=self.overwrite and not self.resumes)
        if self.journal:
            if not self.resumes:
                self.journal.clear()
            self.journal.begin(self.predictor.code, self.predictor.metadata.weights_sha256)

    def _info_of_masks(self) -> SubmissionInfo:
        """With what `score` could not know of them otherwise."""
        metadata = self.predictor.metadata
        known = {
            "input": Provenance(name="masks", run=metadata).input,
            "geometry": metadata.geometry if metadata.geometry == "paper" else None,
            "precision": metadata.precision if metadata.precision != "fp32" else None,
            "warnings": self._provenance().warnings,
            "digest": None if self.manifest.description.settings else self.manifest.digest,
        }
        return self.info.model_copy(update={key: value for key, value in known.items() if value})

    def _still_valid(self, earlier: Result) -> dict[str, Arrays]:
        """Its arrays, for the conditions whose images are still the same."""
        ours, theirs = self.manifest.digests, earlier.digests

        def has_same_images(name: str) -> bool:
            images = name if name in earlier.counts else CLEAN.name
            if images in ours and images in theirs:
                return ours[images] == theirs[images]
            return self.manifest.description.reproducible  # as on demand, where the id decides

        return {name: found for name, found in arrays_of(earlier).items() if has_same_images(name)}

    def _has_masks(self, name: str, sample: int) -> bool:
        if self.saved is None or name in self.predictor.attacks:
            return True
        return self.saved.has(name, self.deal.rows(name, sample))

    def _checked_digests(self, counted: Accumulator) -> dict[str, str]:
        """Check the files that the model saw, and return the digests of whole conditions."""
        attacks = self.predictor.attacks
        digests, faults = from_first(lambda: check_seen_files(self.benchmark, counted, attacks))
        if not faults:
            return digests
        if self.journal and rank() == 0:  # it holds counts of the changed files
            self.journal.forget(faults)
        raise next(iter(faults.values()))
