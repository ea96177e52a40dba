"""Adapters for the built-in networks, loaded from this project's or published checkpoints."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from human_parsers.models.cards import BACKBONE_PREFIX, Card, read_card
from human_parsers.models.modules import TorchAdapter
from human_parsers.models.published import LoadedNetwork, load_published, published_state
from human_parsers.networks import FINAL_OUTPUT
from human_parsers.networks.cuda_fusion import can_fuse, fuse
from human_parsers.networks.folding import fold
from human_parsers.runtime.devices import PRECISIONS
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.weights.checkpoints import Checkpoint, State
from human_parsers.weights.strict import load_strictly
from manifests.sources.datasets import load_dataset
from manifests.support.errors import InputError, advice
from manifests.support.hashes import file_sha256

MISPLACED_WEIGHTS = (
    "--weights goes with --model file.py:factory, with a named model, or with a head that needs "
    "its backbone's weights. Give any other checkpoint as --model."
)


def open_network(
    checkpoint: Checkpoint, key: str | None, backbone: Path | None
) -> "BuiltinNetworkAdapter":
    """Load a checkpoint into a built-in network, and return the network's adapter.

    The arguments are the same as for `read_network`.
    """
    loaded = read_network(checkpoint, key, backbone)
    kind = MultiDatasetAdapter if len(loaded.datasets) > 1 else BuiltinNetworkAdapter
    return kind(loaded, checkpoint.path, read_card(checkpoint))


class BuiltinNetworkAdapter(TorchAdapter):
    """An adapter for a built-in network, which runs in the channels-last memory format.

    Unless the network is to be trained or adapted, its batch norms are folded into its
    convolutions, and its weights are cast to the chosen precision.
    """

    needs_probe = False

    def __init__(self, loaded: LoadedNetwork, file: Path, card: Card | None) -> None:
        super().__init__(loaded.title, file_sha256(file), loaded.network.eval())
        self.loaded = loaded
        self.file = file
        known = None if loaded.is_input_known else {"align_corners"}
        self.stated_preprocessing = loaded.preprocessing.model_dump(include=known)
        self.classes = loaded.classes
        self.datasets = loaded.datasets
        if self.datasets:
            self._take_classes_of(self.datasets[0])
        if card:
            self.take_card(card)
        self.stated_preprocessing["output"] = FINAL_OUTPUT

    def _take_classes_of(self, dataset: str) -> None:
        self.class_names = load_dataset(dataset).classes
        self.classes = len(self.class_names)

    def prepare(
        self, settings: Preprocessing, device: torch.device, precision: str, *, compile: bool
    ) -> None:
        """Move the network to the device, and fold, cast and fuse its layers where allowed."""
        self.network.to(device)
        if not self.stays_trainable:
            fold(self.network)
            self.input_dtype = PRECISIONS[precision]
            self.network.requires_grad_(False).to(self.input_dtype)
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if can_fuse(device, self.input_dtype) and not compile:  # torch.compile does its own fusion
            fuse(self.network)
        super().prepare(settings, device, precision, compile=compile)

    def _as_model_input(self, inputs: Tensor) -> Tensor:
        return inputs.to(self.input_dtype, memory_format=torch.channels_last)


class MultiDatasetAdapter(BuiltinNetworkAdapter):
    """An adapter for a built-in network that has an output for each of several datasets.

    The preprocessing key `output` names the dataset in use, so that a result records it.
    `for_classes` chooses the dataset, unless the user has set `output` or a `class_map`.
    """

    def preprocessing_with(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the preprocessing settings. `output` gets a default dataset if none is given."""
        # A fine-tuned model keeps the output that was trained. Its other outputs do not match the
        # changed backbone.
        default = self.card.preprocessing.output if self.card else self.datasets[0]
        self._is_chosen_by_user = "output" in given or bool(given.get("class_map") or self.card)
        return super().preprocessing_with({"output": default, **given})

    def prepare(
        self, settings: Preprocessing, device: torch.device, precision: str, *, compile: bool
    ) -> None:
        """Select the classes of the dataset that `output` names, and then prepare the network."""
        if settings.output not in [(dataset,) for dataset in self.datasets]:
            raise InputError(
                f"{self.title} has an output for each of {', '.join(self.datasets)}. Set the "
                "preprocessing key `output` to one of these names, or leave it out to use the "
                "output that matches the benchmark."
            )
        self._take_classes_of(str(settings.output[0]))
        super().prepare(settings, device, precision, compile=compile)

    def for_classes(self, counts: Sequence[int]) -> Self:
        """Return a copy of the adapter that uses the output with a matching number of classes.

        Return this adapter if no output matches, or if the user or a fine-tuning has fixed the
        output.
        """
        by_count = {len(load_dataset(dataset).classes): dataset for dataset in self.datasets}
        dataset = next((by_count[count] for count in reversed(counts) if count in by_count), None)
        if dataset is None or self._is_chosen_by_user:
            return self
        chosen = copy.copy(self)  # the copy shares the network; the caller's parser is unchanged
        chosen.preprocessing = self.preprocessing.model_copy(update={"output": (dataset,)})
        chosen.form = None
        chosen._take_classes_of(dataset)
        if self.adaptation:
            chosen.adapt_with(self.adaptation.method)
        return chosen

    @property
    def route_to_logits(self) -> tuple[int | str, ...]:
        """Return an empty path, because the network computes only the chosen dataset's logits."""
        return ()

    def __str__(self) -> str:
        dataset = self.preprocessing.output[0]
        return f"{self.title}, its {self.classes} classes of {dataset}; {self.preprocessing}"

    def _forward(self, inputs: Tensor) -> Any:
        with self._autocast():
            return self._call(self._as_model_input(inputs), self.preprocessing.output[0])


def read_network(
    checkpoint: Checkpoint, key: str | None = None, backbone: Path | None = None
) -> LoadedNetwork:
    """Build the built-in network that a checkpoint describes, and load its weights.

    The checkpoint is either this project's or a published parser's. `key` selects the weights in a
    published checkpoint. If the checkpoint holds only a head, `backbone` may give the file or
    folder of the published backbone weights.
    """
    path = checkpoint.path
    card = read_card(checkpoint)
    if backbone and not (card and card.backbone_sha256):
        raise InputError(MISPLACED_WEIGHTS)
    if card is None or card.form == "published":
        return load_published(published_state(checkpoint, key), path)
    if card.form:
        raise InputError(
            f"{path} cannot be loaded without the other files of its training run. Give the folder "
            "that contains them instead."
        )
    if card.network is None:  # a weights file must never cause code to be run
        raise InputError(
            f"{path} holds weights for your own network. "
            + advice(
                f"Pass --model {card.factory} --weights {path}.", f"Name it as {card.factory}."
            )
        )
    network = card.network.build_for_loading()
    published = _backbone_state(network, card, backbone) if card.backbone_sha256 else {}
    load_strictly(network, published | checkpoint.content, path)
    head = card.network.head
    title = f"{head.TITLE} ({card.network.backbone.title})"
    return LoadedNetwork(head.name, title, network, card.preprocessing, card.network.classes)


def _backbone_state(network: nn.Module, card: Card, given: Path | None) -> State:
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
