"""The result store: it knows what is already counted, keeps new counts, and writes the result."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from evaluator.accumulator import Accumulator, joined
from evaluator.inference.journal import Journal
from evaluator.inference.model_info import ModelInfo
from evaluator.inference.options import Destination, Request
from evaluator.inference.saved_predictions import SavedPredictions
from evaluator.inference.seen_files import check_seen_files
from evaluator.inference.truth import check_one_truth, default_masks_folder
from evaluator.measures import FURTHER, chosen_measures
from evaluator.measures.measure import Arrays, Measure
from evaluator.plan import Plan
from evaluator.results import storage
from evaluator.results.data import ResultData
from evaluator.results.finishing import advise_on_sample, store_and_warn
from evaluator.results.provenance import Provenance, SubmissionInfo
from evaluator.results.replacing import Coverage, check_replaceable, check_same_counts
from evaluator.results.result import Result
from evaluator.sampling import WHOLE, deal_of
from human_parsers.runtime.ranks import barrier, from_first, held_by_first, rank
from manifests.benchmark import Benchmark, check_labels
from manifests.conditions import CLEAN
from manifests.imaging.images import IGNORE
from manifests.support.console import note
from manifests.support.errors import InputError, advice, first_few
from manifests.support.hashes import sha256
from manifests.support.records import checked_name


@contextmanager
def open_store(
    destination: Destination, benchmark: Benchmark, model: ModelInfo, request: Request
) -> Iterator["ResultStore"]:
    """Lock a run's outputs, read its result file once, and refuse a run that would lose work."""
    out = destination.file_for(destination.submitted.name or model.name)
    masks = Path(destination.masks) if destination.masks else None
    masks = masks or default_masks_folder(benchmark.dataset, out)
    if out:
        storage.prepare_folder(out)
    with held_by_first(out), held_by_first(masks):
        in_file = storage.read_destination(out) if out else None
        store = ResultStore(
            destination, benchmark, model, request, out=out, masks=masks, in_file=in_file
        )
        store.check()
        barrier()  # every rank has looked before the first one changes anything
        from_first(store.begin)
        yield store


