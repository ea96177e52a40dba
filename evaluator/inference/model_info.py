"""`ModelInfo`, which describes a model and computes the keys that its work is stored under."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evaluator.results.provenance import RunMetadata, SubmissionInfo
from human_parsers.transforms.preprocessing import Preprocessing
from manifests.benchmark import Benchmark
from manifests.support.hashes import sha256
from manifests.support.records import checked_name

# The preprocessing settings that are hashed into a run's key, each with the value at which it is
# omitted. A new setting must be omitted at its default, or stored runs could not be resumed.
PREPROCESSING_KEYS = {
    "resize": None,
    "size": None,
    "size_divisor": 1,
    "interpolation": None,
    "scale_interpolation": None,
    "channels": None,
    "pixel_range": None,
    "mean": None,
    "std": None,
    "output": None,
    "align_corners": None,
    "average": None,
    "class_map": None,
    "postprocess": None,
    "window": None,
    "window_stride": None,
}


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A description of a model and of the settings that it is run with.

    For a model that is a plain function, only `name` and `architecture` are set.
    """

    name: str  # the name in tables, unless the user gives another
    architecture: str
    parameters: int | None = None
    is_from_file: bool = False  # a file probably stays the same between runs, unlike an object
    is_identified: bool = False  # whether the hashes below fully determine the model's masks
    checkpoint_sha256: str | None = None
    weights_key: str | None = None  # where the weights are in the checkpoint
    weights_sha256: str | None = None  # set for weights that no checkpoint's hash covers
    recipe_sha256: str | None = None
    code: Mapping[str, str] = field(default_factory=dict)  # the hash of each user code file
    preprocessing: Preprocessing | None = None
    precision: str | None = None
    device: str | None = None
    adaptation: str | None = None  # method and protocol, such as `norm=0.25 on each image`
    declared: SubmissionInfo = field(default_factory=SubmissionInfo)  # from its file or the zoo
    warnings: tuple[str, ...] = ()  # warnings that may affect the scores

    # These are set once the model is paired with a benchmark.
    flip: bool | None = None
    scales: tuple[float, ...] | None = None
    geometry: str | None = None
    class_map: Sequence[int] | None = None
    mirrored_classes: Sequence[int] | None = None
    merged_classes: Sequence[int] | None = None

    def declarations(self, submitted: SubmissionInfo, benchmark: Benchmark) -> SubmissionInfo:
        """Return the user's declarations, with the benchmark's id and the test settings added."""
        in_use = {"flip": self.flip, "scales": self.scales, "adaptation": self.adaptation}
        settings = {} if self.scales is None else in_use
        return submitted.model_copy(update=settings | {"benchmark": benchmark.id})

    def metadata(self, key: str) -> RunMetadata:
        """Return the description of the model that is stored in a result, with the run's key."""
        return RunMetadata(
            key=key,
            architecture=self.architecture,
            checkpoint_sha256=self.checkpoint_sha256,
            weights_sha256=self.weights_sha256,
            recipe_sha256=self.recipe_sha256,
            preprocessing=self._recorded_preprocessing(),
            geometry=self.geometry,
            precision=self.precision,
            device=self.device,
            parameters=self.parameters,
        )

    def run_key(self, declared: SubmissionInfo, benchmark: Benchmark) -> str:
        """Return a hash of the benchmark, model and settings that determine a run's masks.

        Stored results contain this key, so the way it is computed must never change.
        """
        assert self.preprocessing is None or self.scales, "the model is paired with the benchmark"
        recorded = self._recorded_preprocessing()
        inputs: dict[str, object] = {
            "benchmark": benchmark.id,
            "flip": declared.flip,
            "scales": declared.scales,
            "architecture": self.architecture,
            "checkpoint_sha256": self.checkpoint_sha256,
            "preprocessing": recorded and _without_defaults(recorded),
            "geometry": self.geometry,
            "precision": self.precision,
            # These two constants carry no information, but every stored key was hashed with them.
            "key": "",
            "images_per_second": None,
        }
        if declared.flip:
            inputs["mirrored_classes"] = benchmark.dataset.mirrored_classes
        if not self.is_identified:
            inputs["name"] = declared.name or checked_name(self.name, "--name")
        is_area = self.preprocessing and self.preprocessing.interpolation == "opencv-area"
        optional = {
            "weights_key": self.weights_key,
            "adaptation": self.adaptation,
            "merged_classes": self.merged_classes,
            "mirrored_classes": self.mirrored_classes,
            # Release 0.3.0 resized wrongly with this filter, so its results must not be extended.
            "resize_version": 2 if is_area else None,
            "code": self.code if self.is_identified else None,
        }
        return _hash_of(inputs | {key: value for key, value in optional.items() if value})

    def folder_key(self) -> str:
        """Return a key for the model and settings that determine the masks of `predict`.

        An output folder stores this key, so that masks of different models are never mixed. It is a
        hash, except for a plain function, whose key is its name.
        """
        if self.preprocessing is None:
            return self.architecture
        settings = self.preprocessing.model_dump(mode="json")
        # Match the keys of release 0.3.0, which hashed format version 3 and no later setting.
        settings["format_version"] = 3
        if settings["scale_interpolation"] is None:
            del settings["scale_interpolation"]
        settings["postprocess"] = Path(settings["postprocess"] or "").name
        files = self.checkpoint_sha256, self.weights_key, self.code
        optional = filter(None, [self.weights_sha256, self.adaptation])
        return _hash_of([self.architecture, *files, self.precision, *optional, settings])

    def _recorded_preprocessing(self) -> dict[str, Any] | None:
        if (settings := self.preprocessing) is None:
            return None
        recorded = settings.model_dump(mode="json", exclude={"format_version"}, exclude_none=True)
        if self.class_map:
            recorded["class_map"] = list(self.class_map)
        if settings.postprocess:
            recorded["postprocess"] = Path(settings.postprocess).name
        return recorded


def _without_defaults(recorded: dict[str, Any]) -> dict[str, Any]:
    left_out = PREPROCESSING_KEYS.items()
    return {key: recorded[key] for key, value in left_out if recorded.get(key, value) != value}


def _hash_of(inputs: object) -> str:
    return sha256(json.dumps(inputs, sort_keys=True).encode())
