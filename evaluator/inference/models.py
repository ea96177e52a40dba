"""Take a model in any form: a plain function, a loaded parser, or what `load` takes."""

import sys
from typing import TYPE_CHECKING, Any

from human_parsers.runtime.ranks import rank
from manifests.support.console import note, note_once
from manifests.support.errors import InputError

if TYPE_CHECKING:
    from human_parsers.parser import Parser


def is_plain_function(model: Any) -> bool:
    """Without torch imported, nothing can be a module or a parser."""
    if not callable(model) or sys.modules.get("torch") is None:
        return callable(model)
    from torch import nn

    from human_parsers.parser import Parser

    return not isinstance(model, nn.Module | Parser)


def loaded_parser(
    parser: Any, options: dict[str, Any], classes: int | None, device: str, precision: str
) -> "Parser":
    from human_parsers.loading import load
    from human_parsers.parser import Parser

    if not isinstance(parser, Parser):
        parser = load(parser, classes=classes, device=device, precision=precision, **options)
    elif any(options.values()) or (device, precision) != ("auto", "fp32"):
        raise InputError("This parser is loaded already: give such options to `load`.")
    if rank() == 0:
        name = f"{parser.model.entry.name}: " if parser.model.entry else ""
        note(f"{name}{parser.model}; {parser.model.precision} on {parser.model.device_name}.")
        if parser.device.type == "cuda" and parser.model.precision == "fp32":
            note_once("On a GPU, --precision fp16 is faster.")
    return parser


def refuse_options_of_networks(given: dict[str, object]) -> None:
    """Refuse the options that are set in `given`, because a plain function cannot take them."""
    if names := [name for name, value in given.items() if value]:
        raise InputError(
            "A plain function does its own preprocessing and inference, and gives no gradients. "
            f"Leave out {', '.join(names)}, or give the network as a torch module."
        )
