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
RANKED_SEPARATELY = ("trained_on_test_images", "trained_on_test_corruptions")
AUTHOR_DECLARATIONS = (
    "paper",
    "code",
    "test_notes",
    "extra_data",
    "trained_on_corruptions",
    *RANKED_SEPARATELY,
)
UNDECLARED_VALUES = ("", None, ())


class SubmissionInfo(VersionedRecord):
    """The contents of `submission.toml`, in which authors declare how a model was trained and run.

    Reports show a key that is left out as "not declared".
    """

    FORMAT = Format(4)

    benchmark: Name | None = None
    digest: Name | None = None  # identifies an adopted benchmark, whose id covers only its labels
    name: Name | None = None
    paper: Text = ""
    code: Text = ""
    flip: StrictBool | None = None
    scales: tuple[Annotated[float, Field(gt=0)], ...] | None = None
    input: Name | None = None  # such as `letterbox 473×473`
    geometry: Literal["exact", "paper"] | None = None
    precision: Name | None = None
    adaptation: Name | None = None  # test-time adaptation, such as `norm=0.25 on each image`
    test_notes: Text = ""
    extra_data: Text = ""
    trained_on_test_corruptions: StrictBool | None = None
    trained_on_corruptions: tuple[Name, ...] = ()  # corruption names, which may include extras
    trained_on_test_images: StrictBool | None = None  # also true if the model might have seen them
    warnings: tuple[Text, ...] = ()  # warnings from the run that saved the masks

    def omitted_declarations(self, earlier: "SubmissionInfo") -> dict[str, Any]:
        """Return the declarations that `earlier` makes and this submission leaves out, by key.

        Only facts that a run cannot find out for itself are compared, such as the training data.
        """
        stated = {
            key: getattr(earlier, key)
            for key in AUTHOR_DECLARATIONS
            if getattr(self, key) in UNDECLARED_VALUES
        }
        return {key: value for key, value in stated.items() if value not in UNDECLARED_VALUES}

    def keeping(self, earlier: "SubmissionInfo") -> "SubmissionInfo":
        """Return a copy in which declarations that were left out are filled in from `earlier`.

        This keeps a model's declarations when its result is extended.
        """
        return self.model_copy(update=self.omitted_declarations(earlier))

    def with_model_declarations(self, known: "SubmissionInfo") -> "SubmissionInfo":
        """Return a copy that includes `known`, the declarations that come with the model itself.

        The submission cannot deny that the model was trained on test images, corruptions or extra
        data. For the other keys, the submission's values win.
        """
        binding: dict[str, Any] = {key: True for key in RANKED_SEPARATELY if getattr(known, key)}
        if known.uses_extra_data and not self.uses_extra_data:
            binding["extra_data"] = known.extra_data
        both = known.trained_on_corruptions + self.trained_on_corruptions
        binding["trained_on_corruptions"] = tuple(dict.fromkeys(both))
        return self.keeping(known).model_copy(update=binding)

    @property
    def uses_extra_data(self) -> bool:
        """Whether the `extra_data` declaration names any training data, rather than none."""
        return names_extra_data(self.extra_data)


class NetworkTime(Record):
    """The time that the network alone took for one image, and the device that it ran on."""

    milliseconds: float
    device: Text
    threads: int | None = None  # recorded only on a CPU


class RunMetadata(Record):
    """What `evaluator run` records about a model and about how it was run."""

    key: str  # a hash of everything that determines the counts
    architecture: Text
    checkpoint_sha256: str | None = None
    weights_sha256: str | None = None  # for weights that the checkpoint's hash does not cover
    recipe_sha256: str | None = None  # a hash of the training settings, except the seed
    preprocessing: dict[str, Any] | None = None
    geometry: Text | None = None
    precision: Text | None = None
    device: Text | None = None
    images_per_second: float | None = None  # for the whole run, including reading and counting
    parameters: int | None = None
    network_time: NetworkTime | None = None

    def has_other_weights(self, other: "RunMetadata") -> bool:
        """Tell whether two runs recorded different hashes of their weights.

        Older results record no such hash, and never count as different.
        """
        return len({self.weights_sha256, other.weights_sha256} - {None}) > 1


class Provenance(Record):
    """Where a result came from: the model's name, its authors' declarations and how it was run."""

    name: Name
    declared: SubmissionInfo = SubmissionInfo()
    resize: Text | None = None
    run: RunMetadata | None = None
    warnings: tuple[Text, ...] = ()  # the run's warnings that may affect the scores
    version: str = Field(default_factory=lambda: importlib.metadata.version("human-parsing-c"))

    @property
    def verified(self) -> bool:
        """Whether the predictions are known to have been made from this benchmark's images."""
        benchmark = self.declared.benchmark
        if benchmark and benchmark.startswith(ADOPTED):
            return bool(self.run or self.declared.digest)
        return benchmark is not None

    @property
    def input(self) -> str | None:
        """How images were resized for the model, such as `letterbox 473×473`, if it is known."""
        if self.run and self.run.preprocessing:
            with suppress(ValueError):  # a later release may have recorded unknown keys
                return Preprocessing(**self.run.preprocessing).input_text
        return self.declared.input

    @property
    def test_settings(self) -> str:
        """The test-time settings as a phrase for tables, such as `single scale, flip`."""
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
