"""The `Parser`, which combines a model with its preprocessing to turn images into masks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from human_parsers.class_mapping import ClassMapping
from human_parsers.models.adapter import Adapter
from human_parsers.networks.blocks import resized
from human_parsers.runtime.devices import without_autocast
from human_parsers.transforms.letterbox import nearest_indices
from human_parsers.transforms.stretching import stretched
from human_parsers.transforms.warping import (
    Normaliser,
    letterbox_of,
    picked,
    select_upsampled,
    warped,
)
from human_parsers.transforms.windows import slide
from human_parsers.tta import TestTimeAugmentation, View
from manifests.imaging.images import IGNORE, checked_rgb
from manifests.support.errors import InputError

Size = tuple[int, int]
Resize = Callable[[Tensor], Tensor]


def best_class(scores: Tensor) -> Tensor:
    """Return each pixel's top-scoring class id as uint8, from (image, class, height, width)."""
    return scores.max(1).indices.to(torch.uint8)


class PredictionOptions(NamedTuple):
    """The settings of `Parser.predict`: test-time augmentation, class mapping and extra outputs."""

    tta: TestTimeAugmentation = TestTimeAugmentation()
    mapping: ClassMapping = ClassMapping()
    geometry: str = "exact"  # "paper" rounds the letterbox's centre down, as the authors' code does
    # This turns the averaged scores (image, class, height, width) into the returned maps.
    from_scores: Callable[[Tensor], Tensor] = best_class
    with_confidences: bool = False
    needs_logits: bool = False  # whether a model's probabilities are replaced by their logarithms


class Prediction(NamedTuple):
    """The output of `Parser.predict`: masks, a validity flag, and optional confidences."""

    maps: list[Tensor]  # one batch of masks for each group of images
    is_valid: Tensor  # False after a NaN or a stray class id; reading it waits for the device
    confidences: list[Tensor | None]  # on request, the probability of each pixel's class


