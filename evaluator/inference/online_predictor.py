"""Run a parser that keeps adapting through each condition's images, as is usual on ImageNet-C."""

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
    """Return the size of an online run's batches. Inputs of different sizes cannot share one."""
    if parser.preprocessing.has_one_size:
        return asked or ONLINE_BATCH_SIZE
    if asked not in (None, 1):
        raise InputError(
            "This model's input size follows the image's, so an online run takes one image at a "
            "time. Leave out --batch-size, or choose one size with --set resize=stretch."
        )
    return 1


class OnlinePredictor(ParserPredictor):
    """Runs an adapting parser, and resets it to its original weights before each condition."""

    memory_hint = "An online run's scores depend on its batch size. Choose a smaller --batch-size."
    _condition: str | None = None

    @property
    def _adaptation(self) -> Adaptation:
        assert self.parser.model.adaptation is not None
        return self.parser.model.adaptation

    def order(self) -> Order:
        return ConditionByCondition(self.benchmark, online_batch_size(self.parser, self.batch_size))

    def network_time(self, seconds: float) -> None:
        """An online run has no time for one image, because it adapts to whole batches."""

    def check_unchanged(self) -> None:
        self._end_stream()  # the loop asks only between two conditions
        super().check_unchanged()

    def outcomes(
        self, batches: Sequence[list[WorkItem]], measures: Sequence[Measure], truth: Truth
    ) -> Iterator[Outcome]:
        try:
            yield from super().outcomes(batches, measures, truth)
        finally:
            self._end_stream()

    def _within_memory(
        self, batch: Sequence[Variants], measures: Sequence[Measure], truth: Truth
    ) -> list[Outcome]:
        """A batch is never halved here, because that would change the scores."""
        (condition,) = batch[0].item.conditions
        if condition != self._condition:
            self._condition = condition
            with self.parser.model.computing():
                self._adaptation.start_stream()
        return self.outcomes_of(batch, measures, truth)

    def _end_stream(self) -> None:
        self._condition = None
        self._adaptation.end_stream()
