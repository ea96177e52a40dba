"""The definition of a benchmark (datasets, conditions, manifests), and the code that reads one.

The builder, the evaluator and the trainer all rely on this package.
"""

import lazy_loader

# The exports are listed in __init__.pyi. Each is imported on first use, to keep `--help` fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
