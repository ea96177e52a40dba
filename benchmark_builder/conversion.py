"""Copy a benchmark into another container."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import get_args

from benchmark_builder.writing.assembly import Assembly
from manifests.benchmark import Benchmark, content_hash, open_benchmark, read_members
from manifests.conditions import CLEAN
from manifests.imaging.images import PNG_SIGNATURE
from manifests.manifest import ON_DEMAND, Container, with_labels
from manifests.support.errors import InputError, check_choice
from manifests.variants import File


def convert(
    benchmark: str | Path | Benchmark,
    *,
    container: Container,
    out: str | Path,
    jobs: int | None = None,
) -> Benchmark:
    """Copy a benchmark into another container, keeping its id, images and labels the same.

    Args:
        benchmark: The benchmark to copy, or the path of its folder. It is not changed.
        container: The container of the copy: `folders`, `hdf5` or `on-demand`.
        out: The folder to write the copy to. It must be outside the original's folder.
        jobs: The number of worker processes. By default, all cores are used.

    Returns:
        The new copy of the benchmark.

    Raises:
        InputError: If the original's files do not match its manifest, if `out` cannot be used, or
            if `on-demand` is requested for a benchmark that the `fast` engine did not build.

    Examples:
        >>> packed = benchmark_builder.convert("LIP-C", container="hdf5", out="LIP-C-hdf5")
    """
    check_choice("container", container, get_args(Container))
    original = open_benchmark(benchmark)
    folder = Path(out).absolute()
    if folder.resolve().is_relative_to(original.path.resolve()):
        raise InputError(f"--out must be a folder outside {original.path}.")
    manifest = original.manifest
    unstored = []
    if container == ON_DEMAND:
        if not manifest.description.reproducible:
            raise InputError(
                f"{original.path} was not built with the fast engine, so its images cannot be "
                "generated on demand. Choose the container folders or hdf5."
            )
        kept = [CLEAN.name, *manifest.user_corruptions]
        unstored = [c.name for c in manifest.conditions if c.corruption not in kept]
    names = with_labels(
        original.dataset, (c.name for c in manifest.conditions if c.name not in unstored)
    )
    assembly = Assembly(
        folder,
        manifest.description,
        container,
        names,
        partial(_copy, original),
        original.ids,
        jobs=jobs,
        expected=manifest.digests,
        on_demand=unstored,
        user_corruptions=manifest.user_corruptions,
    )
    assembly.check_destination({name: _size(original, name) for name in names})
    return assembly.complete()


def _size(benchmark: Benchmark, name: str) -> int:
    """Return a collection's size in bytes, estimated from a few images if it is made on demand."""
    if collection := benchmark.manifest.collections.get(name):
        return collection.bytes
    first = benchmark.ids[:4]
    return sum(len(benchmark.read(i, name)) for i in first) * len(benchmark.ids) // len(first)


def _copy(original: Benchmark, image_id: str, names: Sequence[str]) -> Iterator[File]:
    """Yield one image's files for `names`, read from the original benchmark."""
    for name, data in zip(names, read_members(original, image_id, names), strict=True):
        suffix = ".png" if data.startswith(PNG_SIGNATURE) else ".jpg"
        if collection := original.manifest.collections.get(name):
            suffix = collection.file_name(image_id).removeprefix(image_id)
        yield File(data, suffix, content_hash(data, name, f"{name}/{image_id}"))
