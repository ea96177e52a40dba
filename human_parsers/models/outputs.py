"""Find the logits in whatever a network returns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from human_parsers.networks import FINAL_HEAD
from manifests.support.errors import InputError

Route = tuple[int | str, ...]


def _tensors(output: Any, path: Route = ()) -> Iterator[tuple[Route, Tensor]]:
    if isinstance(output, Tensor):
        yield path, output
    elif isinstance(output, Mapping | list | tuple):
        for key, inner in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from _tensors(inner, (*path, key))


def pick_logits(output: Any, path: Sequence[int | str]) -> Tensor:
    """The one tensor under `path`. With several there is no guess: heads look alike."""
    if not path and isinstance(output, Mapping) and FINAL_HEAD in output:
        path = [FINAL_HEAD]
    try:
        chosen = output
        for key in path:
            chosen = chosen[key] if not isinstance(chosen, Tensor) else None
        found = [tensor for _, tensor in _tensors(chosen)]
    except (LookupError, TypeError):
        found = []
    if len(found) == 1 and found[0].ndim == 4 and found[0].is_floating_point():
        return found[0]
    listed = "".join(
        f"\n  output = {list(where)}: {tensor.dtype} {list(tensor.shape)}"
        for where, tensor in _tensors(output)
    )
    raise InputError(
        "Say which output holds the final logits, as floats (batch, class, height, width), "
        f"with --set output=… The network returns:{listed or ' no tensor'}"
    )
