"""Graphonomy (Gong et al. 2019): a graph of each dataset's classes refines DeepLab's features.

The features are pooled into one node for each class. Nodes pass messages to their neighbours, and
to the nodes of other datasets, and are then added back to the features. The published weights were
trained with some layers used in the place of others. This file does the same, and says where.

Nodes are (batch, class, channel). They are sums over all pixels, so they are always float32.
"""

import functools
import itertools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from human_parsers.networks.blocks import resized
from human_parsers.networks.published_names import Names
from human_parsers.networks.xception import CHANNELS, XceptionDeepLab, backbone_names
from human_parsers.runtime.devices import without_autocast
from manifests.support.records import read_toml

NODE_CHANNELS = 128
ROUNDS = 3
PASCAL, CIHP, ATR = "pascal-person-part", "cihp", "atr"
# What the universal model's checkpoint calls each dataset, in the order that it joins their nodes.
ROLES = {PASCAL: "source", CIHP: "target", ATR: "middle"}
# The original's test reads none of these.
UNUSED_IN_BOTH = r".*\.(adj|node_fea_for_res)$"
UNUSED_TRANSFER_KEYS = rf"{UNUSED_IN_BOTH}|(source_)?graph_conv3\."
UNUSED_UNIVERSAL_KEYS = rf"{UNUSED_IN_BOTH}|\w+_graph_conv[23]\.|middle_graph_conv1\."


@functools.cache
def _constants() -> dict[str, Any]:
    return read_toml(Path(__file__).with_suffix(".toml"))


def class_count(dataset: str) -> int:
    return len(_constants()["neighbours"][dataset])


def _matrix(inputs: int, outputs: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))


class Projection(nn.Module):
    """Gives each node new channels: ReLU(mixing × nodes × weight), where mixing is optional."""

    def __init__(self, inputs: int = NODE_CHANNELS) -> None:
        super().__init__()
        self.weight = _matrix(inputs, NODE_CHANNELS)

    def forward(self, nodes: Tensor, mixing: Tensor | None = None) -> Tensor:
        projected = nodes @ self.weight.float()
        return (projected if mixing is None else mixing.float() @ projected).relu()


