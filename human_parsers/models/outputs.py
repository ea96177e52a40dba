"""Helpers that find the final prediction in a network's output, and recognise its form."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from human_parsers.networks import FINAL_OUTPUT
from manifests.support.errors import InputError

Route = tuple[int | str, ...]

FINAL_KEYS = (FINAL_OUTPUT, "out")  # the built-in and Hugging Face key, then torchvision's
LEAST_PROBABILITY = 1e-7
SUM_TOLERANCE = 0.02  # half precision has only two or three significant digits


def tensors_in(output: Any, path: Route = ()) -> Iterator[tuple[Route, Tensor]]:
    """Yield every tensor in a nested output, as (the keys and indices that lead to it, tensor)."""
    if isinstance(output, Tensor):
        yield path, output
    elif isinstance(output, Mapping | list | tuple):
        for key, inner in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from tensors_in(inner, (*path, key))


def pick_output(output: Any, path: Sequence[int | str]) -> Tensor:
    """Return the single 3-D or 4-D tensor found under `path` in a network's nested output.

    If there are several, raise an `InputError` that lists them. Auxiliary heads look like the final
    head, so guessing is unsafe.
    """
    if not path and isinstance(output, Mapping):
        path = [key for key in FINAL_KEYS if key in output][:1]
    try:
        chosen: Any = output
        for key in path:
            if isinstance(chosen, Mapping) and isinstance(key, int) and key not in chosen:
                key = list(chosen)[key]  # select a named output by its position
            chosen = chosen[key] if not isinstance(chosen, Tensor) else None
        found = [tensor for _, tensor in tensors_in(chosen)]
    except (LookupError, TypeError):
        found = []
    if len(found) == 1 and found[0].ndim in (3, 4):
        return found[0]
    raise _which_output(output)


def pick_logits(output: Any, path: Sequence[int | str]) -> Tensor:
    """Return the logits under `path` in a network's output, and require a 4-D float tensor."""
    logits = pick_output(output, path)
    if logits.ndim != 4 or not logits.is_floating_point():
        raise _which_output(output)
    return logits


def _which_output(output: Any) -> InputError:
    listed = "".join(
        f"\n  output = {list(where)}: {tensor.dtype} {list(tensor.shape)}"
        for where, tensor in tensors_in(output)
    )
    return InputError(
        "Say which output holds the final logits, as floats (batch, class, height, width), with "
        "the preprocessing key `output`, or make them with a postprocess. "
        f"The network returns:{listed or ' no tensor'}"
    )


class OutputForm(NamedTuple):
    """The form of a model's output: what its values mean, and whether channels come last.

    "one logit" and "one probability" are single-channel outputs of a two-class model.
    """

    kind: Literal["logits", "class ids", "one logit", "one probability"] = "logits"
    is_channels_last: bool = False

    @classmethod
    def of(
        cls,
        output: Tensor,
        size: Sequence[int],
        classes: Collection[int],
        takes_channels_last: bool,
    ) -> "OutputForm":
        """Infer the output form from a model's first output, for an input of `size`.

        `classes` has the likely class counts. The output's values are read only if it has a single
        channel. Otherwise its shape decides.
        """
        is_last = output.ndim == 4 and _is_channels_last(output, size, classes, takes_channels_last)
        if output.ndim == 4 and output.shape[3 if is_last else 1] > 1:
            return cls("logits", is_last)
        if not output.is_floating_point() or (2 not in classes and output.eq(output.round()).all()):
            return cls("class ids", is_last)
        is_probability = output.min() >= 0 and output.max() <= 1
        return cls("one probability" if is_probability else "one logit", is_last)

    def standard(self, output: Tensor) -> Tensor:
        """Convert an output to float scores (batch, class, height, width), or one channel of ids.

        A single logit or probability becomes two channels. A probability is only shifted by -0.5
        and stays linear, so that it is resized and averaged as the model's own code would do it.
        """
        if output.ndim == 3:
            output = output[:, None]
        maps = (output.permute(0, 3, 1, 2) if self.is_channels_last else output).float()
        if self.kind == "one probability":  # a value outside 0 to 1 disproves the inferred form
            maps = torch.where((maps >= 0) & (maps <= 1), maps - 0.5, torch.nan)
        return torch.cat([torch.zeros_like(maps), maps], 1) if self.kind.startswith("one") else maps

    def logits(self, scores: Tensor) -> Tensor:
        """Convert scores from `standard` to logits. Only a single probability needs converting."""
        return (scores + 0.5).logit(LEAST_PROBABILITY) if self.kind == "one probability" else scores


def are_probabilities(scores: Tensor) -> Tensor:
    """Tell, for each image, whether every pixel's scores are non-negative and sum to 1.

    The result is a boolean tensor (image, 1, 1, 1).
    """
    fits = (scores.amin(1) >= 0) & ((scores.sum(1) - 1).abs() <= SUM_TOLERANCE)
    return fits.flatten(1).all(1).view(-1, 1, 1, 1)


def _is_channels_last(
    output: Tensor, size: Sequence[int], classes: Collection[int], as_input: bool
) -> bool:
    """Guess whether an output is channels last, from the class counts and the aspect ratio."""

    def distortion(height: int, width: int) -> float:
        return abs(math.log(height / width * size[1] / size[0]))

    first, last = distortion(*output.shape[2:]), distortion(*output.shape[1:3])
    first_fits, last_fits = (output.shape[axis] in (1, *classes) for axis in (1, 3))
    if first_fits != last_fits:
        return last_fits and last <= first + 0.05
    return last <= first if as_input else last < 0.05 and first > 0.2
