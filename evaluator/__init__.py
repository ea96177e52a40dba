"""Scores models or predicted masks on a benchmark, and reports the results."""

import lazy_loader

# The exports are listed in __init__.pyi. Each is imported on first use, so `--help` starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
