"""Build a benchmark from a data set's download."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import get_args

from benchmark_builder.writing.assembly import Assembly, Shard
from benchmark_builder.writing.production import produce
from benchmark_builder.writing.writers import File
from manifests.benchmark import Benchmark
from manifests.conditions import select_conditions
from manifests.corruptions.engines import ENGINES
from manifests.corruptions.kernels import PIXEL_VERSION
from manifests.corruptions.known_answers import check_known_answers
from manifests.corruptions.reference import load_package
from manifests.imaging.images import ExifRule
from manifests.manifest import LABELS, Container, Description, Identity, Settings
from manifests.sources.datasets import load_dataset
from manifests.sources.splits import find_samples, split_kind
from manifests.sources.survey import Surveyed, images_part, labels_part, survey
from manifests.support.console import note
from manifests.support.errors import InputError, Problems, check_choice, warn
from manifests.support.records import validated

DEFAULT_JPEG_QUALITY = 95
SIZE_SAMPLES = 4


def build(
    dataset: str | Path,
    *,
    source: str | Path,
    out: str | Path,
    ids: str | Path | None = None,
    limit: int | None = None,
    corruptions: Iterable[str] | None = None,
    severities: Iterable[int] | None = None,
    labels_only: bool = False,
    seed: int = 0,
    encoding: str = "jpeg",
    jpeg_quality: int | None = None,
    exif: ExifRule | None = None,
    container: Container = "folders",
    engine: str = "fast",
    jobs: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
) -> Benchmark | None:
    """Build, resume, extend or mend the benchmark in `out`. The options are the command's flags.

    Returns the benchmark; a dry run or a shard leaves it unfinished, and returns None.
    """
    definition = load_dataset(dataset)
    classes = len(definition.classes)
    conditions = select_conditions(corruptions, severities)
    names = [LABELS, *([] if labels_only else map(str, conditions))]
    settings = _settings(engine, seed, encoding, jpeg_quality)
    check_choice("container", container, get_args(Container))
    if exif is not None:
        check_choice("exif rule", exif, get_args(ExifRule))
    part = _parse_shard(shard)

    problems, id_list = Problems(), Path(ids) if ids else None
    samples = find_samples(definition, Path(source), ids=id_list, limit=limit, problems=problems)
    surveyed = survey(samples, classes, exif, jobs, problems)
    image_ids = tuple(sample.id for sample in samples)
    description = Description(
        identity=Identity(
            images=images_part(surveyed),
            labels=labels_part(surveyed, classes),
            settings=settings.digest,
        ),
        dataset=definition,
        split=split_kind(definition.benchmark, image_ids),
        settings=settings,
        encoding=settings.encoding_text,
        reproducible=engine == "fast",
        ids=image_ids,
    )
    assembly = Assembly(
        Path(out).absolute(),
        description,
        container,
        names,
        partial(_produce_checked, settings, classes),
        surveyed,
        jobs=jobs,
        scheduler=scheduler,
        shard=part,
    )
    assembly.check_destination()
    note(
        f"{definition.benchmark_title} {description.id}: {len(samples):,} images "
        f"({description.split} split), {len(names) - 1} conditions."
    )
    if engine != "fast":
        load_package()
        warn("The reference engine's pixels vary with its libraries: other builds may differ.")
    if not labels_only:
        note("Checking the kernels; a new installation first compiles them, in half a minute.")
        check_known_answers()
    assembly.check_destination(_estimate_sizes(surveyed, settings, classes, names))
    return None if dry_run else assembly.run()


def _produce_checked(
    settings: Settings, classes: int, source: Surveyed, names: Sequence[str]
) -> Iterator[File]:
    """A worker may be another machine, so each proves itself, once, before its first image."""
    if set(names) - {LABELS}:
        check_known_answers()
    return produce(settings, classes, source, names)


def _settings(engine: str, seed: int, encoding: str, jpeg_quality: int | None) -> Settings:
    check_choice("engine", engine, ENGINES)
    check_choice("encoding", encoding, ["jpeg", "png"])
    if encoding == "jpeg" and jpeg_quality is None:
        jpeg_quality = DEFAULT_JPEG_QUALITY
    values = {
        "engine": engine,
        "pixel_version": PIXEL_VERSION,
        "seed": seed,
        "encoding": encoding,
        "jpeg_quality": jpeg_quality if encoding == "jpeg" else None,
    }
    return validated(Settings, values, "A setting")


def _parse_shard(text: str | None) -> Shard | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)/(\d+)", text.strip())
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"The shard {text!r} is not I/N. Shards count from 0: 0/4 to 3/4.")
    return Shard(int(match[1]), int(match[2]))


def _estimate_sizes(
    surveyed: list[Surveyed], settings: Settings, classes: int, names: list[str]
) -> dict[str, int]:
    """Each collection's bytes, from the bytes per pixel of a few images of middling size."""
    by_size = sorted(surveyed, key=lambda source: source.pixels)
    chosen = by_size[len(by_size) // 2 :][: min(SIZE_SAMPLES, len(by_size) // 256 + 1)]
    scale = sum(source.pixels for source in surveyed) / sum(source.pixels for source in chosen)
    quick, sizes = settings.model_copy(update={"engine": "fast"}), dict.fromkeys(names, 0)
    for source in chosen:
        for name, file in zip(names, produce(quick, classes, source, names), strict=True):
            sizes[name] += round(len(file.data) * scale)
    return sizes
