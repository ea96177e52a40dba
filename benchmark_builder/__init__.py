"""Corrupt images, and build corruption benchmarks from datasets or photographs."""

import lazy_loader

# The exports are listed in __init__.pyi. Each is imported on first use, to keep `--help` fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
