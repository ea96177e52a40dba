"""Write a benchmark's files in blocks of images, and then write its manifest.

The work can be resumed after a kill, split across processes, and run again to repair files.
`build`, `adopt` and `convert` all use this module, and differ only in the producer: the callable
that supplies each image's files. A collection is the labels, or the images of one condition.
"""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmark_builder.writing import workspace
from benchmark_builder.writing.writers import (
    BLOCK_SIZE,
    ENTRY,
    ImageBlock,
    PartsGoneError,
    Producer,
    Writer,
    link_groups,
    write_id_list,
    writer_for,
)
from manifests import layout
from manifests.benchmark import Benchmark, open_benchmark
from manifests.conditions import EXTRAS, conditions_among, extras_among
from manifests.manifest import (
    MANIFEST_NAME,
    WORK_FOLDER,
    Collection,
    Container,
    Description,
    Manifest,
    UserCorruption,
    read_manifest,
)
from manifests.support.atomic import write_atomically
from manifests.support.console import format_bytes, note
from manifests.support.errors import InputError, Problems, advice, warn
from manifests.support.hashes import pairs_digest, sha256
from manifests.support.parallel import in_blocks, run_tasks
from manifests.verification import check_collections, trusted_checksums

BUILT_IN = "built-in"  # used in place of a source file's hash for a built-in corruption


class Shard(NamedTuple):
    """One part of a build that is split across processes: part `number` of `total`, from 0."""

    number: int
    total: int


