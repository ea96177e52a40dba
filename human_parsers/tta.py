"""Test-time augmentation: which views of an image are taken, and how they are averaged."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from human_parsers.class_mapping import ClassMapping
from human_parsers.models.adapter import Adapter
from human_parsers.transforms.preprocessing import Preprocessing

TINY = 1e-37  # near the least of float32


class View(NamedTuple):
    logits: Tensor  # already turned the right way round
    is_mirrored: bool


class TestTimeAugmentation(NamedTuple):
    """By default, the image alone."""

    scales: Sequence[float] = (1.0,)
    flip: bool = False

    @property
    def view_count(self) -> int:
        return len(self.scales) * (2 if self.flip else 1)

    def averages_probabilities(self, settings: Preprocessing) -> bool:
        """Whether `average` gives probabilities, and not logits."""
        return self.view_count > 1 and settings.average != "logits"

    def _resizes_probabilities(self, settings: Preprocessing) -> bool:
        return self.view_count > 1 and settings.average == "resized-probabilities"

    def views(
        self,
        inputs: Tensor,
        network: Callable[[Tensor], Tensor],
        resize: Callable[[Tensor, tuple[int, int]], Tensor],
    ) -> Iterator[View]:
        """Run the network on each scale of the inputs, and on its mirror image if that is asked."""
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
        """The mean of the resized views, as scores for the dataset's classes."""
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
        """The probabilities that go with `average`. Where classes are merged, theirs add."""
        if self._resizes_probabilities(model.preprocessing):
            views = [View(logits.softmax(1), flag) for logits, flag in views]
        each = [
            mapping.map_scores(model.probabilities(scores, resize), is_mirrored=flag, add=True)
            for scores, flag in views
        ]
        mean = sum(each[1:], each[0]) / len(each)
        if len(each) > 1 and not self.averages_probabilities(model.preprocessing):
            logs = [view.clamp(min=TINY).log() for view in each]
            of_logits = (sum(logs[1:], logs[0]) / len(logs)).softmax(1)
            mean = mean.where(model.is_linear(views[0].logits), of_logits)
        return mapping.merge_scores(mean, add=True)
