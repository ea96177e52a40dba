from .attacks import PGD as PGD
from .inference.dataset import BenchmarkDataset as BenchmarkDataset
from .reports.reporting import report as report
from .results.result import Result as Result
from .results.result import read_result as read_result
from .results.result import read_results as read_results
from .running import run as run
from .scoring import score as score
