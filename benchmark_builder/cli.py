"""The `benchmark-builder` command."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import benchmark_builder
import manifests
from manifests.support.commands import (
    EXISTING_FILE,
    EXISTING_PATH,
    OUTPUT_FILE,
    OUTPUT_FOLDER,
    CommaList,
    Program,
    corruptions_option,
    exif_option,
    jobs_option,
    label_palette_option,
    severities_option,
    truncated_option,
)

if TYPE_CHECKING:
    from manifests import Benchmark

CONTAINERS = click.Choice(["folders", "hdf5", "on-demand"])

bench_argument = click.argument("bench", type=EXISTING_PATH)
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="Seed of the random corruptions."
)
engine_option = click.option(
    "--engine",
    type=click.Choice(["fast", "imagecorruptions"]),
    default="fast",
    help="Our kernels, or the slow original package.",
)


@click.group(cls=Program)
def main() -> None:
    """Build and check corrupted benchmarks: LIP-C, ATR-C, Pascal-Person-Part-C and your own."""


@main.command()
@click.argument("dataset")
@click.option(
    "--source", type=EXISTING_PATH, required=True, help="The unpacked download, or the photographs."
)
@click.option("--out", type=OUTPUT_FOLDER, required=True, help="The benchmark's folder.")
@click.option("--ids", type=EXISTING_FILE, help="A list of ids to use instead of the split's.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the first N ids.")
@corruptions_option
@severities_option
@click.option(
    "--extras",
    type=CommaList(),
    metavar="A,B",
    callback=lambda _, __, value: value or (),
    help="Also low_light, chat_compression, zoom_blur, pixelate, elastic_transform, or your own "
    "file.py:function.",
)
@click.option("--labels-only", is_flag=True, help="No images: enough for `evaluator score`.")
@click.option(
    "--max-side",
    type=click.IntRange(min=1),
    metavar="N",
    help="Shrink larger images to N px before corrupting them. [default: 512 for photos]",
)
@seed_option
@click.option(
    "--encoding",
    type=click.Choice(["jpeg", "png"]),
    default="jpeg",
    help="PNG keeps all of the noise, at three times the size.",
)
@click.option("--jpeg-quality", type=click.IntRange(1, 100), metavar="Q", help="[default: 95]")
@exif_option
@label_palette_option
@truncated_option
@click.option(
    "--skip-damaged", is_flag=True, help="For photos: leave out the files that cannot be read."
)
@click.option(
    "--container",
    type=CONTAINERS,
    default="folders",
    help="hdf5: a file per condition. on-demand: images are made when they are read.",
)
@engine_option
@jobs_option
@click.option("--shard", metavar="I/N", help="Do part I of N, from 0. Finish without --shard.")
@click.option("--scheduler", metavar="ADDRESS", help="Build on this Dask cluster.")
@click.option("--dry-run", is_flag=True, help="Check the source and the disk, and write nothing.")
def build(**options: Any) -> None:
    """Build a benchmark. Run it again to resume, mend or extend it.

    DATASET is lip, atr, pascal-person-part, cihp, ccp, voc2012, cityscapes, ade20k, or the path of
    your own TOML file. The first four also have merged classes, such as lip-person and lip-groups.
    `photos` takes a folder of photographs with no labels.
    """
    if benchmark := benchmark_builder.build(**options):
        _print_info(benchmark)
    elif options["dry_run"]:
        click.echo("The source and the disk are ready. Nothing was written.")
    else:
        click.echo(f"Shard {options['shard']} is done. When all are, run this without --shard.")


@main.command()
@bench_argument
@click.option("--quick", is_flag=True, help="Check names and sizes, and read no image.")
@click.option("--against", type=EXISTING_PATH, help="Also compare with this manifest.")
@jobs_option
def verify(bench: Path, **options: Any) -> None:
    """List every missing, changed and unexpected file."""
    findings = manifests.verify(bench, **options)
    for finding in findings:
        click.echo(finding)
    if findings:
        raise click.ClickException(
            f"{len(findings):,} found. Running the build again mends missing and changed files."
        )
    checked = "has all its files, of the right total size" if options["quick"] else "is intact"
    summary = manifests.open_benchmark(bench).info()
    reference = f" ({summary['reference']})" if summary["reference"] else ""
    click.echo(f"{bench} {checked}: {summary['id']}{reference}")


@main.command()
@bench_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--as-reference", is_flag=True, help="Print the digests, to contribute them.")
def info(bench: Path, as_json: bool, as_reference: bool) -> None:
    """Print a benchmark's id, digest and contents."""
    benchmark = manifests.open_benchmark(bench)
    if as_reference:
        from manifests import references

        click.echo(references.as_reference(benchmark.manifest))
    elif as_json:
        click.echo(json.dumps(benchmark.info(), indent=2))
    else:
        _print_info(benchmark)


@main.command()
@click.argument("dataset")
@click.argument("folder", metavar="DIR", type=EXISTING_PATH)
@click.option("--source", type=EXISTING_PATH, help="The download, for whatever DIR lacks.")
@click.option("--out", type=OUTPUT_FOLDER, help="Copy the set here. [default: adopt it in place]")
@exif_option
@label_palette_option
@truncated_option
@jobs_option
def adopt(**options: Any) -> None:
    """Give a manifest to a set in the paper's layout, such as the authors' LIP-C."""
    _print_info(benchmark_builder.adopt(**options))


@main.command()
@bench_argument
@click.option("--container", type=CONTAINERS, required=True, help="The container to write.")
@click.option("--out", type=OUTPUT_FOLDER, required=True, help="The copy's folder.")
@jobs_option
def convert(bench: Path, **options: Any) -> None:
    """Copy a benchmark into another container, with the same id and files."""
    _print_info(benchmark_builder.convert(bench, **options))


@main.command()
@click.argument("image", type=EXISTING_FILE)
@click.option("--out", type=OUTPUT_FILE, required=True, help="The PNG sheet to write.")
@corruptions_option
@severities_option
@seed_option
@engine_option
def preview(image: Path, **options: Any) -> None:
    """Draw the corruptions of one image on a sheet."""
    from benchmark_builder.preview import write_preview

    write_preview(image, **options)
    click.echo(options["out"])


def _print_info(benchmark: "Benchmark") -> None:
    from manifests.support.console import format_bytes

    summary = benchmark.info()
    summary["bytes"] = format_bytes(summary["bytes"])
    summary["reproducible"] = "yes" if summary["reproducible"] else "no: other builds may differ"
    if functions := summary.pop("user_corruptions"):
        summary["your own"] = f"{', '.join(functions)}: we cannot vouch for these pixels"
    for key, value in summary.items():
        if value is not None:
            click.echo(f"{key:13}{value}")
