"""A model with its preprocessing: images in, class maps out, with test-time augmentation."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from human_parsers.models.adapter import Adapter
from human_parsers.networks.blocks import resized
from human_parsers.runtime.devices import true_fp32
from human_parsers.transforms.letterbox import under_centres
from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.transforms.stretching import uploaded
from human_parsers.transforms.warping import (
    Normaliser,
    letterbox_of,
    picked,
    picked_from_enlarged,
    warped,
)
from human_parsers.transforms.windows import slide
from manifests.imaging.images import IGNORE
from manifests.support.errors import InputError

Size = tuple[int, int]

NEVER = -1e9  # the score of a class that none of the model's maps to


class TestTimeAugmentation(NamedTuple):
    """Which views of an image are averaged, and the classes that the answer is in."""

    classes: int | None = None  # those in which the views are averaged
    mirrored_classes: Sequence[int] | None = None  # each one's id in a mirror; None is no flip
    scales: Sequence[float] = (1.0,)
    geometry: str = "exact"
    class_map: Sequence[int] | None = None  # from the model's classes to those
    merged_classes: Sequence[int] | None = None  # from those to a merged label set's

    @property
    def views(self) -> int:
        return len(self.scales) * (1 if self.mirrored_classes is None else 2)


class _View(NamedTuple):
    logits: Tensor  # already turned the right way round
    is_mirrored: bool


class Answer(NamedTuple):
    maps: list[Tensor]  # for each group of images
    is_sound: Tensor  # False after a NaN or a stray class id; reading it waits for the device


class Pipeline:
    """It takes groups of images on its device, each RGB (image, height, width, 3) of one size.

    Every step is one operation for a whole group, and groups with the same input size share the
    network's call. Nothing is read back from the device.
    """

    def __init__(self, model: Adapter, preprocessing: Preprocessing) -> None:
        self.model = model
        self.preprocessing = preprocessing
        self.device = model.device
        self._normalise = Normaliser(preprocessing, self.device)

    def __str__(self) -> str:
        classes = f", {self.model.classes} classes" if self.model.classes else ""
        return f"{self.model.title}{classes}; {self.preprocessing}"

    def true_fp32(self) -> AbstractContextManager[None]:
        settings = self.preprocessing
        return true_fp32(fixed_shapes=settings.resize not in ("fit", "native"))

    def averages_probabilities(self, tta: TestTimeAugmentation) -> bool:
        """Whether the scores that `maps` reduces are probabilities, and not logits."""
        return tta.views > 1 and self.preprocessing.average == "probabilities"

    def inputs(self, groups: Sequence[Tensor]) -> Tensor:
        """The network's batch, for groups with one input size."""
        parts = [warped(group, self.preprocessing) for group in groups]
        pixels = torch.cat(parts) if len(parts) > 1 else parts[0]
        # The originals warp 8-bit images. An attack needs the gradient that rounding loses.
        return self._normalise(pixels if pixels.requires_grad else pixels.round())

    @torch.no_grad()
    def predict(self, groups: Sequence[Tensor], tta: TestTimeAugmentation) -> Answer:
        """Class ids, as uint8 (image, height, width)."""
        return self.maps(groups, tta, _best_class)

    def maps(
        self,
        groups: Sequence[Tensor],
        tta: TestTimeAugmentation,
        reduce: Callable[[Tensor], Tensor],
    ) -> Answer:
        """`reduce` of each group's scores (image, class, height, width), at the images' size."""
        by_frame, maps, checks = defaultdict(list), {}, []
        for index, group in enumerate(groups):
            by_frame[self.preprocessing.input_size(*group.shape[1:3])].append(index)
        with self.true_fp32():
            for frame, members in by_frame.items():
                views = list(self._views(self.inputs([groups[i] for i in members]), tta))
                checks += [self._is_sound(view.logits, tta) for view in views]
                start = 0
                for index in members:
                    count, height, width, _ = groups[index].shape
                    own = [_View(logits[start : start + count], flag) for logits, flag in views]
                    maps[index] = self._brought_back(own, frame, (height, width), tta, reduce)
                    start += count
        return Answer([maps[index] for index in range(len(groups))], torch.stack(checks).all())

    def unsound(self) -> InputError:
        """What to say if an answer was not sound."""
        if self._gives_ids:
            return InputError("The model gave class ids outside the benchmark's classes.")
        if self.model.form and self.model.form.kind == "one probability":
            return InputError(
                "The model's one channel is NaN, or is a probability for some images and not for "
                "others. Turn it into two logits with a postprocess."
            )
        way_out = (
            "Check its weights." if self.model.precision == "fp32" else "Try --precision fp32."
        )
        return InputError(f"The model gave NaN or infinite logits. {way_out}")

    @property
    def _gives_ids(self) -> bool:
        return self.model.form is not None and self.model.form.kind == "class ids"

    def _is_sound(self, output: Tensor, tta: TestTimeAugmentation) -> Tensor:
        if not self._gives_ids:
            return output.sum().isfinite()
        count = len(tta.class_map) if tta.class_map else tta.classes or IGNORE
        return (output == output.round().clamp(0, count - 1)).all()

    def _views(self, inputs: Tensor, tta: TestTimeAugmentation) -> Iterator[_View]:
        for scale in tta.scales:
            size = [max(1, int(side * scale)) for side in inputs.shape[2:]]
            scaled = resized(inputs, size, self.preprocessing.align_corners)
            yield _View(self._logits(scaled, tta), False)
            if tta.mirrored_classes is not None:
                yield _View(self._logits(scaled.flip(3), tta).flip(3), True)

    def _logits(self, inputs: Tensor, tta: TestTimeAugmentation) -> Tensor:
        settings, classes = self.preprocessing, len(tta.class_map) if tta.class_map else tta.classes

        def of_window(window: Tensor) -> Tensor:
            return resized(self.model(window, classes), window.shape[2:], settings.align_corners)

        logits = (
            slide(of_window, inputs, settings) if settings.window else self.model(inputs, classes)
        )
        if tta.views > 1 or settings.window:
            self.model.require_logits("Averaging over flips, scales or windows")
        if not self._gives_ids:
            check_classes(logits.shape[1], tta)
        return logits

    def _brought_back(
        self,
        views: list[_View],
        frame: Size,
        size: Size,
        tta: TestTimeAugmentation,
        reduce: Callable[[Tensor], Tensor],
    ) -> Tensor:
        settings, align_corners = self.preprocessing, self.preprocessing.align_corners

        def through(*sizes: Size) -> Callable[[Tensor], Tensor]:
            def resize(logits: Tensor) -> Tensor:
                for step in sizes:
                    logits = resized(logits, step, align_corners)
                return logits

            return resize

        if not settings.is_letterbox:
            if self._gives_ids:
                return _class_ids(views[0].logits, size, tta)
            # mmsegmentation passes through the input's size on the way.
            in_two_steps = settings.resize == "fit" and not self.model.resizes_once
            sizes = [frame, size] if in_two_steps else [size]
            return reduce(self._average(views, through(*sizes), tta))
        rows, columns = letterbox_of(settings, size, truncate=tta.geometry == "paper").nearest(
            *size
        )
        if self._gives_ids:
            return picked(_class_ids(views[0].logits, frame, tta), rows, columns)
        is_coarse = all(2 * view.logits.shape[2] <= frame[0] for view in views)
        if is_coarse and size[0] * size[1] < frame[0] * frame[1] and not tta.class_map:
            # Most of the frame would be upsampled only to be dropped.
            sample = partial(
                picked_from_enlarged,
                size=frame,
                rows=rows,
                columns=columns,
                align_corners=align_corners,
            )
            return reduce(self._average(views, sample, tta))
        return picked(reduce(self._average(views, through(frame), tta)), rows, columns)

    def _average(
        self, views: list[_View], resize: Callable[[Tensor], Tensor], tta: TestTimeAugmentation
    ) -> Tensor:
        """One group's views, as scores for the data set's classes."""
        total = None
        for logits, is_mirrored in views:
            scores = resize(logits)
            if self.averages_probabilities(tta):
                scores = scores.softmax(1)
            if tta.class_map:
                scores = _merged(scores, tta.class_map, tta.classes)
            if is_mirrored and tta.mirrored_classes:
                scores = scores.index_select(1, _table(tta.mirrored_classes, scores))
            total = scores if total is None else total + scores
        assert total is not None, "there is at least one scale"
        mean = total / len(views) if len(views) > 1 else total
        return _merged(mean, tta.merged_classes, None) if tta.merged_classes else mean


