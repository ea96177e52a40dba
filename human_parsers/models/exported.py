"""Files that torch exports: TorchScript, and `torch.export`'s `.pt2`."""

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
    def __init__(self, path: Path, device: torch.device) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):  # torch calls TorchScript deprecated
                network = torch.jit.load(path, map_location=device)
        except RuntimeError as error:
            raise unreadable(path, "TorchScript", error) from error
        if hasattr(network, "forward"):
            graph = network.inlined_graph  # its nodes live only as long as it does
            if any(map(_is_traced_training_norm, graph.findAllNodes("aten::batch_norm"))):
                raise _own_statistics(path)
        super().__init__("TorchScript", file_sha256(path), network)


class ExportedAdapter(TorchAdapter):
    def __init__(self, path: Path, device: torch.device) -> None:
        from torch.export.passes import move_to_device_pass

        logger = logging.getLogger("torch.export")  # it logs a traceback before it raises
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            program = move_to_device_pass(torch.export.load(path), device)
        except Exception as error:  # another version's file fails in many ways
            kind = (
                f"a torch.export program of torch {torch.__version__} (export it again with that)"
            )
            raise unreadable(path, kind, error) from error
        finally:
            logger.setLevel(level)
        # With a fixed batch of one, no probe could see this.
        if any(map(_is_training_norm, program.graph.nodes)):
            raise _own_statistics(path)
        super().__init__("torch.export", file_sha256(path), program.module())
        self.program = program
        name = program.graph_signature.user_inputs[0]
        example = next(node for node in program.graph.nodes if node.name == name).meta["val"]
        self._take_signature(list(example.shape), example.dtype)


def _own_statistics(path: Path) -> InputError:
    return InputError(f"{path} normalises with each batch's own statistics. {TRAINING_MODE}")


def _is_traced_training_norm(node: Any) -> bool:
    """A trace holds `training` as a constant, which `eval()` cannot change."""
    running_mean, _, training = list(node.inputs())[3:6]
    return training.toIValue() is True and str(running_mean.type()) == "Tensor"


def _is_training_norm(node: Any) -> bool:
    """Its arguments are the input, the weight, the bias, two running statistics, and `training`."""
    is_norm = node.op == "call_function" and "batch_norm" in str(node.target) and len(node.args) > 5
    return is_norm and node.args[3] is not None and node.args[5] is True