class ResultStore:
    """One run's view of its result file, its journal of finished blocks, and its saved masks.

    `missing` says what is left to count, the loop hands each finished block to `keep`, and `commit`
    joins the new counts to the old ones and writes the result.

    Attributes:
        measures: What the loop counts: the requested measures, and any that the result has.
        journal: The finished blocks, from which an interrupted run resumes.
        masks: The folder of saved masks, if there is one.
    """

    def __init__(
        self,
        destination: Destination,
        benchmark: Benchmark,
        model: ModelInfo,
        request: Request,
        *,
        out: Path | None,
        masks: Path | None,
        in_file: ResultData | None,
    ) -> None:
        self.benchmark = benchmark
        self.model = model
        self.request = request
        self.out = out
        self._overwrite = destination.overwrite
        self._resumes = destination.resume or model.is_identified
        self._deal = deal_of(benchmark.ids[: request.limit])
        declared = model.declarations(destination.submitted, benchmark)
        self._key = model.run_key(declared, benchmark)

        # The result in the file is this run's own if it has this run's key and we trust that key.
        # Its counts can be added to only if they are of the same number of images.
        self._in_file = None if self._overwrite else in_file
        self._own = self._in_file if self._resumes and self._has_our_key(in_file) else None
        self._base = self._own if self._own and self._own.images == self._deal.images else None

        self._provenance = self._provenance_with(declared)
        self.measures = self._measures_to_count()
        self.journal = Journal(out, self._journal_key()) if out else None
        self.masks = None
        if masks:
            self.masks = SavedPredictions(
                masks,
                self._key,
                benchmark.ids,
                weights_sha256=model.weights_sha256,
                may_change=self._resumes or self._overwrite,
            )
        # `missing` fills these in: the old arrays that are kept, and the new sampling turns.
        self._kept: dict[str, Arrays] = {}
        self._turns: dict[str, range] = {}
        self._old_boundaries: list[str] = []

    def check(self) -> None:
        """Refuse to mix this model's work with another's, or to replace more than it will count."""
        self._check_weights()
        if self._base:
            self._check_code(self._base.code, self.out)
        elif self.out and self._in_file:
            if not self._resumes and self._has_our_key(self._in_file):
                note(f"No hash shows that this model is unchanged. --resume adds to {self.out}.")
            check_replaceable(self.out, self._in_file, self._coverage())
        if self.masks:
            self.masks.check(overwrite=self._overwrite)
        self._check_journal()

    def begin(self) -> None:
        """Check the labels, and claim the masks' folder and the journal for this run."""
        check_labels(self.benchmark)
        request = self.request
        advise_on_sample(self._deal, request.conditions, request.sample, self.benchmark.dataset)
        if self.masks:
            afresh = self._overwrite and not self._resumes
            self.masks.begin(self._declarations_for_masks(), afresh=afresh)
        if self.journal:
            if not self._resumes:
                self.journal.clear()
            self.journal.begin(self.model.code, self.model.weights_sha256)

    def missing(self) -> Plan:
        """Return the (image, condition) pairs that are requested, and that the result lacks."""
        names, sample = self.request.names, self.request.sample
        if self._base:
            self._kept = self._arrays_of_unchanged_images(self._base)
            self._old_boundaries = self._wrong_boundaries(self._base)
        recounted = [name for name in names if name in self._old_boundaries]
        needed = self.measures if recounted else self.request.measures
        lacking = [
            name
            for name in names
            if name in recounted
            or (name in self._kept and any(m.name not in self._kept[name] for m in needed))
        ]
        self._old_boundaries = [name for name in self._old_boundaries if name not in recounted]
        for name in names:
            held = self._held_sample(name)
            if not held or name in lacking:
                self._turns[name] = range(max(held, sample))
            else:
                has_masks = self.has_masks(name, self._deal.rows(name, min(held, sample)))
                self._turns[name] = range(held if has_masks else 0, sample)
        plan = Plan.of_turns(self._deal, self._turns)
        asked = len(Plan.of_turns(self._deal, dict.fromkeys(names, range(sample))))
        if asked > len(plan):
            note(f"Continuing: {self.out} has {asked - len(plan):,} of the {asked:,} predictions.")
        if lacking:
            note(f"{self.out} lacks a measure in {first_few(lacking)}, so they are run again.")
        return plan

    def has_masks(self, name: str, rows: Iterable[int]) -> bool:
        """Tell whether these images' masks in one condition are saved, or need not be."""
        is_wanted = name in self.request.conditions  # the masks of an attack are never saved
        return self.masks is None or not is_wanted or self.masks.has(name, rows)

    def restore(self, block: Plan, total: Accumulator) -> None:
        """Add to `total` what an interrupted run has finished of this block."""
        for part, arrays in self.journal.read(block) if self.journal else ():
            usable = [n for n in total.awaited(part) if self.has_masks(n, part.rows_of(n))]
            total.add_arrays(part.only(usable), arrays)

    def keep(self, block: Accumulator) -> None:
        """Keep a finished block, so that an interrupted run need not count it again."""
        if self.journal:
            self.journal.write(block)

    def discard_blocks(self) -> None:
        """Remove every finished block that is not yet in the result."""
        if self.journal:
            self.journal.clear()

    def commit(self, counted: Accumulator, images_per_second: float | None) -> Result:
        """Join the counts of the missing pairs to those that were kept, and write the result."""
        base = self._base
        digests = {n: d for n, d in base.digests.items() if n in self._kept} if base else {}
        attacks = [a for a in base.attack_settings if a.name in self._kept] if base else []
        samples = {name: self._held_sample(name) for name in self._kept}
        samples |= {name: max(t.stop, self._held_sample(name)) for name, t in self._turns.items()}
        result = Result(
            description=self.benchmark.manifest.description,
            digests=digests | self.benchmark.manifest.digests | self._checked_digests(counted),
            provenance=self._provenance_at(images_per_second),
            arrays=self._kept | self._new_arrays(counted),
            attack_settings=(*attacks, *self.request.attacks),
            code=dict(self.model.code),
            samples=self._deal.incomplete(samples),
            old_boundaries=tuple(self._old_boundaries),
        )
        if self.masks:
            check_one_truth(result, self.masks)
        if self.out and self._in_file and not self._own:
            remark = advice(" With --resume as well, this run's work is not repeated.")
            check_same_counts(self.out, self._in_file, result, remark)
        if rank() == 0:
            store_and_warn(result, self.out)
            if self.journal:  # blocks with pairs that the result lacks stay for a later run
                turns = {name: range(result.samples.get(name, WHOLE)) for name in result.arrays}
                self.journal.clear(Plan.of_turns(self._deal, turns))
        return result

    # What the new result will say of itself.

    def _has_our_key(self, result: ResultData | None) -> bool:
        return bool(result and result.provenance.run and result.provenance.run.key == self._key)

    def _provenance_with(self, declared: SubmissionInfo) -> Provenance:
        """A result that is added to keeps its name, its declarations and its warnings."""
        name, warnings = self.model.name, self.model.warnings
        if self._own:
            earlier = self._own.provenance
            declared = declared.keeping(earlier.declared)
            name, warnings = earlier.name, (*earlier.warnings, *warnings)
        name = declared.name or checked_name(name, "--name")
        return Provenance(
            name=name,
            declared=declared.with_models_own(self.model.declared).model_copy(
                update={"name": name}
            ),
            run=self.model.metadata(self._key),
            warnings=tuple(dict.fromkeys(warnings)),
        )

    def _provenance_at(self, images_per_second: float | None) -> Provenance:
        """A run that timed nothing keeps the earlier speed, and the device that it belongs to."""
        timing: dict[str, object] = {"images_per_second": images_per_second}
        if not images_per_second and self._base and (earlier := self._base.provenance.run):
            timing = earlier.model_dump(include={"device", "images_per_second"})
        run = self.model.metadata(self._key).model_copy(update=timing)
        return self._provenance.model_copy(update={"run": run})

    def _declarations_for_masks(self) -> SubmissionInfo:
        """Return the declarations, with what `score` could not otherwise know of the masks."""
        model, manifest = self.model, self.benchmark.manifest
        known = {
            "input": model.preprocessing and model.preprocessing.input_text,
            "geometry": model.geometry if model.geometry == "paper" else None,
            "precision": model.precision if model.precision != "fp32" else None,
            "warnings": self._provenance.warnings,
            "digest": None if manifest.description.settings else manifest.digest,
        }
        return self._provenance.declared.model_copy(update={k: v for k, v in known.items() if v})

    def _coverage(self) -> Coverage:
        names = self.request.names
        return Coverage(
            benchmark=self.benchmark.id,
            provenance=self._provenance,
            measures=dict.fromkeys(names, tuple(measure.name for measure in self.measures)),
            images=self._deal.images,
            samples=self._deal.incomplete(dict.fromkeys(names, self.request.sample)),
        )

    def _measures_to_count(self) -> list[Measure]:
        held = {key for own in self._own.measures.values() for key in own} if self._own else set()
        if unknown := sorted(held - {measure.name for measure in FURTHER}):
            raise InputError(
                f"{self.out} has a measure that this release cannot count ({', '.join(unknown)}), "
                "and would lose it. Use the code that made it, or choose another --out."
            )
        return chosen_measures([*held, *(measure.name for measure in self.request.measures[1:])])

    def _journal_key(self) -> str:
        """Blocks must also agree in their measures, and in pixels that the id leaves open."""
        manifest = self.benchmark.manifest
        parts = [m.name if m.version == 1 else f"{m.name} {m.version}" for m in self.measures[1:]]
        if not manifest.description.reproducible or manifest.user_corruptions:
            parts.append(manifest.digest)
        return sha256(" ".join([self._key, *parts]).encode()) if parts else self._key

    # Whether the earlier work is this model's.

    def _check_weights(self) -> None:
        """Refuse to mix the counts of two networks that have no checkpoint."""
        stored = self._own.provenance.run if self._own else None
        begun = self.journal.weights_sha256 if self.journal and self._resumes else None
        if begun not in (None, self.model.weights_sha256) or (
            stored and stored.has_other_weights(self.model.metadata(self._key))
        ):
            raise InputError(
                f"The work for {self.out} was done with other weights than this model has, so it "
                "cannot be resumed. If they are random, seed them or load them from a checkpoint."
            )

    def _check_journal(self) -> None:
        """Ask before discarding the unfinished work of a file that may well be unchanged."""
        must_ask = not self._resumes and self.model.is_from_file and not self._overwrite
        if not (self.journal and self.journal.has_work and (self._resumes or must_ask)):
            return
        self._check_code(self.journal.code, self.journal.folder)
        if must_ask:
            raise InputError(
                "This model has an unfinished run, and no hash shows that it is unchanged. Pass "
                f"--resume to continue it, or remove {self.journal.folder} to start again."
            )

    def _check_code(self, before: dict[str, str], place: Path | None) -> None:
        for file, digest in self.model.code.items():
            if before.get(file, digest) != digest:
                raise InputError(
                    f"{file} has changed since the scores in {place} were made. Restore it, remove "
                    "those, or choose another --out."
                )

    # Which counts are kept, and how new ones join them.

    def _arrays_of_unchanged_images(self, base: ResultData) -> dict[str, Arrays]:
        manifest = self.benchmark.manifest
        ours, theirs = manifest.digests, base.digests

        def has_same_images(name: str) -> bool:
            images = name if name in base.counts else CLEAN.name
            if images in ours and images in theirs:
                return ours[images] == theirs[images]
            return manifest.description.reproducible  # as on demand, where the id decides

        return {name: own for name, own in base.arrays.items() if has_same_images(name)}

    def _wrong_boundaries(self, base: ResultData) -> list[str]:
        """Return the conditions whose old boundary counts are wrong, because of ignored pixels."""
        names = [name for name in base.old_boundaries if name in self._kept]
        labels = map(self.benchmark.label, self.benchmark.ids[: base.images] if names else ())
        return names if any((label == IGNORE).any() for label in labels) else []

    def _held_sample(self, name: str) -> int:
        """Return the sample size K that is kept of a condition. It is 0 if nothing is."""
        return self._base.samples.get(name, WHOLE) if self._base and name in self._kept else 0

    def _new_arrays(self, counted: Accumulator) -> dict[str, Arrays]:
        """Return the arrays of each condition that has changed. None ends with fewer images."""
        arrays = {}
        for name in counted.plan.conditions:
            turns = self._turns[name]
            if turns.start:
                is_kept = self._deal.turns(name)[self._deal.rows(name, turns.stop)] < turns.start
                arrays[name] = joined(self._kept[name], counted.of(name), is_kept)
            elif turns.stop >= self._held_sample(name):  # or it was run only for its masks
                arrays[name] = counted.of(name)
        return arrays

    def _checked_digests(self, counted: Accumulator) -> dict[str, str]:
        """Check the files that the model saw, and return the digests of whole conditions."""
        attacks = [attack.name for attack in self.request.attacks]
        digests, faults = from_first(partial(check_seen_files, self.benchmark, counted, attacks))
        if not faults:
            return digests
        if self.journal and rank() == 0:  # it holds counts of the changed files
            self.journal.forget(faults)
        raise next(iter(faults.values()))
