"""Find the logits in whatever a network returns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from manifests.errors import InputError

Path = tuple[int | str, ...]


def _tensors(output: Any, path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
    if isinstance(output, Tensor):
        yield path, output
    elif isinstance(output, Mapping | list | tuple):
        for key, inner in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from _tensors(inner, (*path, key))


def pick_logits(output: Any, path: Sequence[int | str]) -> Tensor:
    """The one tensor under `path`. With several there is no guess: heads look alike."""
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
