"""MMAN's generator (Luo et al. 2018): a U-Net whose encoder has a ResNet-101's layers.

MMAN's own test script leaves batch norm in training mode, and runs one image at a time. So each
image is normalised by its own statistics, and the published scores include that adaptation. Here a
group norm with one channel in each group does the same for a batch of any size.
"""

import torch
from torch import Tensor, nn

from human_parsers.networks.blocks import LINEAR, ConvNormAct
from human_parsers.networks.published_names import Names, numbered_names
from human_parsers.networks.resnet import BLOCKS, STAGES, WIDTHS

STEM_CHANNELS = 64
SHARPNESS = 5.0  # MMAN's test script multiplies the logits by this before the softmax
# Checkpoint keys to ignore: batch norm statistics, and the training-only low-resolution head.
UNUSED_KEYS = r".*\.(running_mean|running_var|num_batches_tracked)$|.*\.U_1\."


def _unit(inputs: int, outputs: int, kernel: int = 1, **spacing: int) -> ConvNormAct:
    unit = ConvNormAct(inputs, outputs, kernel, LINEAR, **spacing)  # type: ignore[arg-type]
    unit.norm = nn.GroupNorm(outputs, outputs)
    return unit


class Bottleneck(nn.Module):
    """MMAN's residual bottleneck. Unlike a ResNet's, it has only one ReLU, which comes first."""

    def __init__(self, inputs: int, width: int, stride: int, dilation: int) -> None:
        super().__init__()
        spatial = _unit(width, width, 3, stride=stride, dilation=dilation)
        self.units = nn.Sequential(_unit(inputs, width), spatial, _unit(width, 4 * width))
        keeps_shape = inputs == 4 * width
        self.shortcut = nn.Identity() if keeps_shape else _unit(inputs, 4 * width, stride=stride)

    def forward(self, features: Tensor) -> Tensor:
        """Apply ReLU, and return the sum of the three-convolution branch and the shortcut."""
        features = features.relu()
        return self.units(features) + self.shortcut(features)


class Level(nn.Module):
    """One level of MMAN's U-Net, which contains all the deeper levels as a submodule."""

    def __init__(self, depth: int, inputs: int) -> None:
        super().__init__()
        width = WIDTHS[depth]
        stride, _, dilation = STAGES[16][depth]
        is_deepest = depth == len(WIDTHS) - 1
        self.pool = nn.MaxPool2d(3, 2, 1) if depth == 0 else nn.Identity()
        self.blocks = nn.Sequential(
            Bottleneck(inputs, width, stride, dilation),
            *(Bottleneck(4 * width, width, 1, dilation) for _ in range(BLOCKS[101][depth] - 1)),
        )
        self.inner = nn.Identity() if is_deepest else Level(depth + 1, 4 * width)
        if is_deepest:  # the deepest level keeps its input's size, and the others halve it
            self.up = nn.ConvTranspose2d(4 * width, inputs, 3, 1, 1)
        else:
            self.up = nn.ConvTranspose2d(8 * width, inputs, 4, 2, 1)
        self.up_norm = nn.GroupNorm(inputs, inputs, affine=False)
        self.skip = nn.Conv2d(inputs, inputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Concatenate the skip connection with the decoded output of this and all deeper levels.

        The result has the input's height and width, and twice its channels.
        """
        deeper = self.inner(self.blocks(self.pool(features)))
        return torch.cat([self.skip(features), self.up_norm(self.up(deeper.relu()))], 1)

    def checkpoint_names(self, ours: str, theirs: str, number: int) -> Names:
        """Yield (layer name, name in the checkpoint) pairs for this and all deeper levels.

        `ours` and `theirs` are this level's prefixes in the network and in the checkpoint. `number`
        is the level's number in the original code, which counts down from 3 and keeps each level's
        layers in a list.
        """
        listed = f"{theirs}.U{number}"
        first = int(isinstance(self.pool, nn.MaxPool2d))
        for index in range(len(self.blocks)):
            block, original = f"{ours}.blocks.{index}", f"{listed}.{first + index}"
            for unit in range(3):
                yield from numbered_names(f"{block}.units.{unit}", f"{original}.model_cx", 2 * unit)
            yield from numbered_names(f"{block}.shortcut", f"{original}.model_x")
        inner = first + len(self.blocks)
        if isinstance(self.inner, Level):
            yield from self.inner.checkpoint_names(f"{ours}.inner", f"{listed}.{inner}", number - 1)
        yield f"{ours}.up", f"{listed}.{inner + 2}"
        yield f"{ours}.skip", f"{theirs}.con{number}"


class MMAN(nn.Module):
    """MMAN's generator, a U-Net for human parsing. The input's sides must be multiples of 16."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.stem = _unit(3, STEM_CHANNELS, 7, stride=2)
        self.levels = Level(0, STEM_CHANNELS)
        self.out = nn.ConvTranspose2d(2 * STEM_CHANNELS, classes, 4, 2, 1)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Return a dict whose `logits` have the input's size, and are multiplied by 5.

        MMAN's own test script applies the same factor before its softmax.
        """
        return {"logits": SHARPNESS * self.out(self.levels(self.stem(images)).relu())}

    def checkpoint_names(self) -> Names:
        """Yield (layer name, name in the checkpoint) pairs for RoyalVane/MMAN's weights.

        The checkpoint's names are given without their leading `model.`.
        """
        yield from numbered_names("stem", "U4")
        yield from self.levels.checkpoint_names("levels", "U4.2", 3)
        yield "out", "U4.4"
