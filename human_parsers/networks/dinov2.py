"""DINOv2's vision transformer (Oquab et al. 2023), as a backbone."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from human_parsers.networks.blocks import Stages, resized

PATCH = 14
TRAINED_GRID = 37  # the position embeddings are stored for a grid of 37 × 37 patches
HEAD_CHANNELS = 64
EPSILON = 1e-6
# The name of each layer of a transformer block in Hugging Face's checkpoints.
PUBLISHED_LAYERS = {
    "attention_norm": "norm1",
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "attention_out": "attention.output.dense",
    "mlp_norm": "norm2",
    "mlp_in": "mlp.fc1",
    "mlp_out": "mlp.fc2",
}


class Block(nn.Module):
    """One DINOv2 transformer block: self-attention and an MLP, with pre-norm and layer scale."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width, EPSILON)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.attention_out = nn.Linear(width, width)
        self.attention_scale = nn.Parameter(torch.ones(width))
        self.mlp_norm = nn.LayerNorm(width, EPSILON)
        self.mlp_in = nn.Linear(width, 4 * width)
        self.mlp_out = nn.Linear(4 * width, width)
        self.mlp_scale = nn.Parameter(torch.ones(width))

    def forward(self, tokens: Tensor) -> Tensor:
        """Apply self-attention and then the MLP to (batch, token, channel), each as a residual."""
        tokens = tokens.addcmul(self.attention_scale, self._attention(self.attention_norm(tokens)))
        return tokens.addcmul(self.mlp_scale, self._mlp(self.mlp_norm(tokens)))

    def _attention(self, tokens: Tensor) -> Tensor:
        query, key, value = (
            layer(tokens).unflatten(2, (-1, HEAD_CHANNELS)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(query, key, value)
        return self.attention_out(attended.transpose(1, 2).flatten(2))

    def _mlp(self, tokens: Tensor) -> Tensor:
        return self.mlp_out(functional.gelu(self.mlp_in(tokens)))


class Dinov2(Stages):
    """The DINOv2 vision transformer, as a backbone that returns the patch tokens of some blocks.

    `taken` lists those blocks, counting from 1. Blocks after the last of them are not built.
    """

    def __init__(self, width: int, taken: Sequence[int]) -> None:
        super().__init__()
        self.taken = taken
        self.channels = [width] * len(taken)
        self.patches = nn.Conv2d(3, width, PATCH, PATCH)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, 1 + TRAINED_GRID**2, width))
        self.blocks = nn.ModuleList(Block(width) for _ in range(max(taken)))
        self.norm = nn.LayerNorm(width, EPSILON)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the layer-normalised patch tokens after each chosen block, as feature maps.

        Each map is (batch, channel, patch rows, patch columns). The input is first resized to a
        multiple of the patch size, so that the maps cover the entire image.
        """
        grid = [max(1, round(side / PATCH)) for side in images.shape[2:]]
        patches = self.patches(resized(images, [PATCH * count for count in grid], False))
        first = (self.class_token + self.positions[:, :1]).expand(len(images), -1, -1)
        tokens = torch.cat([first, (patches + self._positions(grid)).flatten(2).mT], 1)
        stages = []
        for number, block in enumerate(self.blocks, 1):
            tokens = block(tokens)
            if number in self.taken:
                stages.append(self.norm(tokens[:, 1:]).mT.unflatten(2, grid))
        return stages

    def _positions(self, grid: list[int]) -> Tensor:
        stored = self.positions[:, 1:].mT.unflatten(2, (TRAINED_GRID, TRAINED_GRID))
        return functional.interpolate(stored.float(), grid, mode="bicubic").to(stored.dtype)

    def published_names(self) -> Iterator[tuple[str, str]]:
        """Yield (tensor name, name in the checkpoint) pairs for Hugging Face's DINOv2 weights."""
        yield "class_token", "embeddings.cls_token"
        yield "positions", "embeddings.position_embeddings"
        layers = {"patches": "embeddings.patch_embeddings.projection", "norm": "layernorm"}
        for place in range(len(self.blocks)):
            ours, theirs = f"blocks.{place}", f"encoder.layer.{place}"
            layers |= {f"{ours}.{a}": f"{theirs}.{b}" for a, b in PUBLISHED_LAYERS.items()}
            yield f"{ours}.attention_scale", f"{theirs}.layer_scale1.lambda1"
            yield f"{ours}.mlp_scale", f"{theirs}.layer_scale2.lambda1"
        for ours, theirs in layers.items():
            yield from ((f"{ours}.{kind}", f"{theirs}.{kind}") for kind in ("weight", "bias"))
