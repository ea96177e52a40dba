"""Exceptions and warnings for problems in the user's input, and helpers for their messages."""

import difflib
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

NAMED_EXAMPLES = 5
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")

# The flags of the command that is running. The value is None in a call from Python.
command_flags: ContextVar[Collection[str] | None] = ContextVar("command_flags", default=None)
_recorders: ContextVar[tuple[list[str], ...]] = ContextVar("recorders", default=())


class InputError(ValueError):
    """An error in the input or options that the user can fix.

    The commands print its message without a traceback.

    Examples:
        >>> try:
        ...     manifests.open_benchmark("nowhere")
        ... except manifests.InputError as error:
        ...     print(error)
    """


class InputWarning(UserWarning):
    """A warning about input that can be used, but is probably not what the user meant.

    Examples:
        >>> warnings.simplefilter("error", manifests.InputWarning)
    """


class FileError(InputError):
    """An input error that concerns one file.

    `cause` has the same text for every file with the same kind of problem, so that errors can be
    grouped by it. `example` has the file's name and any detail that is specific to the file.
    """

    def __init__(self, cause: str, file: object, detail: str = "") -> None:
        super().__init__(cause, str(file), detail)
        self.cause = cause
        self.example = f"{file} ({detail})" if detail else str(file)

    def __str__(self) -> str:
        return f"{self.example}: {self.cause}"


class Problems:
    """A collector that groups file errors by cause, so that one message can report all of them."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._examples: dict[str, list[str]] = {}

    def __len__(self) -> int:
        return sum(self._counts.values())

    def add(self, error: FileError) -> None:
        """Count a file error under its cause, and keep the first few files as examples."""
        self._record(error.cause, 1, [error.example])

    def listing(self) -> str:
        """Return indented text that lists each cause with its count and a few example files."""
        lines = []
        for cause, count in self._counts.items():
            lines.append(f"  {count:,} × {cause}")
            lines += [f"      {example}" for example in self._examples[cause]]
            if count > NAMED_EXAMPLES:
                lines.append(f"      and {count - NAMED_EXAMPLES:,} more")
        return "\n".join(lines)

    def merge(self, other: "Problems") -> None:
        """Add the errors from another collector to this one."""
        for cause, count in other._counts.items():
            self._record(cause, count, other._examples[cause])

    def _record(self, cause: str, count: int, examples: list[str]) -> None:
        self._counts[cause] = self._counts.get(cause, 0) + count
        self._examples[cause] = (self._examples.get(cause, []) + examples)[:NAMED_EXAMPLES]

    def refuse(self, headline: str, remedy: str = "") -> None:
        """Raise one `InputError` that lists all collected errors, or do nothing if there are none.

        The message starts with `headline` and ends with `remedy`.
        """
        if self:
            raise InputError(f"{headline}:\n{self.listing()}\n{remedy}".rstrip())


def warn(message: str) -> None:
    """Issue an `InputWarning` with the given message."""
    warnings.warn(message, InputWarning, stacklevel=3)


def warn_about_scores(message: str) -> None:
    """Warn of something that may affect scores, and record it for the benchmark or result file.

    Every active `recording_warnings` block receives the message. Users share the files that store
    it, so the message must not name any folder.
    """
    for recorded in _recorders.get():
        if message not in recorded:
            recorded.append(message)
    warnings.warn(message, InputWarning, stacklevel=3)


@contextmanager
def recording_warnings() -> Iterator[list[str]]:
    """Yield a list that collects the messages passed to `warn_about_scores` inside the block."""
    recorded: list[str] = []
    token = _recorders.set((*_recorders.get(), recorded))
    try:
        yield recorded
    finally:
        _recorders.reset(token)


def advice(text: str, otherwise: str = "") -> str:
    """Return `text` if the running command has every `--flag` that it mentions, else `otherwise`.

    Code that several commands share uses this for hints, so that a message never suggests a flag
    that the command lacks. When no command is running, as in a call from Python, `text` is
    returned.
    """
    flags = command_flags.get()
    return text if flags is None or set(FLAG.findall(text)) <= set(flags) else otherwise


def first_few(items: Sequence[object]) -> str:
    """Join the first five items for a message and count the rest: `a, b, c, d, e and 7 more`."""
    named = ", ".join(str(item) for item in items[:NAMED_EXAMPLES])
    rest = len(items) - NAMED_EXAMPLES
    return f"{named} and {rest:,} more" if rest > 0 else named


def unknown_choice(kind: str, given: object, choices: Iterable[object]) -> InputError:
    """Return an `InputError` for an invalid choice, listing the options and the closest match."""
    names = [str(choice) for choice in choices]
    nearest = difflib.get_close_matches(str(given).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]}?" if nearest and not nearest[0].isdigit() else ""
    return InputError(f"Unknown {kind} {given!r}.{hint} Choose from: {', '.join(names)}.")


def check_choice(kind: str, given: object, choices: Iterable[object]) -> None:
    """Raise `InputError` unless `given` is one of `choices`. `kind` names it in the message."""
    choices = list(choices)
    if given not in choices:
        raise unknown_choice(kind, given, choices)