class Parser:
    """A model with its preprocessing, which turns RGB images into masks of class ids.

    `load` returns a parser, and `evaluator.run` accepts one.

    Args:
        model: The adapter of a loaded model, already on its device and with its preprocessing set.

    Attributes:
        model: The model's adapter, which gives every model format the same calling interface.
        preprocessing: The settings with which an image is resized and normalised for the network.
        device: The torch device on which the model runs.

    Examples:
        >>> mask = human_parsers.load("schp.pth")(image)
    """

    def __init__(self, model: Adapter) -> None:
        self.model = model
        self.preprocessing = self.model.preprocessing
        self.device = self.model.device
        self._normalise = Normaliser(self.preprocessing, self.device)

    def __repr__(self) -> str:
        return f"<Parser {self.model}>"

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Parse one image, and return its mask.

        Args:
            image: An RGB uint8 array (height, width, 3).

        Returns:
            The class id of each pixel, as uint8 (height, width).

        Raises:
            InputError: The image is not such an array, the model's output is invalid, or the
                preprocessing has a `class_map` by names, which needs a benchmark's classes.
        """
        class_map = self.preprocessing.class_map
        if isinstance(class_map, dict):
            raise InputError(
                "A class_map that uses class names needs a benchmark's classes. Run this parser "
                "with evaluator.run, or give class_map as a list of class ids."
            )
        pixels = torch.from_numpy(checked_rgb(image)).to(self.device)
        options = PredictionOptions(mapping=ClassMapping(class_map=class_map))
        prediction = self.predict([pixels[None]], options)
        if not prediction.is_valid:
            raise self.model.invalid_output_error()
        return prediction.maps[0][0].cpu().numpy()

    def inputs(self, groups: Sequence[Tensor]) -> Tensor:
        """Resize and normalise images into one batch for the network.

        Args:
            groups: Batches of RGB images, each (image, height, width, 3) and on `device`. The
                preprocessing must resize them all to the same input size.

        Returns:
            The network's input batch, as float32 (image, 3, height, width).
        """
        with without_autocast(self.device):
            parts = [self._inputs_of(group) for group in groups]
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _inputs_of(self, images: Tensor) -> Tensor:
        if (own := self.model.own_inputs(images)) is not None:
            return own
        pixels = warped(images, self.preprocessing, self.model.input_size(*images.shape[1:3]))
        # Round, because the published parsers warp 8-bit images. An attack skips the rounding,
        # which would destroy its gradient.
        return self._normalise(pixels if pixels.requires_grad else pixels.round())

    def _scaled(self, inputs: Tensor, size: Size) -> Tensor:
        """Resize the network's batch for a test-time scale."""
        interpolation = self.preprocessing.scale_interpolation
        if interpolation is None:
            return resized(inputs, size, self.preprocessing.align_corners)
        images = self._normalise.denormalised(inputs).permute(0, 2, 3, 1)
        if inputs.requires_grad:
            return self._normalise(stretched(images, size, interpolation))
        pixels = stretched(images.round().clamp(0, 255).byte(), size, interpolation)
        return self._normalise(pixels.round())

    def predict(
        self, groups: Sequence[Tensor], options: PredictionOptions | None = None
    ) -> Prediction:
        """Parse batches of images, and leave the results on the device without waiting for it.

        Each step processes a whole group at once, and groups with the same input size share one
        call of the network. Gradients are tracked only if the images require them.

        Args:
            groups: Batches of RGB images, each (image, height, width, 3) and on `device`.
            options: The test-time augmentation and class mapping, as `evaluator.run` sets them. By
                default, neither is applied.

        Returns:
            A named tuple of three fields. `maps` has each group's class ids, as uint8 (image,
                height, width). `is_valid` is False if the network gave a NaN, an infinity or a
                class id out of range. `confidences` has the probability of each pixel's predicted
                class, if `options` asks for it.
        """
        options = options or PredictionOptions()
        network = partial(self.logits_of_view, options=options)
        by_frame = defaultdict(list)
        maps = {}
        confidences = {}
        checks = []
        for index, group in enumerate(groups):
            by_frame[self.model.input_size(*group.shape[1:3])].append(index)
        with self.model.computing(), torch.set_grad_enabled(groups[0].requires_grad):
            for frame, members in by_frame.items():
                inputs = self.inputs([groups[index] for index in members])
                views = list(options.tta.views(inputs, network, self._scaled))
                checks += [self._is_valid(view.logits, options.mapping) for view in views]
                start = 0
                for index in members:
                    count, height, width, _ = groups[index].shape
                    own = [View(logits[start : start + count], flag) for logits, flag in views]
                    size = height, width
                    maps[index] = self._at_image_size(own, frame, size, options, self._classes)
                    if options.with_confidences:
                        of_classes = self._at_image_size(
                            own, frame, size, options, self._probabilities, repeats_edge=True
                        )
                        confidences[index] = of_classes.gather(1, maps[index][:, None].long())[:, 0]
                    start += count
        order = range(len(groups))
        is_valid = torch.stack(checks).all()
        return Prediction([maps[i] for i in order], is_valid, [confidences.get(i) for i in order])

    def logits_of_view(self, inputs: Tensor, options: PredictionOptions) -> Tensor:
        """Run the network on one normalised batch, with sliding windows if they are configured.

        Args:
            inputs: A normalised batch (image, 3, height, width), at one scale and flip.
            options: The prediction options, which give the expected number of classes and say
                whether probabilities must be converted to logits.

        Returns:
            Scores for the model's own classes, as float (image, class, height, width), not yet
                resized to the image. A model that predicts class ids gives one channel of ids.

        Raises:
            InputError: The number of classes does not fit the class mapping, or the model gives
                class ids where scores must be averaged.
        """
        settings = self.preprocessing
        classes = [count] if (count := options.mapping.model_classes) else []

        def of_window(window: Tensor) -> Tensor:
            return resized(self.model(window, classes), window.shape[2:], settings.align_corners)

        logits = (
            slide(of_window, inputs, settings) if settings.window else self.model(inputs, classes)
        )
        if options.tta.view_count > 1 or settings.window:
            self.model.require_logits("Averaging over flips, scales or windows")
        if not self.model.gives_ids:
            options.mapping.check(logits.shape[1])
        return self.model.as_logits(logits) if options.needs_logits else logits

    def _is_valid(self, output: Tensor, mapping: ClassMapping) -> Tensor:
        if not self.model.gives_ids:
            return output.sum().isfinite()
        return (output == output.round().clamp(0, (mapping.model_classes or IGNORE) - 1)).all()

    def _classes(self, views: list[View], options: PredictionOptions, resize: Resize) -> Tensor:
        scores = options.tta.average(views, options.mapping, self.preprocessing, resize)
        return options.from_scores(scores)

    def _probabilities(
        self, views: list[View], options: PredictionOptions, resize: Resize
    ) -> Tensor:
        return options.tta.probabilities(views, options.mapping, self.model, resize)

    def _at_image_size(
        self,
        views: list[View],
        frame: Size,
        size: Size,
        options: PredictionOptions,
        read: Callable[[list[View], PredictionOptions, Resize], Tensor],
        *,
        repeats_edge: bool = False,
    ) -> Tensor:
        """Resize one group's predictions from `frame`, the network's input size, to the image size.

        A pixel that falls outside the letterbox gets 0 or, with `repeats_edge`, the nearest value.
        """
        settings = self.preprocessing
        _, mapping, geometry, *_ = options
        resize = partial(resized, align_corners=settings.align_corners)
        averaged = partial(read, views, options)

        def through(*sizes: Size) -> Tensor:
            if not self.model.gives_ids:
                return averaged(lambda logits: reduce(resize, sizes, logits))
            ids = views[0].logits[:, 0].long()
            return mapping.map_ids(picked(ids, *map(nearest_indices, ids.shape[1:], sizes[-1])))

        if not settings.is_letterbox:
            # mmsegmentation resizes logits to the input size first, and then to the image size.
            in_two_steps = settings.resize == "fit" and not self.model.resizes_once
            return through(frame, size) if in_two_steps else through(size)
        rows, columns = letterbox_of(settings, size, truncate=geometry == "paper").nearest(*size)
        if repeats_edge:
            rows = rows.clip(0, frame[0] - 1)
            columns = columns.clip(0, frame[1] - 1)
        is_coarse = all(2 * view.logits.shape[2] <= frame[0] for view in views)
        is_small = size[0] * size[1] < frame[0] * frame[1]
        if is_coarse and is_small and not mapping.class_map and not self.model.gives_ids:
            # Interpolate only the needed pixels. Most of a fully upsampled frame would be dropped.
            return averaged(
                lambda logits: select_upsampled(
                    logits, frame, rows, columns, settings.align_corners
                )
            )
        return picked(through(frame), rows, columns)
