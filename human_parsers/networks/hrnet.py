"""HRNet (Wang et al. 2020), with its plain head or with OCR (Yuan et al. 2020).

HRNet keeps up to four branches of features, each at half the resolution of the one before, and
repeatedly adds each branch to all the others.
"""

from torch import Tensor, nn

from human_parsers.networks.blocks import (
    LINEAR,
    RELU,
    Classifier,
    ConcatConv,
    ConvNormAct,
    attend,
    resized,
)
from human_parsers.networks.published_names import (
    Names,
    numbered_names,
    residual_names,
    unit_names,
)
from human_parsers.networks.resnet import Residual

BLOCKS = 4  # the number of consecutive residual blocks in a branch
EXCHANGES = (1, 4, 3)  # `Exchange` modules in the stages with two, three and four branches
STEM_CHANNELS = 64
BOTTLENECK_CHANNELS = 256
OCR_CHANNELS = 512
KEY_CHANNELS = 256
OCR_DROPOUT = 0.05


def _link(widths: list[int], source: int, target: int) -> nn.Module:
    """Return the layers that convert branch `source`'s features to branch `target`'s channels.

    If the target branch has a lower resolution, the layers also downsample to that resolution.
    """
    inputs, outputs = widths[source], widths[target]
    if source == target:
        return nn.Identity()
    if source > target:
        return ConvNormAct(inputs, outputs, 1, LINEAR)
    halvings = [ConvNormAct(inputs, inputs, 3, stride=2) for _ in range(target - source - 1)]
    return nn.Sequential(*halvings, ConvNormAct(inputs, outputs, 3, LINEAR, stride=2))


class Exchange(nn.Module):
    """One HRNet module: residual blocks on each branch, and then fusion across all resolutions."""

    def __init__(self, widths: list[int], align_corners: bool) -> None:
        super().__init__()
        self.align_corners = align_corners
        self.branches = nn.ModuleList(
            nn.Sequential(*(Residual(width, width, width, 1, 1) for _ in range(BLOCKS)))
            for width in widths
        )
        indices = range(len(widths))
        self.links = nn.ModuleList(
            nn.ModuleList(_link(widths, source, target) for source in indices) for target in indices
        )
        self.act = RELU()

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """Refine each branch's map, and return the sum of all branches at each resolution."""
        maps = [branch(features) for branch, features in zip(self.branches, maps, strict=True)]
        sums = []
        for links, own in zip(self.links, maps, strict=True):
            terms = [
                resized(link(features), own.shape[2:], self.align_corners)
                for link, features in zip(links.children(), maps, strict=True)
            ]
            sums.append(self.act(sum(terms[1:], terms[0])))
        return sums


