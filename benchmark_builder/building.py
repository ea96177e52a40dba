"""Build a benchmark from a dataset's download."""

import re
import statistics
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import get_args

from benchmark_builder.writing.assembly import Assembly, Shard
from benchmark_builder.writing.production import Production
from manifests.benchmark import Benchmark
from manifests.conditions import CLEAN, Condition, select_conditions
from manifests.corruptions.engines import ENGINES
from manifests.corruptions.kernels import PIXEL_VERSION
from manifests.corruptions.known_answers import check_known_answers
from manifests.corruptions.reference import load_package
from manifests.corruptions.user_functions import parse_extras
from manifests.imaging.images import ExifRule
from manifests.manifest import (
    ON_DEMAND,
    Container,
    Description,
    Identity,
    Settings,
    UserCorruption,
    identity_of_labels,
    with_labels,
)
from manifests.sources.datasets import Dataset, builtin_datasets, is_builtin, load_dataset
from manifests.sources.id_lists import composed, read_ids
from manifests.sources.photographs import DEFAULT_MAX_SIDE, PHOTOS, find_photographs
from manifests.sources.splits import Example, check_limit, find_examples, split_kind
from manifests.sources.survey import LoadOptions, Surveyed, counted_files, describe_labels, survey
from manifests.support.console import note
from manifests.support.errors import (
    InputError,
    Problems,
    check_choice,
    first_few,
    recording_warnings,
    warn,
    warn_about_scores,
)
from manifests.support.records import validated

DEFAULT_JPEG_QUALITY = 95
SIZE_SAMPLES = 4
LARGE_SIDE = 2 * DEFAULT_MAX_SIDE


def build(
    dataset: str | Path,
    *,
    source: str | Path,
    out: str | Path,
    ids: str | Path | None = None,
    limit: int | None = None,
    corruptions: str | Iterable[str] | None = None,
    severities: int | Iterable[int] | None = None,
    extras: str | Iterable[str] = (),
    labels_only: bool = False,
    max_side: int | None = None,
    seed: int = 0,
    encoding: str = "jpeg",
    jpeg_quality: int | None = None,
    exif: ExifRule | None = None,
    palette: str | Path | None = None,
    allow_truncated: bool = False,
    skip_damaged: bool = False,
    container: Container = "folders",
    engine: str = "fast",
    jobs: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
) -> Benchmark | None:
    """Build, resume, extend or mend a benchmark. The options are the command's flags.

    Args:
        dataset: A built-in name such as `lip`, the path of a TOML definition, or `photos` for
            photographs with no labels.
        source: The unpacked download, or the folder of photographs. It is only read.
        out: The benchmark's folder.
        ids: A list of ids to use instead of the split's.
        limit: Take only the first so many ids.
        corruptions: Only these corruptions or groups. By default, all 16.
        severities: Only these severities.
        extras: Further corruptions: `low_light`, `chat_compression`, `zoom_blur`, `pixelate`,
            `elastic_transform`, or `file.py:function`.
        labels_only: Write no images, which is enough for `evaluator.score`.
        max_side: Shrink larger images, and their labels, to this longer side before they are
            corrupted. For `photos` it is 512 by default.
        seed: Of the random corruptions.
        encoding: `jpeg` or `png`.
        jpeg_quality: By default, 95.
        exif: `apply` or `ignore`, for images with an EXIF rotation. `photos` applies it.
        palette: How to read colour labels: a palette's name or file, `grey` or `indices`.
        allow_truncated: Accept JPEGs that are cut short.
        skip_damaged: For `photos`, build without the files that cannot be read, and list them.
        container: `folders`, `hdf5`, or `on-demand`, which makes variants when they are read.
        engine: `fast`, or `imagecorruptions` for that package.
        jobs: Worker processes. By default, all cores.
        shard: Such as `0/4`: do only that part of the work.
        scheduler: The address of a Dask cluster to build on.
        dry_run: Check the source and the disk, and write nothing.

    Returns:
        The benchmark. A dry run or a shard leaves it unfinished, and gives None.

    Example:
        >>> bench = benchmark_builder.build("lip", source="LIP", out="LIP-C", container="on-demand")
    """
    definition = PHOTOS if dataset == PHOTOS.name else load_dataset(dataset)
    if not definition.has_labels:
        if labels_only or palette:
            raise InputError("Photographs have no labels: leave out labels_only and palette.")
        exif = exif or "apply"
        max_side = DEFAULT_MAX_SIDE if max_side is None else max_side
    elif skip_damaged:
        raise InputError(
            "--skip-damaged is for photographs. To leave images out of a labelled dataset, give "
            "the others with --ids."
        )
    added = parse_extras(extras)
    functions = {name: function for name, function in added.items() if function}
    conditions = select_conditions(corruptions, severities)
    conditions += select_conditions(added, severities, list(added))[1:]
    settings = _settings(engine, seed, encoding, jpeg_quality, max_side)
    check_choice("container", container, get_args(Container))
    if container == ON_DEMAND and engine != "fast":
        raise InputError(
            "Only the fast engine gives the same pixels each time, as on-demand needs."
        )
    if exif is not None:
        check_choice("exif rule", exif, get_args(ExifRule))
    part = _parse_shard(shard)

    load_options = LoadOptions(
        exif=exif,
        palette=palette,
        allow_truncated=allow_truncated,
        max_side=max_side,
        skip_damaged=skip_damaged,
        strips_metadata=not is_builtin(definition),
    )
    problems = Problems()
    id_list = Path(ids) if ids else None
    with recording_warnings() as warnings:
        if definition.has_labels:
            examples = find_examples(
                definition, Path(source), ids=id_list, limit=limit, problems=problems
            )
        else:
            examples = _chosen(find_photographs(Path(source)), id_list, limit)
        found = survey(examples, definition, load_options, jobs, problems)
        is_published = split_kind(definition.benchmark, [s.id for s in examples]) == "standard"
        if not (is_published or is_builtin(definition)):
            found.files = counted_files(found.files, definition)
        _warn_of_large_images(found.files, definition)
    if engine != "fast":
        warn("The reference engine's pixels vary with its libraries: other builds may differ.")
    image_ids = tuple(file.example.id for file in found.files)
    description = Description(
        identity=Identity(
            images=found.images_digest,
            labels=identity_of_labels(definition, found.labels_digest),
            settings=settings.digest,
        ),
        dataset=definition,
        split=split_kind(definition.benchmark, image_ids),
        warnings=tuple(warnings),
        settings=settings,
        encoding=settings.encoding_text,
        reproducible=engine == "fast",
        ids=image_ids,
    )
    if labels_only:
        conditions = []
        functions = {}
    unstored = [c.name for c in conditions if container == ON_DEMAND and _is_ours(c, functions)]
    names = with_labels(definition, (c.name for c in conditions if c.name not in unstored))
    production = Production(settings, found.labels, functions)
    assembly = Assembly(
        Path(out).absolute(),
        description,
        container,
        names,
        production,
        found.files,
        jobs=jobs,
        scheduler=scheduler,
        shard=part,
        on_demand=unstored,
        user_corruptions={
            n: UserCorruption(file_sha256=f.file_sha256) for n, f in functions.items()
        },
    )
    assembly.check_destination()
    contents = f"{len(conditions)} conditions" if conditions else "labels only"
    split = f" ({description.split} split)" if definition.has_labels else ""
    contents = f"{len(image_ids):,} images{split}, {contents}"
    note(f"{definition.benchmark_title} {description.id}: {contents}.")
    if shrunk := sum(file.is_shrunk for file in found.files):
        note(f"{shrunk:,} are shrunk to {max_side:,} px on the longer side.")
    if definition.has_labels and str(dataset) not in builtin_datasets():
        describe_labels(found, definition)
    if functions:
        note(
            f"The labels stay as they are, so {', '.join(functions)} must not move, turn or crop "
            "the picture."
        )
    if engine != "fast":
        load_package()
    if kernels := [c.corruption for c in conditions if _is_ours(c, functions) and not unstored]:
        note("Checking the kernels; a new installation first compiles them, in half a minute.")
        check_known_answers(kernels)
    assembly.check_destination(_estimate_sizes(found.files, production, names))
    return None if dry_run else assembly.run()


