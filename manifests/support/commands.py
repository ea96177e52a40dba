"""What the three command-line programs share: error reporting and common options."""

import errno
import io
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from manifests.support.errors import InputError, InputWarning, command_flags

EXTRA_BY_MODULE = {
    "torch": "torch",
    "safetensors": "torch",
    "huggingface_hub": "torch",
    "pooch": "torch",
    "tensorboard": "torch",
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "onnxscript": "onnx",
    "transformers": "transformers",
    "timm": "timm",
    "distributed": "dask",
}
INTERRUPTED = 130

EXISTING_PATH = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
OUTPUT_FOLDER = click.Path(file_okay=False, path_type=Path)


class Command(click.Command):
    """A command that refuses a repeated option, and whose messages name only its own flags."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            # click would keep the last value, and silently drop the others.
            if (
                count > 1
                and isinstance(option, click.Option)
                and not (option.multiple or option.is_flag)
            ):
                hint = " Separate its values by commas." * isinstance(option.type, CommaList)
                ctx.fail(f"{option.opts[0]} is given {count} times, and may be given once.{hint}")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        token = command_flags.set([flag for option in self.params for flag in option.opts])
        try:
            return super().invoke(ctx)
        finally:
            command_flags.reset(token)


class Program(click.Group):
    """A group of commands with `--version`, `-h` and plain messages."""

    command_class = Command

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["context_settings"] = {
            "help_option_names": ["-h", "--help"],
            "show_default": True,
            "max_content_width": 100,
        }
        super().__init__(*args, **kwargs)
        click.version_option(package_name="human-parsing-c")(self)

    def invoke(self, ctx: click.Context) -> Any:
        with plain_messages():
            return super().invoke(ctx)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows has a legacy code page
        return super().main(*args, **kwargs)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Show a warning as one line, and a fault of the user's as a message and an exit status."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", InputWarning)
            warnings.showwarning = _show_warning
            yield
    except InputError as error:
        raise click.ClickException(str(error)) from error
    except BrokenPipeError:
        raise
    except OSError as error:
        raise click.ClickException(_explain(error)) from error
    except ModuleNotFoundError as error:
        extra = EXTRA_BY_MODULE.get(error.name or "")
        if extra is None:
            raise
        install = f"pip install 'human-parsing-c[{extra}]'"
        raise click.ClickException(f"This needs {error.name}: run {install}.") from error
    except KeyboardInterrupt:
        click.echo("\nInterrupted. Run the same command again to finish.", err=True)
        raise click.exceptions.Exit(INTERRUPTED) from None


@contextmanager
def mistakes_exit_with_two() -> Iterator[None]:
    """Keep exit status 1 for a command's verdict. Errors get 2, as click's usage errors do."""
    try:
        with plain_messages():
            yield
    except click.ClickException as error:
        raise _Mistake(error.message) from error


class _Mistake(click.ClickException):
    exit_code = click.UsageError.exit_code


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


def _explain(error: OSError) -> str:
    message = f"{error.filename}: {error.strerror}." if error.strerror else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        message += " Free some space, then run the same command again."
    return message


class CommaList(click.ParamType):
    """`a,b,c` as a list of another parameter type."""

    name = "list"

    def __init__(self, item: click.ParamType = click.STRING) -> None:
        self.item = item

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return [self.item.convert(part.strip(), param, ctx) for part in value.split(",")]


jobs_option = click.option(
    "--jobs", type=click.IntRange(min=1), metavar="N", help="Worker processes. [default: all cores]"
)
device_option = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:1 or mps.")
weights_option = click.option(
    "--weights",
    type=EXISTING_PATH,
    help="The checkpoint for a file.py:factory, or your copy of a download.",
)
weights_key_option = click.option(
    "--weights-key", metavar="KEY", help="The key or prefix of the weights in the checkpoint."
)
preprocessing_option = click.option(
    "--preprocessing", type=EXISTING_FILE, help="A TOML file with the input's settings."
)
exif_option = click.option(
    "--exif", type=click.Choice(["apply", "ignore"]), help="What to do with an EXIF rotation."
)
truncated_option = click.option(
    "--allow-truncated", is_flag=True, help="Accept and list JPEGs that are cut short."
)
label_palette_option = click.option(
    "--palette", metavar="P", help="Of colour labels: voc, lip, mman, grey, indices, or a file."
)
corruptions_option = click.option(
    "--corruptions", type=CommaList(), metavar="A,B", help="Only these corruptions or groups."
)
severities_option = click.option(
    "--severities",
    type=CommaList(click.Choice([1, 2, 3, 4, 5])),
    metavar="1,3",
    help="Only these severities.",
)
