"""Helpers that measure time and peak memory, and report whether each target was met."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def alternating(rounds: int, **works: Callable[[], object]) -> dict[str, list[float]]:
    """Time the functions in turn for several rounds, and return each one's seconds by name.

    An extra first round warms them up, and is not returned.
    """
    times = [[seconds(work) for work in works.values()] for _ in range(rounds + 1)][1:]
    return dict(zip(works, map(list, zip(*times, strict=True)), strict=True))


def median_ratio(first: list[float], second: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(first, second, strict=True))


@contextmanager
def one_core() -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


class Usage(NamedTuple):
    seconds: float
    megabytes: float  # the peak memory of the largest process


# A child process inherits its parent's peak memory, so a small intermediate process measures it.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def command(*arguments: object) -> Usage:
    """Run `python -m` with the arguments, and return its time and peak memory, with start-up."""
    words = [sys.executable, "-c", METER, sys.executable, "-m", *map(str, arguments)]
    started, done = time.perf_counter(), subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return Usage(time.perf_counter() - started, int(done.stdout) * 1024 / 1e6)


class Targets:
    def __init__(self) -> None:
        self.missed = 0

    def at_least(self, what: str, value: float, target: float) -> None:
        self._judge(f"{what}: {value:.2f} (at least {target:g})", value >= target)

    def at_most(self, what: str, value: float, target: float) -> None:
        self._judge(f"{what}: {value:.2f} (at most {target:g})", value <= target)

    def between(self, what: str, value: float, least: float, most: float) -> None:
        self._judge(f"{what}: {value:.2f} ({least:g} to {most:g})", least <= value <= most)

    def _judge(self, line: str, met: bool) -> None:
        print("ok    " if met else "MISSED", line, flush=True)
        self.missed += not met

    def exit(self) -> None:
        sys.exit(1 if self.missed else 0)
