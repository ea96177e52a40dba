"""Notes and progress. They go through the logger `human_parsing_c`, at the level INFO.

A program that has not set up logging sees them on standard error.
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
    """Tell the user something that needs no action."""
    if _goes_to_console():
        _console.print(message)
    else:
        logger.info(message)


def _goes_to_console() -> bool:
    """Tell whether one of our commands is running, or a program that has not set up logging."""
    if command_flags.get() is not None:  # a model's own code may set up the root logger
        return True
    is_untouched = not (logger.level or logging.root.manager.disable)
    is_untouched &= logging.root.level == logging.WARNING
    # Python's default level would hide the progress of a long job, so it does not count as "off".
    level = logging.WARNING if is_untouched else logging.INFO
    return not logger.hasHandlers() and logger.isEnabledFor(level)


@functools.cache
def note_once(message: str) -> None:
    note(message)


def format_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield `advance(steps)`. A terminal gets a bar; a log gets a line twice a minute."""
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
