"""Our own networks, from a checkpoint of ours or a published one."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from human_parsers.models.checkpoints import Checkpoint, load_strictly, read_checkpoint
from human_parsers.models.modules import TorchAdapter
from human_parsers.models.published import KEY_NAMES, Loaded, load_published
from human_parsers.networks import ARCHITECTURES, FINAL_HEAD
from human_parsers.networks.folding import fold
from human_parsers.runtime.devices import PRECISIONS
from human_parsers.transforms.preprocessing import Preprocessing
from manifests.support.errors import InputError
from manifests.support.hashes import file_sha256


class OurAdapter(TorchAdapter):
    """It is folded, and kept channels-last in the precision that is asked for."""

    needs_probe = False

    def __init__(self, path: Path, key: str | None) -> None:
        checkpoint = read_checkpoint(path)
        loaded = read_network(checkpoint, key)
        config = loaded.shape
        backbone = f"ResNet-{config.depth}" if config.backbone == "resnet" else config.backbone
        backbone += ", InPlaceABN" if loaded.is_abn else ""
        title = f"{ARCHITECTURES[loaded.architecture].title} ({backbone})"
        super().__init__(title, file_sha256(path), loaded.network.eval())
        self.settings = loaded.preprocessing.model_dump() | {"output": FINAL_HEAD}
        self.classes = config.classes
        if card := checkpoint.card:
            self.class_names = card.class_names
            self.trained_on_test_corruptions = card.trained_on_test_corruptions

    def prepare(
        self, settings: Preprocessing, device: torch.device, precision: str, *, compile: bool
    ) -> None:
        fold(self.network.to(device))
        self.network.requires_grad_(False).to(PRECISIONS[precision])
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        super().prepare(settings, device, precision, compile=compile)

    def _forward(self, inputs: Tensor) -> Any:
        return self._call(inputs.to(PRECISIONS[self.precision], memory_format=torch.channels_last))


def read_network(checkpoint: Checkpoint, key: str | None = None) -> Loaded:
    card, path = checkpoint.card, checkpoint.path
    if card is None:
        telltales = [naming.telltale for naming in KEY_NAMES.values()]
        return load_published(checkpoint.state(key=key, beginnings=telltales), path)
    if card.architecture not in ARCHITECTURES:  # a file of weights must not make us run code
        raise InputError(
            f"{path} holds weights for your own network. "
            f"Pass --model {card.architecture} --weights {path}."
        )
    # No time goes to drawing weights that are then replaced; but timm computes some buffers.
    with torch.device("meta") if card.shape.backbone == "resnet" else nullcontext():
        network = ARCHITECTURES[card.architecture].build(card.shape)
    load_strictly(network, checkpoint.content, path)
    return Loaded(card.architecture, card.shape, network, card.preprocessing)
