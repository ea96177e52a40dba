"""The one description of a model, and the keys under which that model's work is stored."""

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

# Each key of the preprocessing, and the value with which it is left out. A key that is added later
# must be left out at its default, or no stored run would resume.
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
    """What is known of a model and of how it is run. A plain function has only the first two."""

    name: str  # in tables, unless the user gives another
    architecture: str
    parameters: int | None = None
    is_from_file: bool = False  # a file is expected to stay the same, and an object to change
    is_identified: bool = False  # whether the hashes below cover all that decides its masks
    checkpoint_sha256: str | None = None
    weights_key: str | None = None  # where the weights are in the checkpoint
    weights_sha256: str | None = None  # of weights that no checkpoint's hash covers
    recipe_sha256: str | None = None
    code: Mapping[str, str] = field(default_factory=dict)  # the hash of each file of the user's
    preprocessing: Preprocessing | None = None
    precision: str | None = None
    device: str | None = None
    adaptation: str | None = None  # its method and protocol, such as `norm=0.25 on each image`
    declared: SubmissionInfo = field(default_factory=SubmissionInfo)  # by its file or its entry
    warnings: tuple[str, ...] = ()  # those that bear on its scores

    # These are set once the model is paired with a benchmark.
    flip: bool | None = None
    scales: tuple[float, ...] | None = None
    geometry: str | None = None
    class_map: Sequence[int] | None = None
    mirrored_classes: Sequence[int] | None = None
    merged_classes: Sequence[int] | None = None

    def declarations(self, submitted: SubmissionInfo, benchmark: Benchmark) -> SubmissionInfo:
        """Return the user's declarations, with the benchmark's id and the test settings in use."""
        in_use = {"flip": self.flip, "scales": self.scales, "adaptation": self.adaptation}
        settings = {} if self.scales is None else in_use
        return submitted.model_copy(update=settings | {"benchmark": benchmark.id})

    def metadata(self, key: str) -> RunMetadata:
        """Return the record of the model that a result stores."""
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
        """Hash all that decides a run's masks. Stored results hold this key, so never change it."""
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
            # These two say nothing, but every stored key has them.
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
            # Release 0.3.0 resized wrongly with this filter, so its counts must not be added to.
            "resize_version": 2 if is_area else None,
            "code": self.code if self.is_identified else None,
        }
        return _hash_of(inputs | {key: value for key, value in optional.items() if value})

    def folder_key(self) -> str:
        """Hash all that decides the masks of `predict`. Its output folders hold this key."""
        if self.preprocessing is None:
            return self.architecture
        settings = self.preprocessing.model_dump(mode="json")
        # The folders of release 0.3.0 hashed its format version, and knew no later key.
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
