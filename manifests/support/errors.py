"""How a fault in the user's input is raised, collected and worded."""

import difflib
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

NAMED_EXAMPLES = 5
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")

# The flags of the command that is running. It is None for a caller in Python.
command_flags: ContextVar[Collection[str] | None] = ContextVar("command_flags", default=None)
_recorders: ContextVar[tuple[list[str], ...]] = ContextVar("recorders", default=())


class InputError(ValueError):
    """A fault that the user can mend. Commands print its message without a traceback.

    Example:
        >>> try:
        ...     manifests.open_benchmark("nowhere")
        ... except manifests.InputError as error:
        ...     print(error)
    """


class InputWarning(UserWarning):
    """Input that can be used, but that probably is not what the user meant.

    Example:
        >>> warnings.simplefilter("error", manifests.InputWarning)
    """


class FileError(InputError):
    """A fault of one file. Its `cause` reads the same for every file with this kind of fault."""

    def __init__(self, cause: str, file: object, detail: str = "") -> None:
        super().__init__(cause, str(file), detail)
        self.cause = cause
        self.example = f"{file} ({detail})" if detail else str(file)

    def __str__(self) -> str:
        return f"{self.example}: {self.cause}"


class Problems:
    """Faults counted by cause, so that one message can list all that is wrong."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._examples: dict[str, list[str]] = {}

    def __len__(self) -> int:
        return sum(self._counts.values())

    def add(self, error: FileError) -> None:
        self._record(error.cause, 1, [error.example])

    def listing(self) -> str:
        lines = []
        for cause, count in self._counts.items():
            lines.append(f"  {count:,} × {cause}")
            lines += [f"      {example}" for example in self._examples[cause]]
            if count > NAMED_EXAMPLES:
                lines.append(f"      and {count - NAMED_EXAMPLES:,} more")
        return "\n".join(lines)

    def merge(self, other: "Problems") -> None:
        for cause, count in other._counts.items():
            self._record(cause, count, other._examples[cause])

    def _record(self, cause: str, count: int, examples: list[str]) -> None:
        self._counts[cause] = self._counts.get(cause, 0) + count
        self._examples[cause] = (self._examples.get(cause, []) + examples)[:NAMED_EXAMPLES]

    def refuse(self, headline: str, remedy: str = "") -> None:
        """Raise one error that lists every cause, if there is any."""
        if self:
            raise InputError(f"{headline}:\n{self.listing()}\n{remedy}".rstrip())


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=3)


def warn_about_scores(message: str) -> None:
    """Warn of something that may change scores, and have it stored with the benchmark or result.

    Users share those files, so the message must name no folder.
    """
    for recorded in _recorders.get():
        if message not in recorded:
            recorded.append(message)
    warnings.warn(message, InputWarning, stacklevel=3)


@contextmanager
def recording_warnings() -> Iterator[list[str]]:
    """Yield a list that collects the messages of `warn_about_scores`."""
    recorded: list[str] = []
    token = _recorders.set((*_recorders.get(), recorded))
    try:
        yield recorded
    finally:
        _recorders.reset(token)


def advice(text: str, otherwise: str = "") -> str:
    """Return `text` if the running command has every flag that it names, and else `otherwise`.

    Code that several commands share passes the part of a message that names a flag through this.
    """
    flags = command_flags.get()
    return text if flags is None or set(FLAG.findall(text)) <= set(flags) else otherwise


def first_few(items: Sequence[object]) -> str:
    """`a, b, c, d, e and 7 more`."""
    named = ", ".join(str(item) for item in items[:NAMED_EXAMPLES])
    rest = len(items) - NAMED_EXAMPLES
    return f"{named} and {rest:,} more" if rest > 0 else named


def unknown_choice(kind: str, given: object, choices: Iterable[object]) -> InputError:
    """The error for a value outside a fixed set, with the nearest spelling."""
    names = [str(choice) for choice in choices]
    nearest = difflib.get_close_matches(str(given).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]}?" if nearest and not nearest[0].isdigit() else ""
    return InputError(f"Unknown {kind} {given!r}.{hint} Choose from: {', '.join(names)}.")


def check_choice(kind: str, given: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    if given not in choices:
        raise unknown_choice(kind, given, choices)
