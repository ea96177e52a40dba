"""Adapters for the files that torch exports: TorchScript, and `torch.export`'s `.pt2`."""

import logging
import warnings
from pathlib import Path
from typing import Any

import torch

from human_parsers.models.adapter import TRAINING_MODE, unreadable
from human_parsers.models.modules import InferredInputAdapter, TorchAdapter
from manifests.support.errors import InputError
from manifests.support.hashes import file_sha256


class TorchScriptAdapter(InferredInputAdapter):
    """An adapter for a TorchScript file. It refuses batch norm traced in training mode."""

    def __init__(self, path: Path, device: torch.device) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):  # torch calls TorchScript deprecated
                network = torch.jit.load(path, map_location=device)
        except RuntimeError as error:
            raise unreadable(path, "TorchScript", error) from error
        if hasattr(network, "forward"):
            graph = network.inlined_graph  # the nodes are valid only while the graph is referenced
            if any(map(_is_traced_training_norm, graph.findAllNodes("aten::batch_norm"))):
                raise _batch_statistics_error(path)
        super().__init__("TorchScript", file_sha256(path), network)


class ExportedAdapter(TorchAdapter):
    """An adapter for a `torch.export` `.pt2` file. It refuses batch norm in training mode."""

    def __init__(self, path: Path, device: torch.device) -> None:
        from torch.export.passes import move_to_device_pass

        logger = logging.getLogger("torch.export")  # torch.export logs a traceback before raising
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            program = move_to_device_pass(torch.export.load(path), device)
        except Exception as error:  # a file from another torch version can fail in many ways
            kind = (
                f"a torch.export program for torch {torch.__version__} (export it again with that "
                "version)"
            )
            raise unreadable(path, kind, error) from error
        finally:
            logger.setLevel(level)
        # Check the graph, since a trial run cannot detect batch statistics at a fixed batch of one.
        if any(map(_is_training_norm, program.graph.nodes)):
            raise _batch_statistics_error(path)
        super().__init__("torch.export", file_sha256(path), program.module())
        self.program = program
        name = program.graph_signature.user_inputs[0]
        example = next(node for node in program.graph.nodes if node.name == name).meta["val"]
        self._take_signature(list(example.shape), example.dtype)


def _batch_statistics_error(path: Path) -> InputError:
    return InputError(
        f"{path} normalises with each batch's own statistics, instead of running statistics. "
        f"{TRAINING_MODE}"
    )


def _is_traced_training_norm(node: Any) -> bool:
    """Tell whether a TorchScript batch norm node was traced in training mode.

    A trace stores `training` as a constant, which `eval()` cannot change.
    """
    running_mean, _, training = list(node.inputs())[3:6]
    return training.toIValue() is True and str(running_mean.type()) == "Tensor"


def _is_training_norm(node: Any) -> bool:
    """Tell whether a node of an exported graph is a batch norm in training mode.

    The node's arguments are the input, weight, bias, two running statistics, and `training`.
    """
    is_norm = node.op == "call_function" and "batch_norm" in str(node.target) and len(node.args) > 5
    return is_norm and node.args[3] is not None and node.args[5] is True
