"""Copy a benchmark into the other container."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import get_args

from benchmark_builder.writing.assembly import Assembly
from benchmark_builder.writing.writers import File
from manifests.benchmark import Benchmark, content_hash, open_benchmark
from manifests.manifest import Container
from manifests.support.errors import InputError, check_choice


def convert(
    benchmark: str | Path | Benchmark,
    *,
    container: Container,
    out: str | Path,
    jobs: int | None = None,
) -> Benchmark:
    """Write the same files, with the same id and digest, to `out`. The original stays."""
    check_choice("container", container, get_args(Container))
    original, folder = open_benchmark(benchmark), Path(out).absolute()
    if folder.resolve().is_relative_to(original.path.resolve()):
        raise InputError(f"--out must be a folder outside {original.path}.")
    manifest = original.manifest
    assembly = Assembly(
        folder,
        manifest.description,
        container,
        list(manifest.collections),
        partial(_copy, original),
        original.ids,
        jobs=jobs,
        expected=manifest.digests,
    )
    assembly.check_destination({name: c.bytes for name, c in manifest.collections.items()})
    return assembly.complete()


def _copy(original: Benchmark, image_id: str, names: Sequence[str]) -> Iterator[File]:
    for name in names:
        data = original.read(image_id, name)
        suffix = original.manifest.collections[name].file_name(image_id).removeprefix(image_id)
        yield File(data, suffix, content_hash(data, name, f"{name}/{image_id}"))
