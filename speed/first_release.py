"""Release 0.1.0's side of a comparison. `speed.measuring.first_release` runs it on that code.

Usage: first_release.py BENCH [MASKS]. It prints the seconds to load all variants, or to score.
"""

import sys
import time

import torch

import evaluator
from evaluator.inference.batches import load_batches
from manifests import open_benchmark


def work(path: str, masks: str | None = None) -> None:
    bench = open_benchmark(path)
    if masks:
        evaluator.score(bench, masks, jobs=1)
    else:
        for _ in load_batches(bench, list(map(str, bench.conditions)), 16, torch.device("cpu"), 1):
            pass


if __name__ == "__main__":
    work(*sys.argv[1:])
    started = time.perf_counter()
    work(*sys.argv[1:])
    print(time.perf_counter() - started)
