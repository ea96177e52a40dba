"""The cache keys under which a run's work is kept. What enters them is listed here by name."""

import json
from typing import Any

from evaluator.inference.predictor import Predictor
from evaluator.results.provenance import SubmissionInfo
from manifests.support.hashes import sha256

# Each key of the preprocessing, and the value with which it is left out. A key that is added later
# must be left out at its default, or no stored run would resume.
PREPROCESSING_KEYS = {
    "resize": None,
    "size": None,
    "size_divisor": 1,
    "interpolation": None,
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


def run_key(predictor: Predictor, info: SubmissionInfo) -> str:
    """A hash of all that decides the masks. Stored results hold it, so it never changes."""
    metadata = predictor.metadata
    inputs: dict[str, object] = {
        "benchmark": info.benchmark,
        "flip": info.flip,
        "scales": info.scales,
        "architecture": metadata.architecture,
        "checkpoint_sha256": metadata.checkpoint_sha256,
        "preprocessing": metadata.preprocessing and _preprocessing_inputs(metadata.preprocessing),
        "geometry": metadata.geometry,
        "precision": metadata.precision,
        # These two say nothing, but every stored key has them.
        "key": "",
        "images_per_second": None,
    }
    if info.flip:
        inputs["mirrored_classes"] = predictor.benchmark.dataset.mirrored_classes
    if not predictor.is_identified:
        inputs["name"] = info.name
    return sha256(json.dumps(inputs | predictor.key_inputs, sort_keys=True).encode())


def _preprocessing_inputs(recorded: dict[str, Any]) -> dict[str, Any]:
    left_out = PREPROCESSING_KEYS.items()
    return {key: recorded[key] for key, value in left_out if recorded.get(key, value) != value}


def journal_key(key: str, predictor: Predictor) -> str:
    """The run's key, with any further measures, and the digest if the id leaves the pixels open."""
    manifest = predictor.benchmark.manifest
    further = [
        m.name if m.version == 1 else f"{m.name} {m.version}" for m in predictor.measures[1:]
    ]
    if not manifest.description.reproducible or manifest.user_corruptions:
        further.append(manifest.digest)
    return sha256(" ".join([key, *further]).encode()) if further else key
