"""Graphonomy (Gong et al. 2019), which refines DeepLab's features with graphs of dataset classes.

The features are pooled into one node for each class. Nodes pass messages to their neighbours, and
to the nodes of other datasets, and are then added back to the features. The original code uses some
layers in place of others, and the published weights were trained that way. This file does the same,
and comments mark each place.

Node tensors are (batch, class, channel). They are sums over all pixels, so they are always float32.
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
# Each dataset's name in the universal checkpoint, in the order that their nodes are concatenated.
ROLES = {PASCAL: "source", CIHP: "target", ATR: "middle"}
# Checkpoint keys to ignore, because the original code does not use them for inference.
UNUSED_IN_BOTH = r".*\.(adj|node_fea_for_res)$"
UNUSED_TRANSFER_KEYS = rf"{UNUSED_IN_BOTH}|(source_)?graph_conv3\."
UNUSED_UNIVERSAL_KEYS = rf"{UNUSED_IN_BOTH}|\w+_graph_conv[23]\.|middle_graph_conv1\."


@functools.cache
def _constants() -> dict[str, Any]:
    return read_toml(Path(__file__).with_suffix(".toml"))


def class_count(dataset: str) -> int:
    """Return the number of classes in one of Graphonomy's datasets, including the background."""
    return len(_constants()["neighbours"][dataset])


def _matrix(inputs: int, outputs: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))


class Projection(nn.Module):
    """A graph convolution: ReLU(mixing × nodes × weight), where the mixing matrix is optional."""

    def __init__(self, inputs: int = NODE_CHANNELS) -> None:
        super().__init__()
        self.weight = _matrix(inputs, NODE_CHANNELS)

    def forward(self, nodes: Tensor, mixing: Tensor | None = None) -> Tensor:
        """Project the nodes' channels, mix the nodes by any `mixing` matrix, and apply ReLU."""
        projected = nodes @ self.weight.float()
        return (projected if mixing is None else mixing.float() @ projected).relu()


class Graph(nn.Module):
    """One dataset's class graph, which pools pixel features into one node for each class.

    The buffer `adjacency` is the graph's normalised adjacency matrix, D^-½ (A + I) D^-½.
    """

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
        """Pool a feature map into (batch, class, channel) nodes, by soft assignment of pixels."""
        pixels = features.flatten(2).mT.float()
        memberships = (pixels @ self.assignment.float()).softmax(2)
        return (memberships.mT @ pixels @ self.weight.float()).relu()


class Transfer(nn.Module):
    """A layer that passes messages from one dataset's class nodes to another dataset's."""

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
        """Return two messages from the source dataset's nodes, each with one row per target node.

        The first weights the source nodes by the cosine similarity of the nodes' features. The
        second weights them by the similarity of the class names.
        """
        cosines = functional.normalize(target, dim=2) @ functional.normalize(source, dim=2).mT
        return [cosines.softmax(2) @ source, self.projection(source, self.by_name)]


class Readout(nn.Module):
    """Graphonomy's output layer, which adds graph context to the features and classifies them.

    The original scores each node at each pixel, as a term for the pixel plus a term for the node.
    The pixel's term cancels in the softmax over the nodes, so all pixels get the same weighted mean
    of the nodes. Set `has_pixel_rows` for a checkpoint that stores both terms' weights in one
    column, with the node's weights last.
    """

    def __init__(self, classes: int, *, has_pixel_rows: bool) -> None:
        super().__init__()
        self.scoring = _matrix(NODE_CHANNELS + (CHANNELS if has_pixel_rows else 0), 1)
        self.weight = _matrix(NODE_CHANNELS, CHANNELS)
        self.skip = nn.Conv2d(CHANNELS, CHANNELS, 1)
        self.out = nn.Conv2d(CHANNELS, classes, 1)

    def forward(self, features: Tensor, nodes: Tensor) -> Tensor:
        """Add a weighted mean of the nodes to every pixel's features, and return class logits."""
        with without_autocast(nodes.device):
            node_weights = (nodes @ self.scoring[-NODE_CHANNELS:].float()).softmax(1)
            context = (node_weights.mT @ nodes @ self.weight.float()).relu().mT[..., None]
        return self.out(self.skip(features).relu() + context.to(features.dtype))


class TransferGraphonomy(nn.Module):
    """The Graphonomy model that predicts one dataset's classes with help from a second's graph.

    `target` names the dataset that is predicted, and `source` names the one that helps.
    """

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
        """Return a dict whose `logits` have the target dataset's classes and the input's size."""
        features = self.backbone(images)
        source_steps = [*self.source_steps, self.source_steps[-1]]  # the original reuses the second
        with without_autocast(images.device):
            source, target = self.source(features), self.target(features)
            for source_step, target_step in zip(source_steps, self.target_steps, strict=True):
                source = source_step(source, self.source.adjacency)
                target = self.merge(torch.cat([target, *self.transfer(source, target)], 2))
                target = target_step(target, self.target.adjacency)
        return {"logits": resized(self.readout(features, target), images.shape[2:], True)}

    def checkpoint_names(self, source_prefix: str) -> Names:
        """Yield (layer name, name in the checkpoint) pairs for Graphonomy's published weights.

        `source_prefix` starts the names of the source graph's layers. It is `source_`, or empty for
        older checkpoints.
        """
        yield from backbone_names()
        for ours, prefix in {"source": source_prefix, "target": "target_"}.items():
            yield from _graph_names(ours, f"{prefix}featuremap_2_graph")
            for index in range(ROUNDS):
                yield f"{ours}_steps.{index}", f"{prefix}graph_conv{index + 1}"
        yield from (("transfer.projection", "transpose_graph"), ("merge", "fc_graph"))
        yield from _readout_names("readout", "target", has_pixel_rows=self.has_pixel_rows)


class UniversalGraphonomy(nn.Module):
    """The Graphonomy model that can predict the classes of Pascal-Person-Part, CIHP or ATR."""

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
        """Return a dict whose `logits` have the named dataset's classes and the input's size."""
        features = self.backbone(images)
        with without_autocast(images.device):
            nodes = {name: graph(features) for name, graph in self.graphs.items()}
            for _ in range(ROUNDS):  # the original uses the first round's weights in every round
                nodes = {name: self._step(name, own) for name, own in nodes.items()}
                nodes = {name: self._merged(name, nodes) for name in nodes}
        # The original computes the ATR output from the Pascal nodes.
        logits = self.readouts[dataset](features, nodes[PASCAL if dataset == ATR else dataset])
        return {"logits": resized(logits, images.shape[2:], True)}

    def _step(self, dataset: str, nodes: Tensor) -> Tensor:
        # The original applies CIHP's weights to the ATR nodes.
        step = self.steps[CIHP if dataset == ATR else dataset]
        return step(nodes, self.graphs[dataset].adjacency)

    def _merged(self, target: str, nodes: dict[str, Tensor]) -> Tensor:
        parts = [nodes[target]]
        for source in nodes:
            if source != target:
                parts += self.transfers[f"{source} to {target}"](nodes[source], nodes[target])
        return self.merges[target](torch.cat(parts, 2))

    def checkpoint_names(self) -> Names:
        """Yield (layer name, name in the checkpoint) pairs for the published universal model.

        The checkpoint is that of Gaoyiminggithub/Graphonomy.
        """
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
