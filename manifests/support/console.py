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

SECONDS_TO_FIRST_LOG_LINE = 5
SECONDS_BETWEEN_LOG_LINES = 30

logger = logging.getLogger("human_parsing_c")
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _DefaultHandler(logging.Handler):
    """Prints a message on standard error, unless a handler of the caller's will receive it."""

    @property
    def is_in_charge(self) -> bool:
        return logger.handlers == [self] and not (logger.propagate and logging.root.handlers)

    def emit(self, record: logging.LogRecord) -> None:
        if self.is_in_charge:
            _console.print(record.getMessage())


_default_handler = _DefaultHandler()
logger.addHandler(_default_handler)
logger.setLevel(logger.level or logging.INFO)  # the caller may have set it before importing us


def note(message: str) -> None:
    """Tell the user something that needs no action."""
    logger.info(message)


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
    is_shown = logger.isEnabledFor(logging.INFO) and _default_handler.is_in_charge
    if not (is_shown and _console.is_terminal):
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
