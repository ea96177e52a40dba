"""The result store, which tracks what a run has already counted and writes the result file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import partial
from pathlib import Path

from evaluator.accumulator import Accumulator
from evaluator.inference.journal import Journal
from evaluator.inference.model_info import ModelInfo
from evaluator.inference.options import Destination, Request
from evaluator.inference.run_record import Speed, declarations_for_masks, provenance_of, with_speed
from evaluator.inference.saved_predictions import SavedPredictions
from evaluator.inference.seen_files import check_seen_files
from evaluator.inference.truth import check_same_clean_masks, default_masks_folder
from evaluator.inference.work import KeptCounts, Work
from evaluator.measures import OPTIONAL_MEASURES, chosen_measures, optional_among
from evaluator.measures.measure import Measure
from evaluator.plan import Plan
from evaluator.results import storage
from evaluator.results.data import ResultData
from evaluator.results.finishing import advise_on_sample, store_and_warn
from evaluator.results.replacing import Coverage, check_replaceable, check_same_counts
from evaluator.results.result import Result
from evaluator.sampling import FULL_SAMPLE, sampling_schedule
from human_parsers.runtime.ranks import locked_by_rank_zero, rank, run_on_rank_zero
from manifests.benchmark import Benchmark, check_labels
from manifests.support.console import note
from manifests.support.errors import InputError, advice, first_few


@contextmanager
def open_store(
    destination: Destination, benchmark: Benchmark, info: ModelInfo, request: Request
) -> Iterator["ResultStore"]:
    """Lock a run's outputs, read any existing result, and yield the run's `ResultStore`.

    Raises `InputError` if the run would lose earlier work, or mix it with another model's.
    """
    out = destination.file_for(destination.submitted.name or info.name)
    masks = Path(destination.masks) if destination.masks else None
    masks = masks or default_masks_folder(benchmark.dataset, out)
    if out:
        storage.check_destination(out)
    with locked_by_rank_zero(out), locked_by_rank_zero(masks):
        earlier = storage.read_destination(out, overwrite=destination.overwrite) if out else None
        store = ResultStore(
            destination, benchmark, info, request, out=out, masks=masks, earlier=earlier
        )
        store.check()
        run_on_rank_zero(
            partial(check_labels, benchmark)
        )  # this waits until every rank has checked
        run_on_rank_zero(store.begin)
        yield store


class Action(Enum):
    """What a run does with the existing result in its output file."""

    WRITE = auto()  # There is no existing result, or the user asked to overwrite it.
    EXTEND = auto()  # The model and settings are the same, so only what is missing is counted.
    RECOUNT = auto()  # Only --limit differs, so all is counted again and the provenance is kept.
    # Nothing proves that the model is the same, so the new result must cover everything in the
    # existing one, and reproduce its counts.
    REPLACE_IF_SAME = auto()


class ResultStore:
    """Manages a run's outputs: the result file, the progress saved for resuming, and the masks.

    `missing` returns what is left to count. The inference loop passes each finished block of images
    to `keep`, which saves it in the journal. `commit` then merges the new counts with the earlier
    ones, and writes the result.
    """

    def __init__(
        self,
        destination: Destination,
        benchmark: Benchmark,
        info: ModelInfo,
        request: Request,
        *,
        out: Path | None,
        masks: Path | None,
        earlier: ResultData | None,
    ) -> None:
        self._benchmark = benchmark
        self._info = info
        self._request = request
        self._out = out
        self._overwrite = destination.overwrite
        # Earlier work with the same key is reused if hashes identify the model, or with --resume.
        self._trusts_key = info.is_identified or destination.resume
        self._schedule = sampling_schedule(benchmark.ids[: request.limit])
        declared = info.declarations(destination.submitted, benchmark)
        self._key = info.run_key(declared, benchmark)
        self._earlier = earlier
        self._action = self._choose_action()

        own = earlier if self._action in (Action.EXTEND, Action.RECOUNT) else None
        self._provenance = provenance_of(info, declared, self._key, own.provenance if own else None)
        self._measures = self._measures_to_count(own)
        self._journal = Journal(out, self._key, self._measures, benchmark.manifest) if out else None
        self.masks = None
        if masks:
            self.masks = SavedPredictions(
                masks,
                self._key,
                benchmark.ids,
                weights_sha256=info.weights_sha256,
                may_change=self._trusts_key or self._overwrite,
            )

    def check(self) -> None:
        """Raise `InputError` if the run would mix two models' work, or lose part of a result."""
        self._check_weights()
        if self._earlier and self._action in (Action.EXTEND, Action.RECOUNT):
            self._check_same_images(self._earlier)
        if self._out and self._earlier and self._action == Action.EXTEND:
            self._check_code(self._earlier.code, self._out)
        elif self._out and self._earlier:
            if self._action == Action.REPLACE_IF_SAME and self._earlier_has_same_key():
                note(
                    "We cannot tell whether this model has changed, so its earlier counts are not "
                    f"reused. If it has not changed, --resume adds to {self._out} instead."
                )
            check_replaceable(self._out, self._earlier, self._coverage())
        if self.masks:
            self.masks.check(overwrite=self._overwrite)
        self._check_journal()

    def begin(self) -> None:
        """Prepare the folder of masks and the journal of saved progress for this run.

        Saved progress is deleted unless the model is known to be unchanged.
        """
        request, benchmark = self._request, self._benchmark
        advise_on_sample(self._schedule, request.conditions, request.sample, benchmark.dataset)
        if self.masks:
            declared = declarations_for_masks(self._provenance, self._info, benchmark.manifest)
            self.masks.begin(declared, from_scratch=self._overwrite and not self._trusts_key)
        if self._journal:
            if not self._trusts_key:
                self._journal.clear()
            self._journal.begin(self._info.code, self._info.weights_sha256)

    def missing(self) -> Work:
        """Return the (image, condition) pairs that are requested, and that the result lacks."""
        names, sample = self._request.names, self._request.sample
        kept = KeptCounts()
        if self._earlier and self._action == Action.EXTEND:
            kept = KeptCounts.of(self._earlier, self._benchmark)
        lacking = self._lacking_a_measure(kept)
        rounds = {name: self._rounds_to_count(name, kept, name in lacking) for name in names}
        attacks = {attack.name: attack for attack in self._request.attacks}
        work = Work(self._schedule, rounds, self._measures, attacks, kept)

        asked = len(Plan.of_rounds(self._schedule, dict.fromkeys(names, range(sample))))
        if (done := asked - len(work.plan)) > 0:
            note(f"Continuing: {self._out} has {done:,} of the {asked:,} predictions.")
        if lacking:
            note(f"{self._out} lacks a measure in {first_few(lacking)}, so they are run again.")
        return work

    def restore(self, block: Plan, total: Accumulator) -> None:
        """Add to `total` the counts that an interrupted run saved for this block of images."""
        for part, arrays in self._journal.read(block) if self._journal else ():
            usable = [
                n for n in total.pending_conditions(part) if self._has_masks(n, part.rows_of(n))
            ]
            total.add_arrays(part.only(usable), arrays)

    def keep(self, block: Accumulator) -> None:
        """Save the counts of a finished block of images, so that an interrupted run can resume."""
        if self._journal:
            self._journal.write(block)

    def discard_blocks(self) -> None:
        """Delete the progress saved for resuming. The result file is not touched."""
        if self._journal:
            self._journal.clear()

    def commit(self, work: Work, counts: Accumulator, speed: Speed) -> Result:
        """Merge the new counts with the earlier ones, and write and return the result.

        The images and labels that the run read are first verified against the manifest.
        """
        kept, manifest = work.kept, self._benchmark.manifest
        extended = self._earlier if self._action == Action.EXTEND else None
        earlier_functions = extended.user_corruptions if extended else ()
        result = Result(
            description=manifest.description,
            digests=kept.digests | manifest.digests | self._checked_digests(work, counts),
            provenance=with_speed(
                self._provenance, speed, extended.provenance if extended else None
            ),
            arrays=work.arrays_with(counts),
            attack_settings=(*kept.attacks, *work.attacks.values()),
            code=dict(self._info.code),
            samples=work.samples,
            old_boundaries=tuple(n for n in kept.wrong_boundaries if n not in work.rounds),
            user_corruptions=tuple(sorted({*manifest.user_corruptions, *earlier_functions})),
        )
        if self.masks:
            check_same_clean_masks(result, self.masks)
        if self._out and self._earlier and self._action == Action.REPLACE_IF_SAME:
            remark = advice(" Add --resume as well, to avoid repeating this run's work.")
            check_same_counts(self._out, self._earlier, result, remark)
        if rank() == 0:
            store_and_warn(result, self._out)
            if self._journal:  # keep any block that has pairs the result lacks, for a later run
                stored = {
                    name: range(result.samples.get(name, FULL_SAMPLE)) for name in result.arrays
                }
                self._journal.clear(Plan.of_rounds(self._schedule, stored))
        return result

    def _choose_action(self) -> Action:
        if self._earlier is None:
            return Action.WRITE
        if not (self._trusts_key and self._earlier_has_same_key()):
            return Action.REPLACE_IF_SAME
        return Action.EXTEND if self._earlier.images == self._schedule.images else Action.RECOUNT

    def _earlier_has_same_key(self) -> bool:
        run = self._earlier.provenance.run if self._earlier else None
        return run is not None and run.key == self._key

    def _measures_to_count(self, own: ResultData | None) -> list[Measure]:
        """Return the requested measures, plus any that the result being continued already has."""
        held = {key for arrays in own.measures.values() for key in arrays} if own else set()
        if unknown := sorted(held - {measure.name for measure in OPTIONAL_MEASURES}):
            raise InputError(
                f"{self._out} has a measure that this release cannot count ({', '.join(unknown)}), "
                "and would lose it. Use the code that made it, or choose another --out."
            )
        return chosen_measures([*held, *(m.name for m in optional_among(self._request.measures))])

    def _lacking_a_measure(self, kept: KeptCounts) -> list[str]:
        """Return the requested conditions whose earlier counts lack a measure, or have it wrong."""
        wanted = {measure.name for measure in self._request.measures}
        names = [name for name in self._request.names if name in kept.arrays]
        return [n for n in names if n in kept.wrong_boundaries or wanted - kept.arrays[n].keys()]

    def _rounds_to_count(self, name: str, kept: KeptCounts, lacks_a_measure: bool) -> range:
        """Return the rounds of the sampling schedule that still have to run for one condition."""
        asked, done = self._request.sample, kept.samples.get(name, 0)
        if lacks_a_measure:  # Count it again, on no fewer images than it has.
            return range(max(done, asked))
        if not self._has_masks(name, self._schedule.rows(name, min(done, asked))):
            return range(asked)  # Predict it again, because some saved masks are missing.
        return range(done, asked)  # Add what it lacks, which may be all or nothing.

    def _has_masks(self, name: str, rows: Iterable[int]) -> bool:
        """Return whether these images' masks in one condition are saved, or need not be saved."""
        is_wanted = name in self._request.conditions  # the masks of an attack are never saved
        return self.masks is None or not is_wanted or self.masks.has(name, rows)

    def _coverage(self) -> Coverage:
        names = self._request.names
        return Coverage(
            benchmark=self._benchmark.id,
            provenance=self._provenance,
            measures=dict.fromkeys(names, tuple(measure.name for measure in self._measures)),
            images=self._schedule.images,
            samples=self._schedule.incomplete(dict.fromkeys(names, self._request.sample)),
        )

    def _check_weights(self) -> None:
        """Raise `InputError` if the earlier work used other weights than the model has.

        This covers networks with no checkpoint file, whose weights are not part of the run's key.
        """
        hashes = [self._journal.weights_sha256 if self._journal and self._trusts_key else None]
        if self._earlier and self._action in (Action.EXTEND, Action.RECOUNT):
            assert self._earlier.provenance.run is not None
            hashes.append(self._earlier.provenance.run.weights_sha256)
        if any(found not in (None, self._info.weights_sha256) for found in hashes):
            raise InputError(
                f"The work for {self._out} was done with other weights than this model has, so it "
                "cannot be resumed. If they are random, seed them or load them from a checkpoint."
            )

    def _check_same_images(self, earlier: ResultData) -> None:
        """Raise `InputError` if the earlier result was computed on different images.

        A matching benchmark id is not enough, because some ids do not determine the pixels.
        """
        manifest = self._benchmark.manifest
        ours, theirs = manifest.digests, earlier.digests
        unlike = {*manifest.user_corruptions} ^ {*earlier.user_corruptions}

        def are_same(name: str) -> bool:
            if name.rpartition("_")[0] in unlike and name in {*ours, *manifest.on_demand}:
                return False
            if name in ours and name in theirs:
                return ours[name] == theirs[name]
            return manifest.description.reproducible  # no digests to compare, so rely on the id

        if others := [name for name in earlier.counts if not are_same(name)]:
            replace = advice("pass --overwrite to replace it", "remove that file")
            raise InputError(
                f"{self._out} was counted on other images of {first_few(others)} than "
                f"{self._benchmark.path} has. Choose another --out, or {replace}."
            )

    def _check_journal(self) -> None:
        """Check that an interrupted run's saved progress can be safely resumed or discarded.

        If a model's file cannot be identified by a hash, it may well be unchanged. The user must
        then choose to resume or to start again, so that work is not discarded silently.
        """
        must_ask = not self._trusts_key and self._info.is_from_file and not self._overwrite
        if not (self._journal and self._journal.has_work and (self._trusts_key or must_ask)):
            return
        self._check_code(self._journal.code, self._journal.folder)
        if must_ask:
            raise InputError(
                "This model has an unfinished run, but we cannot tell whether the model has "
                "changed since. If it has not, pass --resume to continue the run. Otherwise, "
                f"remove {self._journal.folder} to start again."
            )

    def _check_code(self, before: dict[str, str], place: Path) -> None:
        for file, digest in self._info.code.items():
            if before.get(file, digest) != digest:
                raise InputError(
                    f"{file} has changed since the scores in {place} were made. Restore the "
                    "file, remove those scores, or choose another --out."
                )

    def _checked_digests(self, work: Work, counts: Accumulator) -> dict[str, str]:
        """Verify the files that the run read, and return the digests of complete conditions.

        If files do not match the manifest, the saved progress of the affected conditions is
        dropped, and `InputError` is raised.
        """
        verify = partial(check_seen_files, self._benchmark, counts, work.attacks)
        digests, errors = run_on_rank_zero(verify)
        if not errors:
            return digests
        if self._journal and rank() == 0:  # the journal holds counts from the changed files
            self._journal.forget(errors)
        raise next(iter(errors.values()))