class Graph(nn.Module):
    """Pools features into a dataset's nodes, and holds their `adjacency`, D^-½ (A + I) D^-½."""

    adjacency: Tensor

    def __init__(self, dataset: str) -> None:
        super().__init__()
        self.assignment = _matrix(CHANNELS, class_count(dataset))
        self.weight = _matrix(CHANNELS, NODE_CHANNELS)
        joined = torch.eye(class_count(dataset), device="cpu")
        for index, neighbours in enumerate(_constants()["neighbours"][dataset]):
            joined[index, neighbours] += 1
        scales = joined.sum(1).rsqrt()
        self.register_buffer("adjacency", scales[:, None] * joined * scales, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        pixels = features.flatten(2).mT.float()
        memberships = (pixels @ self.assignment.float()).softmax(2)
        return (memberships.mT @ pixels @ self.weight.float()).relu()


class Transfer(nn.Module):
    """Carries one dataset's nodes to another's, by their features and by their classes' names."""

    by_name: Tensor

    def __init__(self, source: str, target: str) -> None:
        super().__init__()
        self.projection = Projection()
        tables = _constants()["similarities"]
        if source in tables.get(target, ()):
            similarities = torch.tensor(tables[target][source], device="cpu")
        else:
            similarities = torch.tensor(tables[source][target], device="cpu").T
        self.register_buffer("by_name", similarities.softmax(1), persistent=False)

    def forward(self, source: Tensor, target: Tensor) -> list[Tensor]:
        cosines = functional.normalize(target, dim=2) @ functional.normalize(source, dim=2).mT
        return [cosines.softmax(2) @ source, self.projection(source, self.by_name)]


class Readout(nn.Module):
    """Adds a weighted mean of the nodes to the features, and classifies those.

    The original scores each node at each pixel, as a term for the pixel plus a term for the node.
    The pixel's term cancels in the softmax over the nodes, so all pixels get the same mean. Some
    checkpoints keep both terms' weights in one column, with the node's last: `has_pixel_rows`.
    """

    def __init__(self, classes: int, *, has_pixel_rows: bool) -> None:
        super().__init__()
        self.scoring = _matrix(NODE_CHANNELS + (CHANNELS if has_pixel_rows else 0), 1)
        self.weight = _matrix(NODE_CHANNELS, CHANNELS)
        self.skip = nn.Conv2d(CHANNELS, CHANNELS, 1)
        self.out = nn.Conv2d(CHANNELS, classes, 1)

    def forward(self, features: Tensor, nodes: Tensor) -> Tensor:
        with without_autocast(nodes.device):
            shares = (nodes @ self.scoring[-NODE_CHANNELS:].float()).softmax(1)
            context = (shares.mT @ nodes @ self.weight.float()).relu().mT[..., None]
        return self.out(self.skip(features).relu() + context.to(features.dtype))


class TransferGraphonomy(nn.Module):
    """Parses the `target` dataset with help from the `source`. Logits have the input's size."""

    def __init__(self, source: str, target: str, *, has_pixel_rows: bool) -> None:
        super().__init__()
        self.has_pixel_rows = has_pixel_rows
        self.backbone = XceptionDeepLab()
        self.source = Graph(source)
        self.target = Graph(target)
        self.source_steps = nn.ModuleList(Projection() for _ in range(ROUNDS - 1))
        self.target_steps = nn.ModuleList(Projection() for _ in range(ROUNDS))
        self.transfer = Transfer(source, target)
        self.merge = Projection(3 * NODE_CHANNELS)
        self.readout = Readout(class_count(target), has_pixel_rows=has_pixel_rows)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.backbone(images)
        source_steps = [*self.source_steps, self.source_steps[-1]]  # the second is used twice
        with without_autocast(images.device):
            source, target = self.source(features), self.target(features)
            for source_step, target_step in zip(source_steps, self.target_steps, strict=True):
                source = source_step(source, self.source.adjacency)
                target = self.merge(torch.cat([target, *self.transfer(source, target)], 2))
                target = target_step(target, self.target.adjacency)
        return {"logits": resized(self.readout(features, target), images.shape[2:], True)}

    def checkpoint_names(self, source_prefix: str) -> Names:
        """Pair each layer with its published name. Older files have no `source_` prefix."""
        yield from backbone_names()
        for ours, prefix in {"source": source_prefix, "target": "target_"}.items():
            yield from _graph_names(ours, f"{prefix}featuremap_2_graph")
            for index in range(ROUNDS):
                yield f"{ours}_steps.{index}", f"{prefix}graph_conv{index + 1}"
        yield from (("transfer.projection", "transpose_graph"), ("merge", "fc_graph"))
        yield from _readout_names("readout", "target", has_pixel_rows=self.has_pixel_rows)


class UniversalGraphonomy(nn.Module):
    """Parses whichever of three datasets it is asked for. Logits have the input's size."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = XceptionDeepLab()
        self.graphs = nn.ModuleDict({dataset: Graph(dataset) for dataset in ROLES})
        self.steps = nn.ModuleDict({dataset: Projection() for dataset in (PASCAL, CIHP)})
        self.transfers = nn.ModuleDict(
            {f"{a} to {b}": Transfer(a, b) for a, b in itertools.permutations(ROLES, 2)}
        )
        self.merges = nn.ModuleDict({dataset: Projection(5 * NODE_CHANNELS) for dataset in ROLES})
        self.readouts = nn.ModuleDict(
            {dataset: Readout(class_count(dataset), has_pixel_rows=False) for dataset in ROLES}
        )

    def forward(self, images: Tensor, dataset: str) -> dict[str, Tensor]:
        features = self.backbone(images)
        with without_autocast(images.device):
            nodes = {name: graph(features) for name, graph in self.graphs.items()}
            for _ in range(ROUNDS):  # every round has the first round's weights
                nodes = {name: self._step(name, own) for name, own in nodes.items()}
                nodes = {name: self._merged(name, nodes) for name in nodes}
        # The original reads ATR's output from Pascal's nodes.
        logits = self.readouts[dataset](features, nodes[PASCAL if dataset == ATR else dataset])
        return {"logits": resized(logits, images.shape[2:], True)}

    def _step(self, dataset: str, nodes: Tensor) -> Tensor:
        step = self.steps[CIHP if dataset == ATR else dataset]  # ATR's nodes take CIHP's weights
        return step(nodes, self.graphs[dataset].adjacency)

    def _merged(self, target: str, nodes: dict[str, Tensor]) -> Tensor:
        parts = [nodes[target]]
        for source in nodes:
            if source != target:
                parts += self.transfers[f"{source} to {target}"](nodes[source], nodes[target])
        return self.merges[target](torch.cat(parts, 2))

    def checkpoint_names(self) -> Names:
        """Pair each layer with its name in Gaoyiminggithub/Graphonomy."""
        yield from backbone_names()
        for dataset, role in ROLES.items():
            yield from _graph_names(f"graphs.{dataset}", f"{role}_featuremap_2_graph")
            yield f"steps.{dataset}", f"{role}_graph_conv1"
            yield f"merges.{dataset}", f"fc_graph_{role}"
            yield from _readout_names(f"readouts.{dataset}", role, has_pixel_rows=False)
        for a, b in itertools.permutations(ROLES, 2):
            yield f"transfers.{a} to {b}.projection", f"transpose_graph_{ROLES[a]}2{ROLES[b]}"


def _graph_names(ours: str, theirs: str) -> Names:
    yield from ((ours, theirs), (f"{ours}.assignment", f"{theirs}.pre_fea"))


def _readout_names(ours: str, role: str, *, has_pixel_rows: bool) -> Names:
    scoring = "node_fea" if has_pixel_rows else "node_fea_for_hidden"
    yield ours, f"{role}_graph_2_fea"
    yield f"{ours}.scoring", f"{role}_graph_2_fea.{scoring}"
    yield f"{ours}.skip", f"{role}_skip_conv.0"
    yield f"{ours}.out", "semantic" if role == "target" else f"{role}_semantic"
