"""Time a parser's network alone, with no reading, resizing or counting."""

import time

import torch
from torch import Tensor

from human_parsers.parser import Parser, PredictionOptions

MOST_CALLS = 20


@torch.no_grad()
def network_milliseconds(parser: Parser, image: Tensor, seconds: float) -> float:
    """Return the time of one pass over an RGB image (height, width, 3), with any sliding windows.

    It is the fastest of the calls that fit in about `seconds`, because whatever else runs can only
    make a call slower.
    """
    times: list[float] = []
    with parser.model.computing():
        inputs = parser.inputs([image[None].to(parser.device)])
        # The first call may choose kernels for this size, so it never ends the timing.
        while len(times) < MOST_CALLS and sum(times[1:]) <= seconds:
            started = time.perf_counter()
            output = parser.logits_of_view(inputs, PredictionOptions())
            output.flatten()[0].item()  # this waits for a GPU
            times.append(time.perf_counter() - started)
    return 1000 * min(times)
