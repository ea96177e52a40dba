"""Loads a parser (a network with its preprocessing), and prepares it to run on a benchmark."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evaluator.inference.declarations import declared_on
from evaluator.inference.model_info import ModelInfo
from evaluator.inference.online_predictor import OnlinePredictor, online_batch_size
from evaluator.inference.options import Inference, Loading, Request
from evaluator.inference.parser_predictor import MEMORY_HINT, ParserPredictor, on_device_of
from evaluator.inference.predictor import Model, Predictor, check_measures
from evaluator.inference.truth import (
    check_network_options,
    expected_class_counts,
    with_classes_of_truth,
)
from evaluator.results.provenance import SubmissionInfo
from evaluator.sampling import FULL_SAMPLE
from human_parsers.class_mapping import class_mapping
from human_parsers.class_names import background_first, class_names_of
from human_parsers.loading import load
from human_parsers.models.adapter import Adapter
from human_parsers.models.history import History, class_map_for
from human_parsers.models.modules import TorchAdapter
from human_parsers.parser import Parser, PredictionOptions
from human_parsers.probe import Probe, warn_of_unclear_scores
from human_parsers.runtime.devices import explaining_device_errors
from human_parsers.runtime.ranks import gathered, rank, run_on_rank_zero, world_size
from human_parsers.transforms.preprocessing import settings_table
from human_parsers.tta import TestTimeAugmentation
from human_parsers.zoo import entry_named
from manifests.benchmark import Benchmark
from manifests.support.console import note, note_once
from manifests.support.errors import InputError, recording_warnings
from manifests.support.records import parse_overrides
from manifests.support.user_code import is_function_reference


def load_parser(model: Any, loading: Loading, class_counts: Sequence[int]) -> "ParserModel":
    """Load a parser, unless `model` already is one, and return it with its description.

    It also logs a note that names the model, its precision and its device. `class_counts` has the
    numbers of classes that would fit the benchmark, with the most likely first.
    """
    options: dict[str, Any] = {
        "weights": loading.weights,
        "weights_key": loading.weights_key,
        "preprocessing": settings_table(loading.preprocessing) | parse_overrides(loading.set),
        "compile": loading.compile,
        "adapt": loading.adapt,
    }
    device, precision = loading.device, loading.precision
    parser = model
    if not isinstance(model, Parser):
        classes = class_counts[0] if class_counts else None
        parser = load(model, classes=classes, device=device, precision=precision, **options)
    elif any(options.values()) or (device, precision) != ("auto", "fp32"):
        raise InputError(
            "This parser is loaded already, so its weights, preprocessing, device, precision, "
            "compilation and adaptation cannot be set here. Pass them to `human_parsers.load`."
        )
    adapter = parser.model.for_classes(class_counts)
    if adapter is not parser.model:
        parser = Parser(adapter)
    if rank() == 0:
        name = f"{adapter.entry.name}: " if adapter.entry else ""
        note(f"{name}{adapter}; {adapter.precision} on {adapter.device_name}.")
        if parser.device.type == "cuda" and adapter.precision == "fp32":
            note_once("On a GPU, --precision fp16 is faster.")
    return ParserModel(parser, _describe(adapter, model))


@dataclass
class ParserModel(Model):
    """A model that is a parser, meaning a network with its preprocessing."""

    parser: Parser
    info: ModelInfo

    def parse(self, image: np.ndarray) -> np.ndarray:
        """Return the parser's class ids for one RGB image, as uint8 (height, width)."""
        return self.parser(image)

    def class_names(self, image: np.ndarray) -> tuple[str, ...]:
        """Return the parser's class names, running it on `image` if needed to count its classes."""
        _, classes = self._probe(image)
        return self._names_of(classes)

    def predictor(self, benchmark: Benchmark, request: Request, inference: Inference) -> Predictor:
        """Return a predictor that runs this parser on the benchmark.

        It validates the options, maps the model's classes to the dataset's, and records the test
        settings and any overlap between the model's training data and the benchmark.
        """
        adapter, settings = self.parser.model, self.parser.preprocessing
        weights_sha256 = self._take_weights_of_first_rank()
        image = benchmark.image(benchmark.ids[0])
        probe, classes = self._probe(image, expected_class_counts(benchmark.dataset))
        benchmark = with_classes_of_truth(
            benchmark, lambda: background_first(self._names_of(classes))
        )
        dataset = benchmark.dataset
        with recording_warnings() as warnings:
            self._check_options(benchmark, request, inference, probe)
            declared = declared_on(benchmark, self.info.declared, History.of(adapter))
        class_map = class_map_for(adapter, dataset)
        mapping = class_mapping(
            dataset, classes, adapter.class_names, class_map, flip=inference.flip
        )
        info = replace(
            self._online_info(request, inference) if inference.online else self.info,
            weights_sha256=weights_sha256,
            declared=declared,
            warnings=(*self.info.warnings, *warnings),
            flip=inference.flip,
            scales=inference.distinct_scales,
            geometry=inference.geometry if settings.is_letterbox else None,
            class_map=mapping.class_map,
            mirrored_classes=mapping.mirrored_classes,
            merged_classes=mapping.merged_classes,
        )
        views = TestTimeAugmentation(inference.distinct_scales, inference.flip)
        options = PredictionOptions(views, mapping, inference.geometry)
        kind = OnlinePredictor if inference.online else ParserPredictor
        return kind(self.parser, benchmark, info, options=options, inference=inference, probe=probe)

    def _online_info(self, request: Request, inference: Inference) -> ModelInfo:
        """Validate the options of online adaptation, and return the model's description for it.

        The description includes the batch size and the sample size, because the scores depend on
        both.
        """
        adaptation = self.parser.model.adaptation
        if adaptation is None:
            raise InputError(
                "--online alone does not adapt the network. Also name a method, as in --adapt tent."
            )
        if world_size() > 1:
            raise InputError(
                "An online run adapts to its images in sequence, so it cannot be divided among "
                "several processes. Run it in one process."
            )
        if inference.flip or len(inference.distinct_scales) > 1 or self.parser.preprocessing.window:
            raise InputError(
                "An online run shows the network each image once. Leave out flips, extra scales "
                "and sliding windows, or leave out --online."
            )
        protocol = f"online in batches of {online_batch_size(self.parser, inference.batch_size)}"
        protocol += f" at K = {request.sample}" if request.sample < FULL_SAMPLE else ""
        name = f"{self.info.name}-online"
        return replace(self.info, name=name, adaptation=f"{adaptation.method.online} {protocol}")

    def _check_options(
        self, benchmark: Benchmark, request: Request, inference: Inference, probe: Probe | None
    ) -> None:
        """Raise `InputError` for options that this network or this benchmark cannot support.

        The network's trial run (`probe`) must come first, because it shows what the network
        outputs.
        """
        adapter = self.parser.model
        is_renumbered = isinstance(self.parser.preprocessing.class_map, tuple)
        check_network_options(
            benchmark.dataset,
            adapter.title,
            attacks=bool(request.attacks),
            flip=inference.flip,
            names_classes=bool(adapter.class_names) and not is_renumbered,
        )
        if request.attacks and adapter.adaptation:
            raise InputError(
                "An adapting network cannot be attacked. Leave out --attack or --adapt."
            )
        if request.attacks:
            adapter.require_gradients()
            if probe:
                with explaining_device_errors(MEMORY_HINT):
                    probe.check_gradients()
        if inference.distinct_scales != (1,):
            adapter.require_any_size()
        check_measures(request, benchmark, has_confidences=not adapter.gives_ids)
        if probe and any(measure.needs_confidences for measure in request.measures):
            first = torch.from_numpy(benchmark.image(benchmark.ids[0]))
            warn_of_unclear_scores(self.parser, first.to(self.parser.device))

    def _probe(
        self, image: np.ndarray, likely_classes: Collection[int] = ()
    ) -> tuple[Probe | None, int | None]:
        """Test an unfamiliar network on one image, and return the probe and its number of classes.

        The probe is None for a network that needs no test.
        """
        adapter = self.parser.model
        if not adapter.needs_probe:
            return None, adapter.classes
        class_map = self.parser.preprocessing.class_map
        own = class_map if isinstance(class_map, tuple) else adapter.class_names
        pixels = torch.from_numpy(image).to(self.parser.device)
        probe = Probe(self.parser, pixels, {len(own)} if own else set(likely_classes))
        with explaining_device_errors(MEMORY_HINT):
            return probe, probe.run()

    def _names_of(self, classes: int | None) -> tuple[str, ...]:
        class_map = self.parser.preprocessing.class_map
        return class_names_of(self.parser.model.class_names, class_map, classes)

    def _take_weights_of_first_rank(self) -> str | None:
        """Copy rank 0's weights to all ranks if they differ, and return the hash of those weights.

        They can differ under DistributedDataParallel, for example, where each rank has its own
        batch norm statistics.
        """
        adapter = self.parser.model
        with on_device_of(self.parser):
            hashes = gathered(adapter.weights_sha256)
            if len(set(hashes)) > 1:
                if not isinstance(adapter, TorchAdapter):
                    raise InputError(
                        f"The ranks have different weights for {adapter.title}. Load the same "
                        "weights in every process."
                    )
                own = adapter.network.state_dict()
                first = run_on_rank_zero(lambda: {key: tensor.cpu() for key, tensor in own.items()})
                adapter.network.load_state_dict(first)
                adapter.weights_sha256 = hashes[0]
        return hashes[0]


