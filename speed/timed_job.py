"""Jobs, timed on whichever release's code is on the path. `speed.measuring.job_timer` runs this.

Each line of its input is a job's name and arguments, as JSON. It answers with the seconds, and a
hash of what the job made.
"""

import hashlib
import io
import json
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import redirect_stderr
from typing import Any

import benchmark_builder
import evaluator
from manifests import open_benchmark


def load(path: str) -> str:
    """Only release 0.1.0 has this loader."""
    import torch

    from evaluator.inference.batches import load_batches

    bench = open_benchmark(path)
    for _ in load_batches(bench, list(map(str, bench.conditions)), 16, torch.device("cpu"), 1):
        pass
    return bench.digest


def build(source: str, limit: str, folder: str) -> str:
    out = tempfile.mkdtemp(dir=folder)
    return benchmark_builder.build("lip", source=source, out=out, limit=int(limit), jobs=1).digest


def write(source: str, out: str, options: str) -> str:
    benchmark_builder.build("lip", source=source, out=out, jobs=1, **json.loads(options))
    return out


def write_masks(path: str, out: str) -> str:
    evaluator.run(path, lambda image: image[..., 0] >> 6, name="red", save_predictions=out)
    return out


def score(path: str, masks: str) -> str:
    return _hash(evaluator.score(path, masks, jobs=1).counts.values())


def run(path: str, model: str, folder: str) -> str:
    """The model is tiny, so that the time is the loop's. With a result file, it keeps a journal."""
    out = f"{tempfile.mkdtemp(dir=folder)}/result.h5"
    if model == "function":
        result = evaluator.run(path, lambda image: image[..., 0] >> 4, name=model, out=out)
    else:
        import torch

        torch.manual_seed(0)
        network = torch.nn.Conv2d(3, 20, 4, stride=4)
        settings = {"resize": "letterbox", "size": 129, "channels": "rgb", "mean": 0.5, "std": 0.25}
        result = evaluator.run(path, network, preprocessing=settings, flip=True, out=out)
    return _hash(result.counts.values())


def _hash(counts: Iterable[Any]) -> str:
    arrays = (array.astype("int64") for condition in counts for array in condition)
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


if __name__ == "__main__":
    for name, *arguments in map(json.loads, sys.stdin):
        started = time.perf_counter()
        with redirect_stderr(io.StringIO()):
            made = globals()[name](*arguments)
        print(json.dumps([time.perf_counter() - started, made]), flush=True)
