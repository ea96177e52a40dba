"""Loads a model given as a plain function, a parser, or anything `human_parsers.load` accepts."""

import sys
from typing import Any

from evaluator.inference.function_model import FunctionModel, refuse_options_of_networks
from evaluator.inference.model_info import ModelInfo
from evaluator.inference.options import Loading
from evaluator.inference.predictor import Model
from evaluator.inference.truth import expected_class_counts
from manifests.sources.datasets import Dataset


def load_model(model: Any, loading: Loading, dataset: Dataset | None = None) -> Model:
    """Load a model in any supported form, and wrap it with its description as a `Model`.

    If `dataset` is given, its number of classes is passed to a factory that asks for it.
    """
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
    """Return whether the model is a callable other than a torch module or a parser.

    This avoids importing torch: if torch is not imported yet, the model can be neither.
    """
    if not callable(model) or sys.modules.get("torch") is None:
        return callable(model)
    from torch import nn

    from human_parsers.parser import Parser

    return not isinstance(model, nn.Module | Parser)