class Branches(nn.Module):
    """HRNet's backbone, which has four parallel branches at strides 4 to 32.

    `channels` gives the channel count of each branch.
    """

    def __init__(self, width: int, align_corners: bool) -> None:
        super().__init__()
        self.channels = [width << index for index in range(1 + len(EXCHANGES))]
        self.stem = nn.Sequential(
            ConvNormAct(3, STEM_CHANNELS, 3, stride=2),
            ConvNormAct(STEM_CHANNELS, STEM_CHANNELS, 3, stride=2),
        )
        inputs = [STEM_CHANNELS] + [BOTTLENECK_CHANNELS] * (BLOCKS - 1)
        self.bottlenecks = nn.Sequential(
            *(Residual(count, STEM_CHANNELS, BOTTLENECK_CHANNELS, 1, 1) for count in inputs)
        )
        self.first_branch = ConvNormAct(BOTTLENECK_CHANNELS, width, 3)
        parents = [BOTTLENECK_CHANNELS, *self.channels[1:-1]]
        self.new_branches = nn.ModuleList(
            ConvNormAct(parent, own, 3, stride=2)
            for parent, own in zip(parents, self.channels[1:], strict=True)
        )
        self.stages = nn.ModuleList(
            nn.Sequential(*(Exchange(self.channels[:count], align_corners) for _ in range(repeats)))
            for count, repeats in enumerate(EXCHANGES, 2)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the feature maps of the four branches, at strides 4, 8, 16 and 32."""
        parent = self.bottlenecks(self.stem(images))
        maps = [self.first_branch(parent)]
        for new_branch, stage in zip(self.new_branches, self.stages, strict=True):
            maps = stage([*maps, new_branch(parent)])
            parent = maps[-1]
        return maps


class ObjectContext(nn.Module):
    """The object-contextual representation (OCR) module.

    Each pixel attends to the mean features of each class's predicted region.
    """

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.pixels = ConcatConv(widths, OCR_CHANNELS, 3, RELU, align_corners=True, bias=True)
        self.query, self.key = (
            nn.Sequential(
                ConvNormAct(OCR_CHANNELS, KEY_CHANNELS), ConvNormAct(KEY_CHANNELS, KEY_CHANNELS)
            )
            for _ in range(2)
        )
        self.value = ConvNormAct(OCR_CHANNELS, KEY_CHANNELS)
        self.widen = ConvNormAct(KEY_CHANNELS, OCR_CHANNELS)
        self.merge = ConcatConv([OCR_CHANNELS] * 2, OCR_CHANNELS, 1, RELU, align_corners=True)

    def forward(self, maps: list[Tensor], coarse_logits: Tensor) -> Tensor:
        """Return pixel features merged with context from the class regions in `coarse_logits`."""
        size = coarse_logits.shape[2:]
        pixels = self.pixels(maps, size)
        regions = (pixels.flatten(2) @ coarse_logits.flatten(2).softmax(2).mT)[..., None]
        context = attend(
            self.query(pixels), self.key(regions), self.value(regions), KEY_CHANNELS**-0.5
        )
        return self.merge([self.widen(context), pixels], size)


class HRNet(nn.Module):
    """The HRNet segmentation network, optionally with an OCR (object context) head.

    `width` is the channel count of the highest-resolution branch. As in the published models,
    resizing uses `align_corners=True` with OCR, and `align_corners=False` without it.
    """

    def __init__(self, width: int, classes: int, *, with_ocr: bool) -> None:
        super().__init__()
        self.align_corners = with_ocr
        self.backbone = Branches(width, self.align_corners)
        widths = self.backbone.channels
        body = ConcatConv(widths, sum(widths), 1, RELU, align_corners=self.align_corners, bias=True)
        self.head = Classifier(body, sum(widths), classes, 0.0)
        self.ocr = None
        if with_ocr:
            self.ocr = Classifier(ObjectContext(widths), OCR_CHANNELS, classes, OCR_DROPOUT)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Return a dict whose `logits` have the input's height and width."""
        maps = self.backbone(images)
        logits = self.head(maps, maps[0].shape[2:])
        if self.ocr is not None:
            logits = self.ocr(maps, logits)
        return {"logits": resized(logits, images.shape[2:], self.align_corners)}

    def checkpoint_names(self) -> Names:
        """Yield (layer name, name in the checkpoint) pairs for HRNet's published weights.

        The checkpoints are those of HRNet/HRNet-Semantic-Segmentation.
        """
        for index in range(2):
            yield from unit_names(f"backbone.stem.{index}", f"conv{index + 1}", f"bn{index + 1}")
        yield from residual_names(self.backbone.bottlenecks, "backbone.bottlenecks", "layer1")
        yield from numbered_names("backbone.first_branch", "transition1.0")
        for index, stage in enumerate(self.backbone.stages):
            new_branch = f"transition{index + 1}.{index + 1}.0"
            yield from numbered_names(f"backbone.new_branches.{index}", new_branch)
            for place, exchange in stage.named_children():
                ours, theirs = f"backbone.stages.{index}.{place}", f"stage{index + 2}.{place}"
                yield from _exchange_names(exchange, ours, theirs)
        head = "last_layer" if self.ocr is None else "aux_head"
        yield from numbered_names("head.body", head)
        yield "head.out", f"{head}.3"
        if self.ocr is not None:
            yield from _ocr_names()


def _exchange_names(exchange: nn.Module, ours: str, theirs: str) -> Names:
    for index, branch in exchange.get_submodule("branches").named_children():
        yield from residual_names(branch, f"{ours}.branches.{index}", f"{theirs}.branches.{index}")
    for place, module in exchange.get_submodule("links").named_modules():
        if isinstance(module, ConvNormAct):
            yield from numbered_names(f"{ours}.links.{place}", f"{theirs}.fuse_layers.{place}")


def _ocr_names() -> Names:
    yield from numbered_names("ocr.body.pixels", "conv3x3_ocr")
    units = {
        "query.0": ("object_context_block.f_pixel", 0),
        "query.1": ("object_context_block.f_pixel", 2),
        "key.0": ("object_context_block.f_object", 0),
        "key.1": ("object_context_block.f_object", 2),
        "value": ("object_context_block.f_down", 0),
        "widen": ("object_context_block.f_up", 0),
        "merge": ("conv_bn_dropout", 0),
    }
    for ours, (sequence, first) in units.items():
        theirs = f"ocr_distri_head.{sequence}"
        yield from unit_names(f"ocr.body.{ours}", f"{theirs}.{first}", f"{theirs}.{first + 1}.0")
    yield "ocr.out", "cls_head"
