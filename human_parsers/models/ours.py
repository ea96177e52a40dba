"""Our own networks, from a checkpoint of ours or a published one."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from human_parsers.models.cards import read_card
from human_parsers.models.modules import TorchAdapter
from human_parsers.models.published import Loaded, load_published
from human_parsers.networks import FINAL_OUTPUT
from human_parsers.networks.folding import fold
from human_parsers.networks.published_names import KEY_NAMES
from human_parsers.runtime.devices import PRECISIONS
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.weights.checkpoints import Checkpoint, read_checkpoint
from human_parsers.weights.strict import load_strictly
from manifests.support.errors import InputError
from manifests.support.hashes import file_sha256


class BuiltinNetworkAdapter(TorchAdapter):
    """It is folded, and kept channels-last in the precision that is asked for."""

    needs_probe = False

    def __init__(self, path: Path, key: str | None) -> None:
        checkpoint = read_checkpoint(path)
        loaded = read_network(checkpoint, key)
        config = loaded.config
        norms = ", InPlaceABN" if loaded.is_abn else ""
        title = f"{config.head.TITLE} ({config.backbone.title}{norms})"
        super().__init__(title, file_sha256(path), loaded.network.eval())
        self.stated_preprocessing = loaded.preprocessing.model_dump() | {"output": FINAL_OUTPUT}
        self.classes = config.classes
        if card := read_card(checkpoint):
            self._take_card(card)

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
    path = checkpoint.path
    card = read_card(checkpoint)
    if card is None:
        telltales = [naming.telltale for naming in KEY_NAMES.values()]
        return load_published(checkpoint.state(key=key, beginnings=telltales), path)
    if card.network is None:  # a file of weights must not make us run code
        raise InputError(
            f"{path} holds weights for your own network. "
            f"Pass --model {card.factory} --weights {path}."
        )
    network = card.network.build_for_loading()
    load_strictly(network, checkpoint.content, path)
    return Loaded(card.network, network, card.preprocessing)
