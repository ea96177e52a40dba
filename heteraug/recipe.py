"""A recipe: everything that decides a training."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from heteraug.network_settings import NetworkSettings
from human_parsers.transforms.preprocessing import Positive, Preprocessing, Side
from manifests.imaging.images import MAX_SIDE
from manifests.manifest import SMALLEST_MAX_SIDE
from manifests.support.formats import Format, RawRecord, VersionedRecord
from manifests.support.records import Name, Record

Count = Annotated[int, Field(ge=1, strict=True)]
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]


Functions = Annotated[
    tuple[str, ...], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)
]

SELF_CORRECTING_WARMUP = 10
PHOTOGRAPHS = "photos"  # the dataset of a training with no labels


class Geometry(Record):
    """With a letterbox the box is scaled and turned; otherwise the resized image, then cropped."""

    scale_range: tuple[Positive, Positive] = (1.0, 1.0)
    scale_spread: Weight = 0.0  # of a normal scale around 1; with 0 it is uniform in the range
    scale_step: Weight = 0.0
    rotation: Weight = 0.0  # degrees: the spread of a normal angle, clipped at twice this
    rotation_probability: Share = 0.0
    flip_probability: Share = 0.5
    crop: tuple[Side, Side] | None = None  # by default, the preprocessing's size
    largest_class_share: Share = 1.0
    photometric: bool = False
    antialias: bool = False  # whether an image is smoothed where the warp shrinks it


class Optimizer(Record):
    kind: Literal["sgd", "adamw"] = "sgd"
    learning_rate: Positive
    backbone_learning_rate: Weight | None = None  # follows the schedule in proportion
    momentum: Share = 0.9
    weight_decay: Weight = 5e-4


class Schedule(Record):
    """Lengths are in epochs."""

    kind: Literal["poly", "cosine", "self-correcting"] = "poly"
    final_learning_rate: Weight = 0.0
    power: Positive = 0.9
    warmup: Annotated[int | float, Field(ge=0)] = 0
    cycles_start: Count = 100
    cycle_length: Count = 10
    shrink_from: Count | None = None  # the lengths are for so many epochs, and shrink to the run's

    @model_validator(mode="before")
    @classmethod
    def _default_warmup(cls, table: Any) -> Any:
        is_cyclic = isinstance(table, dict) and table.get("kind") == "self-correcting"
        return {"warmup": SELF_CORRECTING_WARMUP} | table if is_cyclic else table

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "self-correcting" and self.warmup >= self.cycles_start:
            raise ValueError("warmup must end before cycles_start")
        return self


class Loss(Record):
    """Each head's weight beside the final one's 1, and what a parsing head's loss is made of."""

    decoder: Weight = 0.0
    auxiliary: Weight = 0.0
    edge: Weight = 0.0
    lovasz: Share = 0.0  # the rest is cross-entropy
    count_ignored: bool = False  # whether cross-entropy is averaged over ignored pixels too
    consistency: Weight = 0.0  # of the divergence between a clean view and two augmented ones
    custom: Functions = ()


class Augment(Record):
    """In the order in which they apply. A `Share` is of the images."""

    test_corruptions: Share = 0.0  # an oracle, and no fair method
    train_on: Functions = ()  # corruptions, by name or as file.py:function
    train_on_share: Share = 0.5
    custom: Functions = ()
    prime: Share = 0.0
    waves: Share = 0.0
    wave_strength: Positive = 5.0
    image_aware: Share = 0.0
    mix: bool = True
    swap_red_blue: bool = True
    model_aware: Share = 0.0
    composition: Literal["sequential", "random"] = "sequential"
    grid_mask: Share = 0.0


class TeacherSettings(Record):
    """A frozen model whose answers on the clean images are learnt. Photographs always have one."""

    model: str = ""  # by default, the network as it starts
    weights: str = ""
    preprocessing: str = ""  # a TOML file
    weight: Positive = 1.0  # of its loss, beside that of any labels
    temperature: Positive = 0.5  # below 1, it sharpens the teacher's probabilities
    balance: Share = 0.5  # a pixel's weight is (its class's share of the batch) ** −balance


