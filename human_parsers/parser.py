"""A model with its preprocessing: images in, class maps out."""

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
from human_parsers.transforms.letterbox import under_centres
from human_parsers.transforms.stretching import stretched
from human_parsers.transforms.warping import (
    Normaliser,
    letterbox_of,
    picked,
    picked_from_enlarged,
    warped,
)
from human_parsers.transforms.windows import slide
from human_parsers.tta import TestTimeAugmentation, View
from manifests.imaging.images import IGNORE, checked_rgb
from manifests.support.errors import InputError

Size = tuple[int, int]
Resize = Callable[[Tensor], Tensor]


def best_class(scores: Tensor) -> Tensor:
    return scores.max(1).indices.to(torch.uint8)


class PredictionOptions(NamedTuple):
    tta: TestTimeAugmentation = TestTimeAugmentation()
    mapping: ClassMapping = ClassMapping()
    geometry: str = "exact"
    from_scores: Callable[[Tensor], Tensor] = best_class  # of (image, class, height, width)
    with_confidences: bool = False
    needs_logits: bool = False  # whether a model's probabilities are replaced by their logarithms


class Prediction(NamedTuple):
    maps: list[Tensor]  # for each group of images
    is_valid: Tensor  # False after a NaN or a stray class id; reading it waits for the device
    confidences: list[Tensor | None]  # on request, the probability of each pixel's class


class Parser:
    """A model with its preprocessing. `load` makes one, and `evaluator.run` takes one.

    Args:
        model: A model that is prepared: on its device, and with its preprocessing.

    Attributes:
        model: That model, behind the one call that every kind of model has.
        preprocessing: How an image is resized and normalised for it.
        device: Where it runs.

    Example:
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
        """Parse one image.

        Args:
            image: RGB uint8 (height, width, 3).

        Returns:
            Class ids, as uint8 (height, width).

        Example:
            >>> mask = parser(bench.image(bench.ids[0]))
        """
        class_map = self.preprocessing.class_map
        if isinstance(class_map, dict):
            raise InputError("A class_map by names needs a benchmark's classes: use evaluator.run.")
        pixels = torch.from_numpy(checked_rgb(image)).to(self.device)
        options = PredictionOptions(mapping=ClassMapping(class_map=class_map))
        prediction = self.predict([pixels[None]], options)
        if not prediction.is_valid:
            raise self.model.invalid_output_error()
        return prediction.maps[0][0].cpu().numpy()

    def inputs(self, groups: Sequence[Tensor]) -> Tensor:
        """Resize and normalise images.

        Args:
            groups: RGB (image, height, width, 3) on `device`, which all get one input size.

        Returns:
            The network's batch, as float32 (image, 3, height, width).

        Example:
            >>> batch = parser.inputs([torch.from_numpy(image)[None]])
        """
        with without_autocast(self.device):
            parts = [self._inputs_of(group) for group in groups]
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _inputs_of(self, images: Tensor) -> Tensor:
        if (own := self.model.own_inputs(images)) is not None:
            return own
        pixels = warped(images, self.preprocessing, self.model.input_size(*images.shape[1:3]))
        # The originals warp 8-bit images. An attack needs the gradient that rounding loses.
        return self._normalise(pixels if pixels.requires_grad else pixels.round())

    def _scaled(self, inputs: Tensor, size: Size) -> Tensor:
        """Resize the network's batch for a test-time scale."""
        interpolation = self.preprocessing.scale_interpolation
        if interpolation is None:
            return resized(inputs, size, self.preprocessing.align_corners)
        images = self._normalise.undone(inputs).permute(0, 2, 3, 1)
        if inputs.requires_grad:
            return self._normalise(stretched(images, size, interpolation))
        pixels = stretched(images.round().clamp(0, 255).byte(), size, interpolation)
        return self._normalise(pixels.round())

    def predict(
        self, groups: Sequence[Tensor], options: PredictionOptions | None = None
    ) -> Prediction:
        """Parse batches of images, and read nothing back from the device.

        Every step is one operation for a whole group, and groups with the same input size share
        the network's call. Gradients are kept only if the images ask for them.

        Args:
            groups: Each is RGB (image, height, width, 3) on `device`.
            options: How `evaluator.run` averages views and maps classes. By default, neither.

        Returns:
            `maps`, each group's class ids as uint8 (image, height, width); `is_valid`, which is
            False if they came of a NaN; and the `confidences` in them, if the options ask.

        Example:
            >>> (masks,) = parser.predict([torch.from_numpy(frames)]).maps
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
        """Run the network on one normalised batch, in windows if the preprocessing has them."""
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
        """Undo the resize to `frame`, the network's input size, for one group of images.

        A pixel that a letterbox leaves outside gets 0 or, with `repeats_edge`, the nearest value.
        """
        settings = self.preprocessing
        _, mapping, geometry, *_ = options
        resize = partial(resized, align_corners=settings.align_corners)
        averaged = partial(read, views, options)

        def through(*sizes: Size) -> Tensor:
            if not self.model.gives_ids:
                return averaged(lambda logits: reduce(resize, sizes, logits))
            ids = views[0].logits[:, 0].long()
            return mapping.map_ids(picked(ids, *map(under_centres, ids.shape[1:], sizes[-1])))

        if not settings.is_letterbox:
            # mmsegmentation passes through the input's size on the way.
            in_two_steps = settings.resize == "fit" and not self.model.resizes_once
            return through(frame, size) if in_two_steps else through(size)
        rows, columns = letterbox_of(settings, size, truncate=geometry == "paper").nearest(*size)
        if repeats_edge:
            rows = rows.clip(0, frame[0] - 1)
            columns = columns.clip(0, frame[1] - 1)
        is_coarse = all(2 * view.logits.shape[2] <= frame[0] for view in views)
        is_small = size[0] * size[1] < frame[0] * frame[1]
        if is_coarse and is_small and not mapping.class_map and not self.model.gives_ids:
            # Most of the frame would be upsampled only to be dropped.
            return averaged(
                lambda logits: picked_from_enlarged(
                    logits, frame, rows, columns, settings.align_corners
                )
            )
        return picked(through(frame), rows, columns)
