"""Build a benchmark from a downloaded dataset or from a folder of photographs."""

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
from manifests.sources.survey import (
    LoadOptions,
    SourceImage,
    counted_files,
    describe_labels,
    survey,
)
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
    """Build a corruption benchmark from a dataset or from photographs.

    Calling it again with the same `out` resumes, extends or repairs the benchmark. The keyword
    arguments match the flags of `benchmark-builder build`.

    Args:
        dataset: A built-in dataset name such as `lip`, the path of a TOML definition, or `photos`
            for photographs with no labels.
        source: The unpacked dataset, or the folder of photographs. It is never changed.
        out: The folder to write the benchmark to.
        ids: The path of a text file that lists the image ids to use instead of the split's.
        limit: Use only this many images, taken from the start of the sorted ids.
        corruptions: The corruptions, or groups such as `blur`, to build. By default, all 16.
        severities: The severities to build, from 1 to 5. By default, all five.
        extras: Corruptions to add to the paper's: `low_light`, `chat_compression`, `zoom_blur`,
            `pixelate`, `elastic_transform`, or your own as `file.py:function`.
        labels_only: Write the labels but no images. That is enough for `evaluator.score`.
        max_side: The maximum length of the longer side, in pixels. Larger images and their labels
            are scaled down before they are corrupted. The default is 512 for `photos`, and no
            limit otherwise.
        seed: The seed for the random corruptions.
        encoding: The file format of the corrupted images: `jpeg` or `png`.
        jpeg_quality: The JPEG quality of the corrupted images, from 1 to 100. By default, 95.
        exif: Whether to `apply` or `ignore` the EXIF rotation of images that have one. For
            `photos`, the default is `apply`.
        palette: How to read colour labels: the name or file of a palette, `grey` or `indices`.
        allow_truncated: Accept JPEG files that are truncated.
        skip_damaged: For `photos`, leave out and list the files that cannot be read.
        container: How to store the images: `folders`, `hdf5`, or `on-demand`, which generates each
            corrupted image when it is read.
        engine: `fast` for the built-in kernels, or `imagecorruptions` to use that package.
        jobs: The number of worker processes. By default, all cores are used.
        shard: Do only one part of the work, such as `0/4` for the first of four parts. When all
            parts are done, call `build` without `shard` to finish the benchmark.
        scheduler: The address of a Dask cluster to build on.
        dry_run: Check the source files and the free disk space, and write nothing.

    Returns:
        The finished benchmark, or None after a dry run or a shard.

    Raises:
        InputError: If an option is invalid, if source files are missing or invalid, or if `out` has
            other content or too little disk space.

    Examples:
        >>> bench = benchmark_builder.build("lip", source="LIP", out="LIP-C")
    """
    definition = PHOTOS if dataset == PHOTOS.name else load_dataset(dataset)
    if not definition.has_labels:
        if labels_only or palette:
            raise InputError("Photographs have no labels: leave out labels_only and palette.")
        exif = exif or "apply"
        max_side = DEFAULT_MAX_SIDE if max_side is None else max_side
    elif skip_damaged:
        raise InputError(
            "--skip-damaged works only for unlabelled photographs. To leave images out of a "
            "labelled dataset, list the images to keep with --ids."
        )
    added = parse_extras(extras)
    functions = {name: function for name, function in added.items() if function}
    conditions = select_conditions(corruptions, severities)
    conditions += select_conditions(added, severities, list(added))[1:]
    settings = _settings(engine, seed, encoding, jpeg_quality, max_side)
    check_choice("container", container, get_args(Container))
    if container == ON_DEMAND and engine != "fast":
        raise InputError(
            "The on-demand container needs the fast engine, because only that engine gives the "
            "same pixels each time. Use the fast engine, or choose another container."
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
            examples = _select_photographs(find_photographs(Path(source)), id_list, limit)
        found = survey(examples, definition, load_options, jobs, problems)
        is_published = split_kind(definition.benchmark, [s.id for s in examples]) == "standard"
        if not (is_published or is_builtin(definition)):
            found.files = counted_files(found.files, definition)
        _warn_of_large_images(found.files, definition)
    if engine != "fast":
        warn(
            "The pixels of the imagecorruptions engine vary with the installed library versions, "
            "so other builds of this benchmark may differ."
        )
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
    unstored = [
        c.name
        for c in conditions
        if container == ON_DEMAND and _is_builtin_corruption(c, functions)
    ]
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
        note(f"{shrunk:,} images are shrunk to {max_side:,} px on the longer side.")
    if definition.has_labels and str(dataset) not in builtin_datasets():
        describe_labels(found, definition)
    if functions:
        note(
            f"The labels stay as they are, so {', '.join(functions)} must not move, turn or crop "
            "the picture."
        )
    if engine != "fast":
        load_package()
    if kernels := [
        c.corruption for c in conditions if _is_builtin_corruption(c, functions) and not unstored
    ]:
        note("Checking the kernels; a new installation first compiles them, in half a minute.")
        check_known_answers(kernels)
    assembly.check_destination(_estimate_sizes(found.files, production, names))
    return None if dry_run else assembly.run()


def _select_photographs(
    photographs: list[Example], ids: Path | None, limit: int | None
) -> list[Example]:
    """Return the photographs that the id list names, or all of them, up to `limit`."""
    check_limit(limit)
    by_id = {example.id: example for example in photographs}
    listed = sorted(map(composed, read_ids([ids]))) if ids else list(by_id)
    if unknown := [image_id for image_id in listed if image_id not in by_id]:
        raise InputError(
            f"No photograph has the id {first_few(unknown)}. An example of a valid id is "
            f"{photographs[0].id}."
        )
    return [by_id[image_id] for image_id in listed[:limit]]


def _warn_of_large_images(files: list[SourceImage], dataset: Dataset) -> None:
    """Warn if the images are so large that blurs, whose radii are in pixels, have little effect."""
    typical = statistics.median_low(max(file.size) for file in files)
    split = split_kind(dataset.benchmark, [file.example.id for file in files])
    is_published = split == "standard" or dataset.name == "cityscapes"
    if typical > LARGE_SIDE and not (is_published or files[0].max_side):
        warn_about_scores(
            f"The benchmark's images are about {typical:,} px long. A blur's radius is in pixels, "
            "so blurs degrade these images far less than they degrade LIP-C's. "
            f"`benchmark-builder build --max-side {DEFAULT_MAX_SIDE}` shrinks the images first."
        )


def _is_builtin_corruption(condition: Condition, user_functions: Collection[str]) -> bool:
    """Return whether a condition is a built-in corruption, and not clean or a user's function.

    Only built-in corruptions can be on demand, because reading a benchmark never runs user code.
    """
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
        raise InputError(
            f"The shard {text!r} must have the form I/N, with I less than N. Shards count from 0, "
            "so four shards are 0/4 to 3/4."
        )
    return Shard(int(match[1]), int(match[2]))


def _estimate_sizes(
    surveyed: list[SourceImage], production: Production, names: list[str]
) -> dict[str, int]:
    """Estimate each collection's size in bytes, by encoding a few images of median size."""
    by_size = sorted(surveyed, key=lambda source: source.pixels)
    chosen = by_size[len(by_size) // 2 :][: min(SIZE_SAMPLES, len(by_size) // 256 + 1)]
    scale = sum(source.pixels for source in surveyed) / sum(source.pixels for source in chosen)
    quick = replace(production, settings=production.settings.model_copy(update={"engine": "fast"}))
    sizes = dict.fromkeys(names, 0)
    for source in chosen:
        for name, file in zip(names, quick(source, names), strict=True):
            sizes[name] += round(len(file.data) * scale)
    return sizes
