"""Notes and progress reports, which go to the logger `human_parsing_c` at the level INFO.

They are printed on standard error instead if the program has not set up logging.
"""

import functools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from manifests.support.errors import command_flags

SECONDS_TO_FIRST_LOG_LINE = 5
SECONDS_BETWEEN_LOG_LINES = 30

logger = logging.getLogger("human_parsing_c")
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(message: str) -> None:
    """Print or log an informational message that needs no action from the user."""
    if _goes_to_console():
        _console.print(message)
    else:
        logger.info(message)


def _goes_to_console() -> bool:
    """Return whether messages should be printed on standard error instead of being logged.

    They are printed while one of this package's commands runs, and in a program that has not set up
    logging.
    """
    if command_flags.get() is not None:  # a model's own code may set up the root logger
        return True
    is_untouched = not (logger.level or logging.root.manager.disable)
    is_untouched &= logging.root.level == logging.WARNING
    # Python's default level would hide the progress of a long job, so it does not count as "off".
    level = logging.WARNING if is_untouched else logging.INFO
    return not logger.hasHandlers() and logger.isEnabledFor(level)


@functools.cache
def note_once(message: str) -> None:
    """Show an informational message, unless this process has already shown it through this call."""
    note(message)


def format_bytes(count: float) -> str:
    """Format a byte count in decimal units, such as `1.5 GB`."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Report the progress of a job, and yield a function `advance(steps)` that updates it.

    A terminal shows a progress bar. Otherwise, a line is logged at most twice a minute.
    """
    if not (_goes_to_console() and _console.is_terminal):
        yield _log_lines(description, total)
        return
    columns = [TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()]
    with Progress(*columns, TimeRemainingColumn(), "left", console=_console, transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda steps: bar.advance(task, steps)


def _log_lines(description: str, total: int) -> Callable[[int], None]:
    started = time.monotonic()
    printed = started - SECONDS_BETWEEN_LOG_LINES + SECONDS_TO_FIRST_LOG_LINE
    done = 0

    def advance(steps: int) -> None:
        nonlocal done, printed
        done += steps
        now = time.monotonic()
        if done and now - printed >= SECONDS_BETWEEN_LOG_LINES:
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            note(f"{description}: {done:,} of {total:,}, {left} left")
            printed = now

    return advance
