from .results import Result as Result
from .results import read_result as read_result
from .running import run as run
from .scoring import score as score
