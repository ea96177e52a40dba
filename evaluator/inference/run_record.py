"""Builds the provenance that a run stores in its result and next to its saved masks."""

from typing import NamedTuple

from evaluator.inference.model_info import ModelInfo
from evaluator.results.provenance import NetworkTime, Provenance, SubmissionInfo
from manifests.manifest import Manifest
from manifests.support.records import checked_name


def provenance_of(
    info: ModelInfo, declared: SubmissionInfo, key: str, earlier: Provenance | None
) -> Provenance:
    """Return a run's provenance: the model's name, declarations, settings and warnings.

    `earlier` is the provenance of a result that the run continues. Its warnings are kept, and so
    are its name and declarations unless the user gives new ones.
    """
    name, warnings = info.name, info.warnings
    if earlier:
        declared = declared.keeping(earlier.declared)
        name, warnings = earlier.name, (*earlier.warnings, *warnings)
    name = declared.name or checked_name(name, "--name")
    return Provenance(
        name=name,
        declared=declared.with_model_declarations(info.declared).model_copy(update={"name": name}),
        run=info.metadata(key),
        warnings=tuple(dict.fromkeys(warnings)),
    )


class Speed(NamedTuple):
    """A run's throughput, and the time that its network alone needs for one image.

    A field is None if it was not measured, as when the run had nothing left to compute.
    """

    images_per_second: float | None
    network_time: NetworkTime | None


def with_speed(provenance: Provenance, speed: Speed, earlier: Provenance | None) -> Provenance:
    """Return the provenance with the run's measured speed added.

    A timing that this run did not measure is taken from `earlier`. If the earlier throughput is
    kept, so is the name of the device that it was measured on.
    """
    assert provenance.run is not None
    timing: dict[str, object] = speed._asdict()
    if earlier and earlier.run:
        timing["network_time"] = speed.network_time or earlier.run.network_time
        if not speed.images_per_second:
            timing |= earlier.run.model_dump(include={"device", "images_per_second"})
    return provenance.model_copy(update={"run": provenance.run.model_copy(update=timing)})


def declarations_for_masks(
    provenance: Provenance, info: ModelInfo, manifest: Manifest
) -> SubmissionInfo:
    """Return the declarations to write to `submission.toml` next to a run's saved masks.

    They include what `score` cannot tell from the masks, such as the input size, the precision and
    the run's warnings.
    """
    extra = {
        "input": info.preprocessing and info.preprocessing.input_text,
        "geometry": info.geometry if info.geometry == "paper" else None,
        "precision": info.precision if info.precision != "fp32" else None,
        "warnings": provenance.warnings,
        "digest": None if manifest.description.settings else manifest.digest,
    }
    return provenance.declared.model_copy(update={k: v for k, v in extra.items() if v})
