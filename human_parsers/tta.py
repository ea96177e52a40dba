"""Test-time augmentation: running a network on scaled and flipped inputs, and averaging."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from human_parsers.class_mapping import ClassMapping
from human_parsers.models.adapter import Adapter
from human_parsers.transforms.preprocessing import Preprocessing

PROBABILITY_FLOOR = 1e-37  # near the smallest normal float32; it keeps logarithms finite


class View(NamedTuple):
    """The network's output for one scaled, and possibly mirrored, copy of a batch."""

    logits: Tensor  # already flipped back, but with left and right classes not yet swapped
    is_mirrored: bool


class TestTimeAugmentation(NamedTuple):
    """The scales and the horizontal flip over which a prediction is averaged.

    Each combination of a scale and a flip is a view. The default has one view: the unchanged image.
    """

    scales: Sequence[float] = (1.0,)
    flip: bool = False

    @property
    def view_count(self) -> int:
        """Return the number of views per image: one for each scale, doubled by the flip."""
        return len(self.scales) * (2 if self.flip else 1)

    def averages_probabilities(self, settings: Preprocessing) -> bool:
        """Tell whether `average` applies a softmax to each view, and so returns probabilities."""
        return self.view_count > 1 and settings.average != "logits"

    def _resizes_probabilities(self, settings: Preprocessing) -> bool:
        return self.view_count > 1 and settings.average == "resized-probabilities"

    def views(
        self,
        inputs: Tensor,
        network: Callable[[Tensor], Tensor],
        resize: Callable[[Tensor, tuple[int, int]], Tensor],
    ) -> Iterator[View]:
        """Yield the network's output for each scale of the inputs and, with `flip`, its mirror."""
        for scale in self.scales:
            height, width = (max(1, int(side * scale)) for side in inputs.shape[2:])
            scaled = inputs if scale == 1 else resize(inputs, (height, width))
            yield View(network(scaled), False)
            if self.flip:
                yield View(network(scaled.flip(3)).flip(3), True)

    def average(
        self,
        views: Sequence[View],
        mapping: ClassMapping,
        settings: Preprocessing,
        resize: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """Resize the views' scores, map them to the dataset's classes, and return their mean.

        `settings.average` decides whether logits or probabilities are averaged.
        """
        total = None
        for logits, is_mirrored in views:
            if self._resizes_probabilities(settings):
                scores = resize(logits.softmax(1))
            elif self.averages_probabilities(settings):
                scores = resize(logits).softmax(1)
            else:
                scores = resize(logits)
            scores = mapping.map_scores(scores, is_mirrored=is_mirrored)
            total = scores if total is None else total + scores
        assert total is not None, "there is at least one scale"
        return mapping.merge_scores(total / len(views) if len(views) > 1 else total)

    def probabilities(
        self,
        views: Sequence[View],
        mapping: ClassMapping,
        model: Adapter,
        resize: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """Return per-pixel class probabilities, averaged over the views as `average` does it.

        Where several classes are merged into one, their probabilities are added.
        """
        if self._resizes_probabilities(model.preprocessing):
            views = [View(logits.softmax(1), flag) for logits, flag in views]
        each = [
            mapping.map_scores(model.probabilities(scores, resize), is_mirrored=flag, add=True)
            for scores, flag in views
        ]
        mean = sum(each[1:], each[0]) / len(each)
        if len(each) > 1 and not self.averages_probabilities(model.preprocessing):
            logs = [view.clamp(min=PROBABILITY_FLOOR).log() for view in each]
            of_logits = (sum(logs[1:], logs[0]) / len(logs)).softmax(1)
            mean = mean.where(model.is_linear(views[0].logits), of_logits)
        return mapping.merge_scores(mean, add=True)
