"""A network with its preprocessing: images in, class maps out, with test-time augmentation."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from human_parsers.models.model import Model
from human_parsers.models.outputs import pick_logits
from human_parsers.networks.blocks import resized
from human_parsers.networks.folding import fold
from human_parsers.runtime.devices import PRECISIONS, is_out_of_memory, true_fp32
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.transforms.warping import Normaliser, letterbox_of, unletterboxed, warped
from manifests.support.errors import InputError


class TestTimeAugmentation(NamedTuple):
    """Which views of an image are averaged, and the classes that the answer is in."""

    classes: int | None = None
    mirrored_classes: Sequence[int] | None = None  # each class's id in a mirror; None is no flip
    scales: Sequence[float] = (1.0,)
    geometry: str = "exact"


class _View(NamedTuple):
    logits: Tensor  # already turned the right way round
    is_mirrored: bool


class Pipeline:
    """Takes batches of images, each RGB (height, width, 3) and already on the device."""

    def __init__(
        self,
        network: Model,
        preprocessing: Preprocessing,
        device: torch.device,
        precision: str,
        *,
        compile: bool = False,
    ) -> None:
        self.preprocessing, self.device, self.precision = preprocessing, device, precision
        self.network, self._normalise = network, Normaliser(preprocessing, device)
        module = network.forward
        if isinstance(module, nn.Module):
            module.to(device)
            if network.is_ours:
                fold(module)
                module.requires_grad_(False).to(PRECISIONS[precision])
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._forward = torch.compile(module) if compile else module

    def __str__(self) -> str:
        classes = f", {self.network.classes} classes" if self.network.classes else ""
        return f"{self.network.title}{classes}; {self.preprocessing}"

    def logits(self, inputs: Tensor) -> Tensor:
        """The final head before any upsampling, for a preprocessed batch."""
        network, dtype = self.network, PRECISIONS[self.precision]
        count = network.fixed_batch or len(inputs)
        if len(inputs) != count:
            padded = torch.cat([inputs, inputs.new_zeros(-len(inputs) % count, *inputs.shape[1:])])
            return torch.cat([self.logits(part) for part in padded.split(count)])[: len(inputs)]
        if network.is_ours:
            inputs = inputs.to(dtype, memory_format=torch.channels_last)
        casts = dtype != torch.float32 and not network.is_ours
        with (
            self.true_fp32(),
            torch.autocast(self.device.type, dtype if casts else None, enabled=casts),
        ):
            output = self._forward(inputs) if network.is_ours else self._foreign_output(inputs)
        return pick_logits(output, self.preprocessing.output).float()

    def _foreign_output(self, inputs: Tensor) -> object:
        try:
            return self._forward(inputs.contiguous())
        except Exception as error:  # each kind of model has errors of its own
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            cause = "".join(str(error).strip().splitlines()[-1:])
            raise InputError(
                f"{self.network.title} failed on a float32 input of shape {[*inputs.shape]}; check "
                f"its size and --scales. {type(error).__name__}: {cause}"
            ) from error

    def true_fp32(self) -> AbstractContextManager[None]:
        return true_fp32(fixed_shapes=self.preprocessing.resize not in ("fit", "native"))

    def averages_probabilities(self, testing: TestTimeAugmentation) -> bool:
        """Whether the scores that `maps` reduces are probabilities, and not logits."""
        has_views = len(testing.scales) > 1 or testing.mirrored_classes is not None
        return has_views and self.preprocessing.average == "probabilities"

    @torch.no_grad()
    def predict(self, images: Sequence[Tensor], testing: TestTimeAugmentation) -> list[Tensor]:
        """Each image's class ids, as uint8 (height, width)."""
        return self.maps(images, testing, lambda scores: scores.max(0).indices.to(torch.uint8))

    def maps(
        self,
        images: Sequence[Tensor],
        testing: TestTimeAugmentation,
        reduce: Callable[[Tensor], Tensor],
    ) -> list[Tensor]:
        """`reduce` of each image's scores (class, height, width), at the image's own size."""
        settings, maps = self.preprocessing, {}
        sizes = [(image.shape[0], image.shape[1]) for image in images]
        frames = [settings.input_size(*size) for size in sizes]
        for frame in dict.fromkeys(frames):
            members = [index for index, other in enumerate(frames) if other == frame]
            pixels = torch.cat([warped(images[index], settings) for index in members])
            # The originals warp 8-bit images. An attack needs the gradient that rounding loses.
            inputs = self._normalise(pixels if pixels.requires_grad else pixels.round())
            views = list(self._views(inputs, testing))
            for row, index in enumerate(members):
                own = [_View(view.logits[row : row + 1], view.is_mirrored) for view in views]
                if settings.is_letterbox:
                    box = letterbox_of(settings, sizes[index], truncate=testing.geometry == "paper")
                    found = reduce(self._average(own, [frame], testing))
                    maps[index] = unletterboxed(found, box, *sizes[index])
                else:  # mmsegmentation passes through the input's size on the way
                    steps = [frame, sizes[index]] if settings.resize == "fit" else [sizes[index]]
                    maps[index] = reduce(self._average(own, steps, testing))
            self._check_finite(views)  # last, since it waits for the device
        return [maps[index] for index in range(len(images))]

    def _views(self, inputs: Tensor, testing: TestTimeAugmentation) -> Iterator[_View]:
        for scale in testing.scales:
            size = [max(1, int(side * scale)) for side in inputs.shape[2:]]
            scaled = resized(inputs, size, self.preprocessing.align_corners)
            logits = self.logits(scaled)
            self.check_classes(logits.shape[1], testing.classes)
            yield _View(logits, False)
            if testing.mirrored_classes is not None:
                yield _View(self.logits(scaled.flip(3)).flip(3), True)

    def _average(
        self, views: list[_View], sizes: list[tuple[int, int]], testing: TestTimeAugmentation
    ) -> Tensor:
        """One image's views, each resized through `sizes`, as scores for the data set's classes."""
        settings, total = self.preprocessing, None
        for scores, is_mirrored in views:
            for size in sizes:
                scores = resized(scores, size, settings.align_corners)
            if self.averages_probabilities(testing):
                scores = scores.softmax(1)
            if settings.class_map:
                scores = _merged(scores, settings.class_map, testing.classes)
            if is_mirrored and testing.mirrored_classes:
                scores = torch.stack([scores[:, other] for other in testing.mirrored_classes], 1)
            total = scores if total is None else total + scores
        assert total is not None, "there is at least one scale"
        return total[0] / len(views) if len(views) > 1 else total[0]

    def check_classes(self, predicted: int, classes: int | None) -> None:
        mapping = self.preprocessing.class_map
        if mapping and len(mapping) != predicted:
            raise InputError(
                f"class_map has {len(mapping)} entries, and the model {predicted} classes."
            )
        if mapping and classes and max(mapping) >= classes:
            raise InputError(
                f"class_map names class {max(mapping)}; the last one is {classes - 1}."
            )
        if not mapping and classes not in (None, predicted):
            raise InputError(
                f"The model has {predicted} classes, and the benchmark {classes}. Use a checkpoint "
                "for this data set, or give a class_map in --preprocessing."
            )

    def _check_finite(self, views: list[_View]) -> None:
        if not all(view.logits.isfinite().all() for view in views):
            way_out = "Check its weights." if self.precision == "fp32" else "Try --precision fp32."
            raise InputError(f"The model gave NaN or infinite logits. {way_out}")


def _merged(scores: Tensor, class_map: Sequence[int], classes: int | None) -> Tensor:
    """Each of the data set's classes takes the best score of those that map to it."""
    never = torch.full_like(scores[:, 0], -1e9)
    merged = [never] * (classes or max(class_map) + 1)
    for source, target in enumerate(class_map):
        merged[target] = torch.maximum(merged[target], scores[:, source])
    return torch.stack(merged, 1)