def check_classes(predicted: int, tta: TestTimeAugmentation) -> None:
    mapping, classes = tta.class_map, tta.classes
    if mapping and len(mapping) != predicted:
        raise InputError(
            f"class_map has {len(mapping)} entries, and the model {predicted} classes."
        )
    if mapping and max(mapping) >= (classes or IGNORE):
        last = (classes or IGNORE) - 1
        raise InputError(f"class_map names class {max(mapping)}; the last one is {last}.")
    if not mapping and classes not in (None, predicted):
        raise InputError(
            f"The model has {predicted} classes, and the benchmark {classes}. Use a checkpoint "
            "for this data set, or give a class_map in --preprocessing."
        )
    if not mapping and predicted > IGNORE:
        raise InputError(
            f"The model has {predicted} classes, and a mask holds at most {IGNORE}. Merge them "
            "with a class_map."
        )


def _best_class(scores: Tensor) -> Tensor:
    return scores.max(1).indices.to(torch.uint8)


def _table(values: Sequence[int], like: Tensor) -> Tensor:
    return uploaded(torch.from_numpy(np.array(values, np.int64)), like.device)


def _class_ids(output: Tensor, size: Size, tta: TestTimeAugmentation) -> Tensor:
    """A model's own class ids, at `size`. Stray ones are kept in range; the check reports them."""
    rows, columns = map(under_centres, output.shape[2:], size)
    table = np.array(tta.class_map or range(tta.classes or IGNORE))
    table = np.array(tta.merged_classes)[table] if tta.merged_classes else table
    ids = picked(output[:, 0].long(), rows, columns).clamp(0, len(table) - 1)
    return _table(table.tolist(), output)[ids].to(torch.uint8)


def _merged(scores: Tensor, class_map: Sequence[int], classes: int | None) -> Tensor:
    """Each of the data set's classes takes the best score of those that map to it."""
    count, _, height, width = scores.shape
    merged = scores.new_full((count, classes or max(class_map) + 1, height, width), NEVER)
    targets = _table(class_map, scores).view(1, -1, 1, 1).expand_as(scores)
    return merged.scatter_reduce(1, targets, scores, "amax")
