"""The cache keys under which a run's work is kept. What enters them is listed here by name."""

import json

from evaluator.inference.predictor import Predictor
from evaluator.measures import MEASURES
from evaluator.results.provenance import SubmissionInfo
from manifests.manifest import Manifest
from manifests.support.hashes import sha256


def run_key(predictor: Predictor, info: SubmissionInfo) -> str:
    """A hash of all that decides the masks. Stored results hold it, so it never changes."""
    metadata = predictor.metadata
    inputs: dict[str, object] = {
        "benchmark": info.benchmark,
        "flip": info.flip,
        "scales": info.scales,
        "architecture": metadata.architecture,
        "checkpoint_sha256": metadata.checkpoint_sha256,
        "preprocessing": metadata.preprocessing,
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


def journal_key(key: str, manifest: Manifest) -> str:
    """The run's key, with any further measures, and the digest if the id leaves the pixels open."""
    further = [measure.name for measure in MEASURES[1:]]
    if not manifest.description.reproducible or manifest.user_corruptions:
        further.append(manifest.digest)
    return sha256(" ".join([key, *further]).encode()) if further else key