def _chosen(photographs: list[Example], ids: Path | None, limit: int | None) -> list[Example]:
    check_limit(limit)
    by_id = {example.id: example for example in photographs}
    listed = sorted(map(composed, read_ids([ids]))) if ids else list(by_id)
    if unknown := [image_id for image_id in listed if image_id not in by_id]:
        raise InputError(
            f"No photograph has the id {first_few(unknown)}. Theirs are like {photographs[0].id}."
        )
    return [by_id[image_id] for image_id in listed[:limit]]


def _warn_of_large_images(files: list[Surveyed], dataset: Dataset) -> None:
    """A blur's radius is in pixels, so on a large image every blur is harmless."""
    typical = statistics.median_low(max(file.size) for file in files)
    split = split_kind(dataset.benchmark, [file.example.id for file in files])
    is_published = split == "standard" or dataset.name == "cityscapes"
    if typical > LARGE_SIDE and not (is_published or files[0].max_side):
        warn_about_scores(
            f"The benchmark's images are about {typical:,} px long. A blur's radius is in pixels, "
            "so it harms them far less than it harms LIP-C's. "
            f"`benchmark-builder build --max-side {DEFAULT_MAX_SIDE}` shrinks them first."
        )


def _is_ours(condition: Condition, user_functions: Collection[str]) -> bool:
    """Whether a kernel makes it. A user's function never runs when a benchmark is read."""
    return condition != CLEAN and condition.corruption not in user_functions


def _settings(
    engine: str, seed: int, encoding: str, jpeg_quality: int | None, max_side: int | None
) -> Settings:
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
        "max_side": max_side,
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
    surveyed: list[Surveyed], production: Production, names: list[str]
) -> dict[str, int]:
    """Each collection's bytes, from the bytes per pixel of a few images of middling size."""
    by_size = sorted(surveyed, key=lambda source: source.pixels)
    chosen = by_size[len(by_size) // 2 :][: min(SIZE_SAMPLES, len(by_size) // 256 + 1)]
    scale = sum(source.pixels for source in surveyed) / sum(source.pixels for source in chosen)
    quick = replace(production, settings=production.settings.model_copy(update={"engine": "fast"}))
    sizes = dict.fromkeys(names, 0)
    for source in chosen:
        for name, file in zip(names, quick(source, names), strict=True):
            sizes[name] += round(len(file.data) * scale)
    return sizes
