"""The error reporting, help layout and options that the three command-line programs share."""

import errno
import io
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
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
    """A command that refuses a repeated option, and whose messages name only its own flags.

    Args:
        sections: The headings of `--help`, each with the flags that it lists, separated by spaces.
            The remaining options are listed last.
    """

    def __init__(
        self, *args: Any, sections: Mapping[str, str] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.sections = sections or {}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the options into the help text, under the heading of each section."""
        rows = {
            option.opts[0]: row
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx))
        }
        for heading, flags in self.sections.items():
            with formatter.section(heading):
                formatter.write_dl([rows.pop(flag) for flag in flags.split()])
        with formatter.section("Other options" if self.sections else "Options"):
            formatter.write_dl(list(rows.values()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the arguments, and fail if an option that takes one value is given twice."""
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
        """Run the command, and let its messages know which flags they may suggest."""
        token = command_flags.set([flag for option in self.params for flag in option.opts])
        try:
            return super().invoke(ctx)
        finally:
            command_flags.reset(token)


class Program(click.Group):
    """A group of commands that has `--version` and `-h`, and prints errors without a traceback."""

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
        """Run the chosen command, and print its warnings and errors as plain messages."""
        with plain_messages():
            return super().invoke(ctx)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Run the program, with standard output in UTF-8."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows has a legacy code page
        return super().main(*args, **kwargs)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Print each warning as one line, and turn an input error into a message and an exit status."""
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
        raise click.ClickException(f"This command needs {error.name}. Run {install}.") from error
    except KeyboardInterrupt:
        click.echo("\nInterrupted. Run the same command again to finish.", err=True)
        raise click.exceptions.Exit(INTERRUPTED) from None


@contextmanager
def mistakes_exit_with_two() -> Iterator[None]:
    """Make every error exit with status 2, so that status 1 can only mean that a check failed."""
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
    """An option type for comma-separated values, such as `a,b,c`."""

    name = "list"

    def __init__(self, item: click.ParamType = click.STRING) -> None:
        self.item = item

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Split the text at its commas, and convert each part to the type of the items."""
        return [self.item.convert(part.strip(), param, ctx) for part in value.split(",")]


jobs_option = click.option(
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="The number of worker processes. [default: one for each core]",
)
loading_jobs_option = click.option(
    "--jobs",
    type=click.IntRange(min=0),
    metavar="N",
    help="The number of processes that load images. With 0, the main process loads them.",
)
device_option = click.option(
    "--device", default="auto", help="The device to run on: auto, cpu, cuda, cuda:1 or mps."
)
weights_option = click.option(
    "--weights",
    type=EXISTING_PATH,
    help="The checkpoint for a file.py:factory, or your own copy of a named model's download.",
)
weights_key_option = click.option(
    "--weights-key",
    metavar="KEY",
    help="The state-dict key or prefix of the weights in the checkpoint.",
)
preprocessing_option = click.option(
    "--preprocessing",
    type=EXISTING_FILE,
    help="A TOML file that says how to resize and normalise images for the model.",
)
exif_option = click.option(
    "--exif",
    type=click.Choice(["apply", "ignore"]),
    help="Use apply if the labels match the images after their EXIF rotation, and ignore if they "
    "match the pixels as stored.",
)
truncated_option = click.option(
    "--allow-truncated", is_flag=True, help="Accept JPEG files that are cut short, and list them."
)
label_palette_option = click.option(
    "--palette",
    metavar="P",
    help="How colours in the labels map to classes: voc, lip, mman, grey, indices, or a file.",
)
corruptions_option = click.option(
    "--corruptions",
    type=CommaList(),
    metavar="A,B",
    help="Use only these corruptions or groups, such as fog,blur.",
)
severities_option = click.option(
    "--severities",
    type=CommaList(click.Choice([1, 2, 3, 4, 5])),
    metavar="1,3",
    help="Use only these severities, from 1 to 5.",
)
