"""Where a result came from: what a submitter declares, and what a run records."""

import importlib.metadata
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool

from human_parsers.transforms.preprocessing import Preprocessing
from human_parsers.zoo import names_extra_data
from manifests.manifest import ADOPTED
from manifests.support.formats import Format, VersionedRecord
from manifests.support.records import Name, Record, Text

SUBMISSION_FILE = "submission.toml"
RANKED_APART = ("trained_on_test_images", "trained_on_test_corruptions")
STATEMENTS = ("paper", "code", "test_notes", "extra_data", "trained_on_corruptions", *RANKED_APART)
SILENT = ("", None, ())


class SubmissionInfo(VersionedRecord):
    """`submission.toml`. What is left out is shown as not declared."""

    FORMAT = Format(4)

    benchmark: Name | None = None
    digest: Name | None = None  # tells apart adopted sets, whose id covers only their labels
    name: Name | None = None
    paper: Text = ""
    code: Text = ""
    flip: StrictBool | None = None
    scales: tuple[Annotated[float, Field(gt=0)], ...] | None = None
    input: Name | None = None  # such as `letterbox 473×473`
    geometry: Literal["exact", "paper"] | None = None
    precision: Name | None = None
    adaptation: Name | None = None  # at test time, such as `norm=0.25 on each image`
    test_notes: Text = ""
    extra_data: Text = ""
    trained_on_test_corruptions: StrictBool | None = None
    trained_on_corruptions: tuple[Name, ...] = ()  # by name, extra ones included
    trained_on_test_images: StrictBool | None = None  # true also if it only may have
    warnings: tuple[Text, ...] = ()  # of the run that saved the masks

    def left_out_of(self, earlier: "SubmissionInfo") -> dict[str, Any]:
        """What that one declares, and this one is silent on. No run can find these out."""
        stated = {key: getattr(earlier, key) for key in STATEMENTS if getattr(self, key) in SILENT}
        return {key: value for key, value in stated.items() if value not in SILENT}

    def keeping(self, earlier: "SubmissionInfo") -> "SubmissionInfo":
        """With those declarations, for more work by the same model."""
        return self.model_copy(update=self.left_out_of(earlier))

    def with_models_own(self, known: "SubmissionInfo") -> "SubmissionInfo":
        """Add what the model declares. Its contamination flags override the submission's."""
        binding: dict[str, Any] = {key: True for key in RANKED_APART if getattr(known, key)}
        if known.uses_extra_data and not self.uses_extra_data:
            binding["extra_data"] = known.extra_data
        both = known.trained_on_corruptions + self.trained_on_corruptions
        binding["trained_on_corruptions"] = tuple(dict.fromkeys(both))
        return self.keeping(known).model_copy(update=binding)

    @property
    def uses_extra_data(self) -> bool:
        return names_extra_data(self.extra_data)


class NetworkTime(Record):
    """How long a network alone took for one image, and where."""

    milliseconds: float
    device: Text
    threads: int | None = None  # on a CPU


class RunMetadata(Record):
    """What `evaluator run` knows of a model and of how it ran."""

    key: str  # a hash of all that decides the counts
    architecture: Text
    checkpoint_sha256: str | None = None
    weights_sha256: str | None = None  # of weights that no checkpoint's hash covers
    recipe_sha256: str | None = None  # of all that decided its training here, but the seed
    preprocessing: dict[str, Any] | None = None
    geometry: Text | None = None
    precision: Text | None = None
    device: Text | None = None
    images_per_second: float | None = None  # of the whole run, with reading and counting
    parameters: int | None = None
    network_time: NetworkTime | None = None

    def has_other_weights(self, other: "RunMetadata") -> bool:
        """Tell whether the hashes of two runs' weights differ. Older results record none."""
        return len({self.weights_sha256, other.weights_sha256} - {None}) > 1


class Provenance(Record):
    name: Name
    declared: SubmissionInfo = SubmissionInfo()
    resize: Text | None = None
    run: RunMetadata | None = None
    warnings: tuple[Text, ...] = ()  # those of its run that bear on its scores
    version: str = Field(default_factory=lambda: importlib.metadata.version("human-parsing-c"))

    @property
    def verified(self) -> bool:
        """Whether the predictions are known to be of this benchmark's images."""
        benchmark = self.declared.benchmark
        if benchmark and benchmark.startswith(ADOPTED):
            return bool(self.run or self.declared.digest)
        return benchmark is not None

    @property
    def input(self) -> str | None:
        """How the image was sized for the model, such as `letterbox 473×473`."""
        if self.run and self.run.preprocessing:
            with suppress(ValueError):  # a later release may have recorded keys that we lack
                return Preprocessing(**self.run.preprocessing).input_text
        return self.declared.input

    @property
    def test_settings(self) -> str:
        """Such as `single scale, flip`."""
        declared = self.declared
        parts = []
        if declared.scales is not None:
            listed = ", ".join(f"{scale:g}" for scale in declared.scales)
            parts.append("single scale" if declared.scales == (1,) else f"scales {listed}")
        if declared.flip is not None:
            parts.append("flip" if declared.flip else "no flip")
        parts += [f"adapted by {declared.adaptation}"] if declared.adaptation else []
        parts += [" ".join(declared.test_notes.split())] if declared.test_notes.strip() else []
        parts = parts or ["not declared"]
        if self.resize:
            parts.append(f"masks resized by {self.resize}")
        source = self.run if self.run and self.run.preprocessing else declared
        if source.geometry == "paper":
            parts.append("the paper's geometry")
        if source.precision not in (None, "fp32"):
            parts.append(str(source.precision))
        return ", ".join(parts)