@dataclass(frozen=True)
class Assembly:
    """One run that writes the missing files of a benchmark into the folder `out`.

    `names` lists the collections to store: `labels` and condition names. `producer` makes the files
    of one image, and `inputs` has the producer's argument for each image id.
    """

    out: Path
    description: Description
    container: Container
    names: Sequence[str]
    producer: Producer
    inputs: Sequence[Any]
    jobs: int | None = None
    scheduler: str | None = None
    shard: Shard | None = None
    in_place: bool = False  # whether the folder already has the user's own files
    expected: dict[str, str] = field(default_factory=dict)  # digests known beforehand
    on_demand: Sequence[str] = ()  # conditions that the manifest lists but that are not stored
    user_corruptions: dict[str, UserCorruption] = field(default_factory=dict)

    @property
    def writer(self) -> Writer:
        """The writer that stores files in the output folder, in the chosen container."""
        return writer_for(self.out, self.container, self.in_place)

    def check_destination(self, sizes: dict[str, int] | None = None) -> None:
        """Raise `InputError` if the output folder has other content, or its disk is too full.

        `sizes` has the expected bytes of the labels and of each condition. Disk space is checked
        only if it is given.
        """
        workspace.check_owner(self.out, self.description.id, self.container, self.in_place)
        if sizes is None:
            return
        needed = self.writer.space_needed(sizes, len(self.inputs))
        free = shutil.disk_usage(next(p for p in [self.out, *self.out.parents] if p.exists())).free
        note(f"This needs about {format_bytes(needed)} of disk, and {format_bytes(free)} are free.")
        if needed > free:
            raise InputError(
                f"The disk of {self.out} is too full. Free some space, or choose another --out."
                + advice(" Fewer --corruptions need less space.")
            )

    def run(self) -> Benchmark | None:
        """Write the missing or damaged files and the manifest, and return the benchmark.

        A sharded run writes only its part of the files and no manifest, and returns None.
        """
        try:
            return self._run()
        except (PartsGoneError, FileNotFoundError):
            # A concurrent build of the same benchmark finished first and removed the work folder.
            return self._run()

    def complete(self) -> Benchmark:
        """Write the benchmark like `run`, and return it. The run must not be sharded."""
        benchmark = self.run()
        assert benchmark is not None, "a shard cannot complete a benchmark"
        return benchmark

    def _run(self) -> Benchmark | None:
        workspace.claim(self.out, self.description.id, self.container, self.in_place)
        previous = open_benchmark(self.out) if (self.out / MANIFEST_NAME).exists() else None
        self._claim_functions(previous)
        intact = self._intact_collections(previous)
        wanted = [*self.names, *(previous.manifest.collections if previous else ())]
        names = [name for name in dict.fromkeys(wanted) if name not in intact]
        builtin_extras = set(EXTRAS).difference(
            previous.manifest.user_corruptions if previous else ()
        )
        if lacking := set(extras_among(names)) - {*builtin_extras, *self.user_corruptions}:
            raise InputError(
                f"To repair {', '.join(lacking)}, give its function again to "
                "`benchmark-builder build --extras`."
            )
        entries = self._write_blocks(names, previous)
        if self.shard:
            return None

        finish_one = partial(_finish_collection, self.writer, self.description.ids)
        jobs = self.jobs if self.container == "hdf5" else 1
        tasks = [(name, entries[name]) for name in names]
        made = dict(zip(names, run_tasks(finish_one, tasks, "Finishing", jobs=jobs), strict=True))
        self._check_digests(made, previous)
        manifest = self._manifest(made)
        if not (self.in_place and (self.out / layout.ID_LIST).exists()):
            write_id_list(self.out, self.description.ids)
        if self.container != "hdf5":
            link_groups(self.out, manifest.collections, in_place=self.in_place)
        write_atomically(self.out / MANIFEST_NAME, manifest.to_json())
        workspace.clear(self.out)
        return Benchmark(self.out, manifest)

    def _manifest(self, made: dict[str, Collection]) -> Manifest:
        """Return a manifest of the new collections, merged with any that the folder already has.

        The existing manifest is read again here, because another run may have extended it.
        """
        on_demand = {name: self.expected.get(name) for name in self.on_demand}
        functions = self.user_corruptions
        if (self.out / MANIFEST_NAME).exists():
            earlier = read_manifest(self.out)
            made = earlier.collections | made
            on_demand = {
                n: on_demand.get(n) or earlier.on_demand.get(n)
                for n in on_demand | earlier.on_demand
            }
            functions = earlier.user_corruptions | functions
        return Manifest(
            description=self.description,
            container=self.container,
            collections=made,
            on_demand={c.name: on_demand[c.name] for c in conditions_among(on_demand)},
            user_corruptions=dict(sorted(functions.items())),
        )

    def _claim_functions(self, previous: Benchmark | None) -> None:
        """Record which code makes each extra corruption, and refuse to mix two versions of it."""
        finished = previous.manifest.user_corruptions if previous else {}
        built = extras_among(map(str, previous.conditions)) if previous else []
        for name in extras_among([*self.names, *self.on_demand]):
            function = self.user_corruptions.get(name)
            maker = function.file_sha256 if function else BUILT_IN
            mark = self.out / WORK_FOLDER / f"{name}.sha256"
            makers = {maker, mark.read_text() if mark.exists() else maker}
            if name in built:
                makers.add(finished[name].file_sha256 if name in finished else BUILT_IN)
            if len(makers) > 1 and BUILT_IN in makers:
                raise InputError(
                    f"{self.out} cannot hold both the built-in {name} and your function of that "
                    "name. Choose another --out."
                )
            if len(makers) > 1:
                raise InputError(
                    f"{self.out} has images of {name} from your function, but its source file has "
                    "changed since they were made. Restore the file, rename the function, or "
                    "choose another --out."
                )
            write_atomically(mark, maker)

    def _intact_collections(self, previous: Benchmark | None) -> dict[str, Collection]:
        if previous is None:
            return {}
        findings = check_collections(previous, quick=False, jobs=self.jobs)
        if damaged := sum(map(len, findings.values())):
            note(f"Repairing {damaged:,} missing or changed files.")
        return {n: c for n, c in previous.manifest.collections.items() if not findings[n]}

    def _write_blocks(self, names: list[str], previous: Benchmark | None) -> dict[str, np.ndarray]:
        """Write this run's blocks of images, and return each collection's `ENTRY` for every id."""
        blocks = list(self._blocks(names, previous)) if names else []
        if self.shard:
            blocks = blocks[self.shard.number :: self.shard.total]
        write = partial(self.writer.write_block, self.producer)
        outcomes = run_tasks(
            write,
            blocks,
            "Writing",
            jobs=self.jobs,
            scheduler=self.scheduler,
            steps=lambda block: len(block.ids),
        )
        entries = np.zeros((len(self.inputs), len(names)), ENTRY)
        problems = Problems()
        for block, (table, found_problems) in zip(blocks, outcomes, strict=True):
            entries[block.number * BLOCK_SIZE :][: len(table)] = table
            problems.merge(found_problems)
        problems.refuse("Some files cannot be used")
        return dict(zip(names, entries.T, strict=True))

    def _blocks(self, names: list[str], previous: Benchmark | None) -> Iterator[ImageBlock]:
        ids = self.description.ids
        known = np.zeros((len(ids), len(names)), ENTRY)
        if previous and self.container != "hdf5":
            for column, name in enumerate(names):
                if name in previous.manifest.collections:
                    for row, (path, checksum) in enumerate(
                        (trusted_checksums(previous, name) or {}).items()
                    ):
                        known[row, column] = (checksum, "", Path(path).suffix, 0)
        for number, rows in enumerate(in_blocks(range(len(ids)), BLOCK_SIZE)):
            span = slice(rows[0], rows[-1] + 1)
            hints = known[span] if previous else None
            yield ImageBlock(number, ids[span], self.inputs[span], names, hints)

    def _check_digests(self, made: dict[str, Collection], previous: Benchmark | None) -> None:
        """Raise an error if a rewritten or copied collection does not have its expected digest.

        The imagecorruptions engine and users' functions do not guarantee the same pixels twice, so
        the files that they regenerate may get a new digest.
        """
        settings = self.description.settings
        is_repeatable = previous and (settings is None or self.description.reproducible)
        expected = (previous.manifest.digests if previous and is_repeatable else {}) | self.expected
        for name, collection in made.items():
            if expected.get(name, collection.digest) == collection.digest:
                continue
            if name in self.expected or name.rpartition("_")[0] not in self.user_corruptions:
                raise InputError(
                    f"The files of {name} do not give the digest in the manifest. Run "
                    "`benchmark-builder verify` on the existing benchmark to find the changed ones."
                )
            warn(
                f"The function of {name} gave other pixels than before, so that condition has a "
                "new digest, and earlier scores on it are shown separately. To make the function "
                "repeatable, draw random numbers only from the generator that it is given."
            )


def _finish_collection(
    writer: Writer, ids: Sequence[str], task: tuple[str, np.ndarray]
) -> Collection:
    """Finish one collection, write its checksum file, and return its record for the manifest."""
    name, entries = task
    checksums = layout.format_checksums(writer.finish(name, ids, entries))
    write_atomically(writer.out / layout.checksum_file(name), checksums, durable=False)
    suffixes = entries["suffix"].astype(str).tolist()
    usual = Counter(suffixes).most_common(1)[0][0]
    return Collection(
        digest=pairs_digest(zip(ids, entries["content"].astype(str).tolist(), strict=True)),
        checksums=sha256(checksums),
        bytes=int(entries["size"].sum()),
        suffix=usual,
        other_suffixes={i: s for i, s in zip(ids, suffixes, strict=True) if s != usual},
    )