class EvaluationSettings(Record):
    flip: bool = True
    geometry: Literal["exact", "paper"] = "exact"
    sample: Annotated[int, Field(ge=1, le=80, strict=True)] | None = None  # by default, all 80


class ValidationSettings(Record):
    every: Count | None = None  # epochs
    images: Count | None = None  # the first so many of the benchmark's split; by default, all


def _without_ignored_warmup(table: RawRecord) -> RawRecord:
    """Release 0.1.0 wrote out every key, and so a `warmup` that its `poly` ignored.

    Release 0.2.0 printed its recipes as version 1 too. Those have `exclude`, and keep theirs.
    """
    schedule = table.get("schedule")
    if "exclude" in table or not isinstance(schedule, dict) or schedule.get("kind") != "poly":
        return table
    is_written_out = schedule.keys() >= {"power", "warmup", "cycles_start", "cycle_length"}
    kept = {key: value for key, value in schedule.items() if key != "warmup"}
    return table | {"schedule": kept} if is_written_out else table


class Recipe(VersionedRecord):
    FORMAT = Format(4, {1: _without_ignored_warmup})

    name: Name
    description: str = ""
    dataset: str
    limit: Count | None = None  # train on only the first ids
    exclude: tuple[str, ...] = ()  # ids to leave out
    # Larger images are shrunk to this longer side, as by a build's --max-side, before any warp.
    max_side: Annotated[int, Field(ge=SMALLEST_MAX_SIDE, le=MAX_SIDE, strict=True)] | None = None
    seed: Annotated[int, Field(ge=0, strict=True)] = 0
    epochs: Count | None = None
    steps: Count | None = None
    batch_size: Count  # images in a step, over all devices and accumulations
    accumulate: Count = 1
    views: Count | None = None  # of each image, whose frozen features are computed once
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: bool = False
    network: NetworkSettings
    preprocessing: Preprocessing
    geometry: Geometry = Geometry()
    optimizer: Optimizer
    schedule: Schedule = Schedule()
    loss: Loss = Loss()
    augment: Augment = Augment()
    teacher: TeacherSettings = TeacherSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    validation: ValidationSettings = ValidationSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("give either epochs or steps")
        if not (self.geometry.crop or self.preprocessing.size):
            raise ValueError("training needs geometry.crop or preprocessing.size")
        if self.preprocessing.resize == "processor":
            raise ValueError("a network that is trained here has no image processor")
        if self.preprocessing.postprocess and not self.network.is_whole:
            raise ValueError("a network is trained on its own logits, with no postprocess")
        if self.preprocessing.class_map and not self.network.is_whole:
            raise ValueError("a network is trained on the dataset's own classes, with no class_map")
        if self.network.architecture == "patch" and self.preprocessing.align_corners:
            raise ValueError("the patch head needs preprocessing.align_corners = false")
        return self

    @model_validator(mode="after")
    def _check_views(self) -> Self:
        if self.views and not (self.network.frozen and self.network.architecture == "patch"):
            raise ValueError("views are for the patch head on a frozen backbone")
        if self.views and (self.loss.consistency or self.schedule.kind == "self-correcting"):
            raise ValueError("views leave no images for loss.consistency or for self-correction")
        return self

    @model_validator(mode="after")
    def _check_teacher(self) -> Self:
        if not (self.has_labels or self.network.is_whole):
            raise ValueError("photographs need a network.init, and no network.architecture")
        if not self.has_labels and self.validation.every:
            raise ValueError("validation.every needs a dataset with labels")
        if self.views and self.teacher.model:
            raise ValueError("views leave no images for a teacher")
        return self

    @property
    def has_labels(self) -> bool:
        return self.dataset != PHOTOGRAPHS

    @property
    def frame(self) -> tuple[int, int]:
        """The (height, width) of a training image."""
        frame = self.geometry.crop or self.preprocessing.size
        assert frame is not None
        return frame
