"""Timing of a parser's network alone, without image reading, resizing or scoring."""

import time

import torch
from torch import Tensor

from human_parsers.parser import Parser, PredictionOptions

MAX_CALLS = 20


@torch.no_grad()
def network_milliseconds(parser: Parser, image: Tensor, seconds: float) -> float:
    """Return the milliseconds that the network takes on one RGB image (height, width, 3).

    The time covers all sliding windows, if the model uses them. It is the fastest of the calls that
    fit in about `seconds`, because other load on the machine can only make a call slower.
    """
    times: list[float] = []
    with parser.model.computing():
        inputs = parser.inputs([image[None].to(parser.device)])
        # The first call may choose kernels for this size, so it never ends the timing.
        while len(times) < MAX_CALLS and sum(times[1:]) <= seconds:
            started = time.perf_counter()
            output = parser.logits_of_view(inputs, PredictionOptions())
            output.flatten()[0].item()  # reading a value waits for the GPU to finish
            times.append(time.perf_counter() - started)
    return 1000 * min(times)
