"""Load a model in any form: a plain function, a loaded parser, or what `load` takes."""

import sys
from typing import Any

from evaluator.inference.function_model import FunctionModel, refuse_options_of_networks
from evaluator.inference.model_info import ModelInfo
from evaluator.inference.options import Loading
from evaluator.inference.predictor import Model
from evaluator.inference.truth import expected_class_counts
from manifests.sources.datasets import Dataset


def load_model(model: Any, loading: Loading, dataset: Dataset | None = None) -> Model:
    """Load a model and describe it. A factory may be told the number of the dataset's classes."""
    if not _is_plain_function(model):
        from evaluator.inference.parser_model import load_parser

        return load_parser(model, loading, expected_class_counts(dataset) if dataset else ())
    refuse_options_of_networks(
        weights=loading.weights,
        weights_key=loading.weights_key,
        preprocessing=loading.preprocessing,
        set=loading.set,
        compile=loading.compile,
        adapt=loading.adapt,
        precision=loading.precision != "fp32",
    )
    name = getattr(model, "__name__", type(model).__name__)
    return FunctionModel(model, ModelInfo(name=name, architecture=name))


def _is_plain_function(model: Any) -> bool:
    """Without torch imported, nothing can be a module or a parser."""
    if not callable(model) or sys.modules.get("torch") is None:
        return callable(model)
    from torch import nn

    from human_parsers.parser import Parser

    return not isinstance(model, nn.Module | Parser)
