"""What is counted of each pair. A new measure is a file here, and an entry in `MEASURES`."""

from evaluator.measures.confusion import Confusion
from evaluator.measures.measure import Measure

MEASURES: list[Measure] = [Confusion()]
