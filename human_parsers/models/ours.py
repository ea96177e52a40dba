"""Our own networks, from a checkpoint of ours or a published one."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from human_parsers.models.cards import BACKBONE_PREFIX, Card, read_card
from human_parsers.models.modules import TorchAdapter
from human_parsers.models.published import Loaded, load_published
from human_parsers.networks import FINAL_OUTPUT
from human_parsers.networks.folding import fold
from human_parsers.networks.published_names import KEY_NAMES
from human_parsers.runtime.devices import PRECISIONS
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.weights.checkpoints import Checkpoint, State, read_checkpoint
from human_parsers.weights.strict import load_strictly
from manifests.support.errors import InputError, advice
from manifests.support.hashes import file_sha256

MISPLACED_WEIGHTS = (
    "--weights goes with --model file.py:factory, with a model's name, or with a head whose "
    "backbone it is. Give a checkpoint as --model."
)


class BuiltinNetworkAdapter(TorchAdapter):
    """It is folded, and kept channels-last in the precision that is asked for."""

    needs_probe = False

    def __init__(self, path: Path, key: str | None, backbone: Path | None = None) -> None:
        checkpoint = read_checkpoint(path)
        loaded = read_network(checkpoint, key, backbone)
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


def read_network(
    checkpoint: Checkpoint, key: str | None = None, backbone: Path | None = None
) -> Loaded:
    """`backbone` is the file or folder of the published weights, if the checkpoint is a head's."""
    path = checkpoint.path
    card = read_card(checkpoint)
    if backbone and not (card and card.backbone_sha256):
        raise InputError(MISPLACED_WEIGHTS)
    if card is None:
        telltales = [naming.telltale for naming in KEY_NAMES.values()]
        return load_published(checkpoint.state(key=key, beginnings=telltales), path)
    if card.network is None:  # a file of weights must not make us run code
        raise InputError(
            f"{path} holds weights for your own network. "
            + advice(
                f"Pass --model {card.factory} --weights {path}.", f"Name it as {card.factory}."
            )
        )
    network = card.network.build_for_loading()
    published = _published_state(network, card, backbone) if card.backbone_sha256 else {}
    load_strictly(network, published | checkpoint.content, path)
    return Loaded(card.network, network, card.preprocessing)


def _published_state(network: nn.Module, card: Card, given: Path | None) -> State:
    assert card.network is not None
    backbone = card.network.backbone
    if backbone.download is None or backbone.download.sha256 != card.backbone_sha256:
        raise InputError(
            f"This head was trained on weights of {backbone.title} that this release does not "
            "know. Upgrade human-parsing-c."
        )
    module = network.get_submodule("backbone")
    backbone.load_pretrained(module, backbone.download.checked_file(given), card.network.input_size)
    return module.state_dict(prefix=BACKBONE_PREFIX)
