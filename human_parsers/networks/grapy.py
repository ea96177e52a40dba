"""Grapy-ML (He et al. 2020), which refines DeepLab's features with a pyramid of three graphs.

A first classifier divides the image into regions at three levels: person and background, five
groups of body parts, and the dataset's own classes. At each level the regions attend to one
another, and the result is added to their pixels. All datasets share the first two levels.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from human_parsers.networks.blocks import RELU, attend, resized
from human_parsers.networks.published_names import Names
from human_parsers.networks.xception import CHANNELS, XceptionDeepLab, backbone_names

NODE_CHANNELS = 2 * CHANNELS  # a node holds each channel's mean and maximum over a region
KEY_CHANNELS = NODE_CHANNELS // 8
ATTENTIONS = 3
LEVELS = 3
# Each dataset's classes in five groups: background, head, torso, arms and legs.
GROUPS = {
    "cihp": ([0], [1, 2, 4, 13], [5, 6, 7, 10, 11, 12], [3, 14, 15], [8, 9, 16, 17, 18, 19]),
    "pascal-person-part": ([0], [1], [2], [3, 4], [5, 6]),
    "atr": ([0], [1, 2, 3, 11], [4, 5, 7, 8, 16, 17], [14, 15], [6, 9, 10, 12, 13]),
}
# Checkpoint keys to ignore: layers that the original code builds but never calls.
UNUSED_KEYS = r"semantic_aux_\w+\.|transform\."


def _nodes_of(features: Tensor, regions: Tensor, count: int) -> Tensor:
    """Return each region's mean and maximum features, concatenated as (batch, channel, region).

    `regions` is (batch, 1, pixel), and gives each pixel's region index. The original takes the
    maximum of the features times the region's mask, so the maximum is at least 0 unless the region
    covers the entire image.
    """
    pixels = features.flatten(2)
    masks = (regions == torch.arange(count, device=regions.device)[:, None]).float()
    sizes = masks.sum(2, keepdim=True)
    means = pixels.float() @ (masks / sizes.clamp(min=1)).mT
    floors = torch.where(sizes.mT == pixels.shape[2], -torch.inf, 0).to(pixels.dtype)
    largest = floors.expand_as(means).scatter_reduce(2, regions.expand_as(pixels), pixels, "amax")
    return torch.cat([means.to(pixels.dtype), largest], 1)


class Attention(nn.Module):
    """Self-attention among the nodes (image regions) of one level of Grapy-ML's graph pyramid."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(NODE_CHANNELS)
        self.query, self.key = (nn.Conv1d(NODE_CHANNELS, KEY_CHANNELS, 1) for _ in range(2))
        self.value = nn.Conv1d(NODE_CHANNELS, NODE_CHANNELS, 1)

    def forward(self, nodes: Tensor) -> Tensor:
        """Apply batch norm, residual self-attention and ReLU to (batch, channel, node) features."""
        nodes = self.norm(nodes)
        return (nodes + attend(self.query(nodes), self.key(nodes), self.value(nodes), 1.0)).relu()


def _reasoning() -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(NODE_CHANNELS, NODE_CHANNELS, 1),
        *(Attention() for _ in range(ATTENTIONS)),
        nn.Conv1d(NODE_CHANNELS, CHANNELS, 1),
    )


class DatasetLayers(nn.Module):
    """The layers of Grapy-ML that are specific to one dataset.

    They are the first classifier, the graph reasoning over the dataset's classes, and the final
    classifier.
    """

    group_of_class: Tensor

    def __init__(self, groups: Sequence[Sequence[int]]) -> None:
        super().__init__()
        group_of = {member: index for index, group in enumerate(groups) for member in group}
        table = torch.tensor([group for _, group in sorted(group_of.items())], device="cpu")
        self.register_buffer("group_of_class", table, persistent=False)
        self.first_guess = nn.Conv2d(CHANNELS, len(table), 1)
        self.reasoning = _reasoning()
        self.out = nn.Conv2d(CHANNELS, len(table), 1)


class GrapyML(nn.Module):
    """The Grapy-ML human parser, which predicts the classes of CIHP, Pascal-Person-Part or ATR."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = XceptionDeepLab()
        self.datasets = nn.ModuleDict({name: DatasetLayers(GROUPS[name]) for name in GROUPS})
        self.shared = nn.ModuleList(_reasoning() for _ in range(LEVELS - 1))
        self.transforms = nn.ModuleList(nn.Conv2d(CHANNELS, CHANNELS, 1) for _ in range(LEVELS))
        self.fusion = nn.Sequential(
            nn.Conv2d((1 + LEVELS) * CHANNELS, 2 * CHANNELS, 1),
            nn.Conv2d(2 * CHANNELS, CHANNELS, 1),
            RELU(),
        )

    def forward(self, images: Tensor, dataset: str) -> dict[str, Tensor]:
        """Return a dict whose `logits` have the named dataset's classes and the input's size."""
        own = self.datasets[dataset]
        assert isinstance(own, DatasetLayers)
        maps = [self.backbone(images)]
        classes = own.first_guess(maps[0]).argmax(1, keepdim=True).flatten(2)
        pyramid = [
            (classes.clamp(max=1), 2),
            (own.group_of_class[classes], len(GROUPS[dataset])),
            (classes, len(own.group_of_class)),
        ]
        for (regions, count), reasoning, transform in zip(
            pyramid, [*self.shared, own.reasoning], self.transforms, strict=True
        ):
            nodes = reasoning(_nodes_of(maps[-1], regions, count))
            # The 1×1 convolution is cheaper on the nodes than on the pixels that they spread to.
            nodes = transform(nodes[..., None])[..., 0]
            spread = nodes.gather(2, regions.expand(-1, CHANNELS, -1))
            maps.append(maps[-1] + spread.view_as(maps[-1]))
        logits = own.out(self.fusion(torch.cat(maps, 1)))
        return {"logits": resized(logits, images.shape[2:], True)}

    def checkpoint_names(self) -> Names:
        """Yield (layer name, name in the checkpoint) pairs for Charleshhy/Grapy-ML's weights."""
        yield from backbone_names()
        for dataset in GROUPS:
            ours, short = f"datasets.{dataset}", dataset.partition("-")[0]
            yield f"{ours}.first_guess", f"gcn_network.sem_{short}"
            yield from _reasoning_names(f"{ours}.reasoning", f"_{short}")
            yield f"{ours}.out", f"sem2_{short}"
        for index in range(LEVELS - 1):
            yield from _reasoning_names(f"shared.{index}", str(index + 1))
        for index in range(LEVELS):
            yield f"transforms.{index}", f"gcn_network.transform_lv{index + 1}"
        yield from ((f"fusion.{index}", f"gcn_network.fusion.{index}") for index in (0, 1))


def _reasoning_names(ours: str, suffix: str) -> Names:
    theirs = f"gcn_network.gcn_block_feature{suffix}"
    yield f"{ours}.0", f"{theirs}.graph_transfer"
    for number in range(1, ATTENTIONS + 1):
        yield f"{ours}.{number}.norm", f"{theirs}.bn{number}"
        for part in ("query", "key", "value"):
            yield f"{ours}.{number}.{part}", f"{theirs}.attn{number}.{part}_conv"
    yield f"{ours}.{ATTENTIONS + 1}", f"{theirs}.graph_transfer_back"
