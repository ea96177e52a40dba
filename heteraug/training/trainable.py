"""A wrapper that gives any loaded torch model the interface that the trainer expects."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from human_parsers.class_mapping import ClassMapping, class_mapping
from human_parsers.models.adapter import Adapter
from human_parsers.models.builtin import BuiltinNetworkAdapter
from human_parsers.models.history import class_map_for
from human_parsers.models.modules import InferredInputAdapter, TorchAdapter
from human_parsers.models.published import ABN_EPSILON
from human_parsers.networks import FINAL_OUTPUT
from human_parsers.networks.blocks import BATCH_NORMS
from manifests.sources.datasets import Dataset
from manifests.support.errors import InputError


class Trainable(nn.Module):
    """A wrapper around a loaded model that returns its logits, mapped to the training classes.

    Only the batch norm layers ever enter training mode. So the model's outputs have the same form
    as at test time, with no dropout and none of the auxiliary outputs that many networks add in
    training.
    """

    def __init__(self, adapter: TorchAdapter, mapping: ClassMapping, *, frozen_norms: bool) -> None:
        super().__init__()
        self.adapter = adapter
        self.network = adapter.network
        self._mapping = mapping
        self._frozen_norms = frozen_norms
        self._positive_scales = []
        if isinstance(adapter, BuiltinNetworkAdapter):
            self._positive_scales = adapter.loaded.positive_scales
        if isinstance(adapter, InferredInputAdapter):  # small weight updates would vanish in fp16
            self.network.float()
            adapter.input_dtype, adapter.precision = torch.float32, "fp32"
        if not any(weight.requires_grad for weight in self.network.parameters()):
            self.network.requires_grad_()

    @property
    def backbone(self) -> nn.Module | None:
        """The network's submodule named `backbone`, or None if there is none.

        A recipe may freeze this submodule or give it a separate learning rate.
        """
        return dict(self.network.named_children()).get("backbone")

    def train(self, mode: bool = True) -> Self:
        """Set the training mode of the batch norm layers only. Frozen ones stay in eval mode."""
        self.training = mode
        for module in self.network.modules():
            if isinstance(module, BATCH_NORMS):
                module.train(mode and not self._frozen_norms)
        return self

    def forward(self, inputs: Tensor) -> dict[str, Tensor]:
        """Return a dict whose one entry is the model's logits, mapped to the training classes."""
        for scale in self._positive_scales:  # so that the authors' InPlaceABN can load them
            scale.data.clamp_(min=ABN_EPSILON)
        logits = self.adapter.as_logits(self.adapter(inputs))
        if self.training and torch.is_grad_enabled() and not logits.requires_grad:
            raise InputError(
                f"The logits of {self.adapter.title} have no gradient, so it cannot be trained. It "
                "may run under torch.no_grad(), or detach its output."
            )
        mapped = self._mapping.map_scores(logits, is_mirrored=False)
        return {FINAL_OUTPUT: self._mapping.merge_scores(mapped)}


def mapping_to(
    dataset: Dataset, adapter: Adapter, count: int | None, names: Sequence[str] | None
) -> ClassMapping:
    """Return the mapping from a model's `count` classes, called `names`, to a dataset's classes.

    Raise `InputError` if the two sets of classes cannot be matched.
    """
    return class_mapping(dataset, count, names, class_map_for(adapter, dataset) or None, flip=False)
