"""Online test-time adaptation, in which a parser keeps adapting over each condition's images.

This is the usual protocol on ImageNet-C.
"""

from collections.abc import Iterator, Sequence

from evaluator.inference.batches import Variants, WorkItem
from evaluator.inference.orders import ConditionByCondition, Order
from evaluator.inference.parser_predictor import ParserPredictor
from evaluator.inference.predictor import Outcome
from evaluator.inference.truth import Truth
from evaluator.measures.measure import Measure
from human_parsers.adaptation.methods import Adaptation
from human_parsers.parser import Parser
from manifests.support.errors import InputError

ONLINE_BATCH_SIZE = 8


def online_batch_size(parser: Parser, asked: int | None) -> int:
    """Return the batch size for online adaptation: the requested size, or else the default.

    If the model's input size depends on the image, the batch size must be 1, because inputs of
    different sizes cannot be batched.
    """
    if parser.preprocessing.has_one_size:
        return asked or ONLINE_BATCH_SIZE
    if asked not in (None, 1):
        raise InputError(
            "This model's input size depends on the image, so an online run takes one image at a "
            "time. Leave out --batch-size, or fix the input size with --set resize=stretch."
        )
    return 1


class OnlinePredictor(ParserPredictor):
    """Runs a parser with online adaptation, and resets its weights before each condition."""

    memory_hint = "An online run's scores depend on its batch size. Choose a smaller --batch-size."
    _condition: str | None = None

    @property
    def _adaptation(self) -> Adaptation:
        assert self.parser.model.adaptation is not None
        return self.parser.model.adaptation

    def order(self) -> Order:
        """Return the order that runs all the images of one condition before the next condition."""
        return ConditionByCondition(self.benchmark, online_batch_size(self.parser, self.batch_size))

    def network_time(self, seconds: float) -> None:
        """Return None: online adaptation works on batches, so there is no time for one image."""

    def check_unchanged(self) -> None:
        """Reset the adaptation, and verify that the model still gives its original prediction."""
        self._end_stream()  # safe, because the loop calls this only between conditions
        super().check_unchanged()

    def outcomes(
        self, batches: Sequence[list[WorkItem]], measures: Sequence[Measure], truth: Truth
    ) -> Iterator[Outcome]:
        """Yield each work item's counts, and reset the adaptation at the end or on an error."""
        try:
            yield from super().outcomes(batches, measures, truth)
        finally:
            self._end_stream()

    def _within_memory(
        self, batch: Sequence[Variants], measures: Sequence[Measure], truth: Truth
    ) -> list[Outcome]:
        """Predict and count a batch, restarting the adaptation if it begins a new condition.

        A batch that runs out of memory is not split, because the scores depend on the batch size.
        """
        (condition,) = batch[0].item.conditions
        if condition != self._condition:
            self._condition = condition
            with self.parser.model.computing():
                self._adaptation.start_stream()
        return self.outcomes_of(batch, measures, truth)

    def _end_stream(self) -> None:
        self._condition = None
        self._adaptation.end_stream()
