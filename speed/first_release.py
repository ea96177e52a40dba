"""Release 0.1.0's side of a comparison. `speed.measuring` runs it on that code. It prints seconds.

Usage: first_release.py load BENCH | score BENCH MASKS | build SOURCE LIMIT FOLDER.
"""

import sys
import tempfile
import time

import benchmark_builder
import evaluator
from manifests import open_benchmark


def load(path: str) -> None:
    import torch

    from evaluator.inference.batches import load_batches

    bench = open_benchmark(path)
    for _ in load_batches(bench, list(map(str, bench.conditions)), 16, torch.device("cpu"), 1):
        pass


def score(path: str, masks: str) -> None:
    evaluator.score(path, masks, jobs=1)


def build(source: str, limit: str, folder: str) -> None:
    out = tempfile.mkdtemp(dir=folder)
    benchmark_builder.build("lip", source=source, out=out, limit=int(limit), jobs=1)


if __name__ == "__main__":
    work, *arguments = sys.argv[1:]
    globals()[work](*arguments)
    started = time.perf_counter()
    globals()[work](*arguments)
    print(time.perf_counter() - started)