def _describe(adapter: Adapter, given: Any) -> ModelInfo:
    """Return the `ModelInfo` of a loaded network. `given` is the user's `model` argument."""
    is_from_file = isinstance(given, str | Path)
    history = History.of(adapter)
    keys = "extra_data", "trained_on_corruptions", "trained_on_test_corruptions"
    known = {key: getattr(history, key) for key in keys}
    name = name_of_file(given) if is_from_file else adapter.title
    method = adapter.adaptation.method if adapter.adaptation else None
    stated = adapter.entry.declared if adapter.entry else {}
    return ModelInfo(
        name=f"{name}+{method.label}" if method else name,
        architecture=adapter.title,
        parameters=adapter.parameters,
        is_from_file=is_from_file,
        is_identified=adapter.is_identified and not (method and callable(method.function)),
        checkpoint_sha256=adapter.sha256,
        weights_key=adapter.weights_key,
        weights_sha256=adapter.weights_sha256,
        recipe_sha256=adapter.card.recipe_sha256 if adapter.card else None,
        code=dict(adapter.code),
        preprocessing=adapter.preprocessing,
        precision=adapter.precision,
        device=adapter.device_name,
        adaptation=f"{method} on each image" if method else None,
        declared=SubmissionInfo.model_validate(stated | {k: v for k, v in known.items() if v}),
        warnings=tuple(adapter.warnings),
    )


def name_of_file(model: str | Path) -> str:
    """Return the default name in tables for a model given as a path, a zoo name or a factory."""
    if entry := entry_named(model):
        return entry.name
    if is_function_reference(str(model)):
        return str(model).rpartition(":")[2]
    path = Path(model).absolute()
    return path.name if path.is_dir() else path.stem
