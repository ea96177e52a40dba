"""The `benchmark-builder` program, whose commands parse options, call the library and print."""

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
    "--seed", type=click.IntRange(min=0), default=0, help="The seed of the random corruptions."
)
engine_option = click.option(
    "--engine",
    type=click.Choice(["fast", "imagecorruptions"]),
    default="fast",
    help="The implementation of the corruptions: the built-in one, or the slow original package.",
)


@click.group(cls=Program)
def main() -> None:
    """Build and verify corruption benchmarks.

    A benchmark can be made from a dataset such as LIP, ATR or Pascal-Person-Part, from your own
    dataset, or from a folder of photographs.
    """


@main.command(
    sections={
        "Input and output": "--source --out --container --labels-only --dry-run",
        "Which images": "--ids --limit --max-side",
        "Which corruptions": "--corruptions --severities --extras --seed --encoding --jpeg-quality "
        "--engine",
        "Unusual source files": "--exif --palette --allow-truncated --skip-damaged",
        "Parallel work": "--jobs --shard --scheduler",
    }
)
@click.argument("dataset")
@click.option(
    "--source",
    type=EXISTING_PATH,
    required=True,
    help="The folder of the unpacked dataset, or of your photographs.",
)
@click.option(
    "--out", type=OUTPUT_FOLDER, required=True, help="The folder to write the benchmark to."
)
@click.option(
    "--ids", type=EXISTING_FILE, help="A file of image ids to use instead of the test split."
)
@click.option(
    "--limit", type=click.IntRange(min=1), metavar="N", help="Use only the first N images."
)
@corruptions_option
@severities_option
@click.option(
    "--extras",
    type=CommaList(),
    metavar="A,B",
    callback=lambda _, __, value: value or (),
    help="Add these extra corruptions: low_light, chat_compression, zoom_blur, pixelate, "
    "elastic_transform, or your own file.py:function.",
)
@click.option(
    "--labels-only",
    is_flag=True,
    help="Write only the labels, which are all that `evaluator score` needs.",
)
@click.option(
    "--max-side",
    type=click.IntRange(min=1),
    metavar="N",
    help="Shrink each image to at most N px on its longer side before corrupting it. "
    "[default: 512 for photos]",
)
@seed_option
@click.option(
    "--encoding",
    type=click.Choice(["jpeg", "png"]),
    default="jpeg",
    help="The file format of the corrupted images. PNG is lossless, and much larger.",
)
@click.option(
    "--jpeg-quality",
    type=click.IntRange(1, 100),
    metavar="Q",
    help="The quality of the JPEG files. [default: 95]",
)
@exif_option
@label_palette_option
@truncated_option
@click.option("--skip-damaged", is_flag=True, help="Leave out the photographs that cannot be read.")
@click.option(
    "--container",
    type=CONTAINERS,
    default="folders",
    help="How to store the corrupted images: as files in folders, in one HDF5 file for each "
    "condition, or not at all, so that they are made on demand when they are read.",
)
@engine_option
@jobs_option
@click.option(
    "--shard",
    metavar="I/N",
    help="Build only part I of N, counting from 0. When all parts are done, run the command "
    "without --shard.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Build on the Dask cluster at this address.")
@click.option(
    "--dry-run",
    is_flag=True,
    help="Check the source files and the free disk space, and write nothing.",
)
def build(**options: Any) -> None:
    """Build a benchmark from a dataset or from photographs.

    DATASET is lip, atr, pascal-person-part, cihp, ccp, voc2012, cityscapes, ade20k, or the TOML
    file that describes your own dataset. The first four also come with merged classes, such as
    lip-person and lip-groups. Use the word `photos` for a folder of photographs with no labels.

    Run the command again to continue an interrupted build, add conditions or repair damaged files.

    \b
    Examples:
      benchmark-builder build lip --source LIP --out LIP-C
      benchmark-builder build photos --source photos --out Photos-C --container on-demand
    """
    if benchmark := benchmark_builder.build(**options):
        _print_info(benchmark)
    elif options["dry_run"]:
        click.echo("The source and the disk are ready. Nothing was written.")
    else:
        click.echo(f"Shard {options['shard']} is done. When all are, run this without --shard.")


@main.command()
@bench_argument
@click.option("--quick", is_flag=True, help="Check only the names and sizes of the files.")
@click.option(
    "--against",
    type=EXISTING_PATH,
    help="Also compare the benchmark with this manifest.json from another build.",
)
@jobs_option
def verify(bench: Path, **options: Any) -> None:
    """Check a benchmark's files against its checksums.

    BENCH is the benchmark's folder. The command lists every missing, changed or unexpected file,
    and exits with status 1 if there is any.

    \b
    Example:
      benchmark-builder verify LIP-C
    """
    findings = manifests.verify(bench, **options)
    for finding in findings:
        click.echo(finding)
    if findings:
        raise click.ClickException(
            f"Problems found: {len(findings):,}. Run the build again to repair missing and "
            "changed files."
        )
    checked = "has all its files, of the right total size" if options["quick"] else "is intact"
    summary = manifests.open_benchmark(bench).info()
    reference = f" ({summary['reference']})" if summary["reference"] else ""
    click.echo(f"{bench} {checked}: {summary['id']}{reference}")


@main.command()
@bench_argument
@click.option("--json", "as_json", is_flag=True, help="Print the description as JSON.")
@click.option(
    "--as-reference",
    is_flag=True,
    help="Print the digests in the form in which they are contributed as a reference.",
)
def info(bench: Path, as_json: bool, as_reference: bool) -> None:
    """Print a benchmark's id, digest and contents.

    \b
    Example:
      benchmark-builder info LIP-C
    """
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
@click.option(
    "--source",
    type=EXISTING_PATH,
    help="The original dataset, for any ids, labels or clean images that DIR lacks.",
)
@click.option(
    "--out",
    type=OUTPUT_FOLDER,
    help="Copy the images to this folder, and leave DIR as it is. [default: no copy]",
)
@exif_option
@label_palette_option
@truncated_option
@jobs_option
def adopt(**options: Any) -> None:
    """Turn corrupted images that were made elsewhere into a benchmark.

    DIR must have the paper's folder layout, as the authors' own LIP-C does. DATASET is the dataset
    that it was made from. The command checks the files and adds a manifest, but changes no image.

    \b
    Example:
      benchmark-builder adopt lip downloads/LIP-C --source LIP
    """
    _print_info(benchmark_builder.adopt(**options))


@main.command()
@bench_argument
@click.option("--container", type=CONTAINERS, required=True, help="How the copy stores its images.")
@click.option("--out", type=OUTPUT_FOLDER, required=True, help="The folder to write the copy to.")
@jobs_option
def convert(bench: Path, **options: Any) -> None:
    """Copy a benchmark into another container.

    The copy has the same id and the same images.

    \b
    Example:
      benchmark-builder convert LIP-C --container hdf5 --out LIP-C-hdf5
    """
    _print_info(benchmark_builder.convert(bench, **options))


@main.command()
@click.argument("image", type=EXISTING_FILE)
@click.option("--out", type=OUTPUT_FILE, required=True, help="The PNG file to write.")
@corruptions_option
@severities_option
@seed_option
@engine_option
def preview(image: Path, **options: Any) -> None:
    """Draw one image under each corruption and severity.

    \b
    Example:
      benchmark-builder preview photo.jpg --out sheet.png
    """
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
