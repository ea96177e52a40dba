"""The schema of a recipe, the TOML file that holds all the settings of a training."""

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
PHOTOGRAPHS = "photos"  # the value of `dataset` for a training on unlabelled photographs


class Geometry(Record):
    """A recipe's `[geometry]` table: the random scale, rotation, crop and flip of training images.

    With letterbox preprocessing, the box around the image is scaled and rotated. Otherwise the
    resized image is scaled and rotated, and then cropped at random.
    """

    scale_range: tuple[Positive, Positive] = (1.0, 1.0)
    # The standard deviation of a normally distributed scale around 1. With 0, the scale is uniform.
    scale_spread: Weight = 0.0
    scale_step: Weight = 0.0
    rotation: Weight = 0.0  # the angle's standard deviation in degrees; clipped at twice this
    rotation_probability: Share = 0.0
    flip_probability: Share = 0.5
    crop: tuple[Side, Side] | None = None  # by default, the preprocessing's size
    largest_class_share: Share = 1.0  # a crop is redrawn if one class covers more than this
    photometric: bool = False
    antialias: bool = False  # whether an image is smoothed where the warp shrinks it


class Optimizer(Record):
    """A recipe's `[optimizer]` table: SGD or AdamW, with its learning rates and weight decay."""

    kind: Literal["sgd", "adamw"] = "sgd"
    learning_rate: Positive
    backbone_learning_rate: Weight | None = None  # scaled by the schedule like the main rate
    momentum: Share = 0.9
    weight_decay: Weight = 5e-4


class Schedule(Record):
    """A recipe's `[schedule]` table, which sets how the learning rate changes over a training.

    `warmup`, `cycles_start` and `cycle_length` are measured in epochs.
    """

    kind: Literal["poly", "cosine", "self-correcting"] = "poly"
    final_learning_rate: Weight = 0.0
    power: Positive = 0.9
    warmup: Annotated[int | float, Field(ge=0)] = 0
    cycles_start: Count = 100
    cycle_length: Count = 10
    # The lengths above are written for a run of this many epochs, and are scaled to the actual run.
    shrink_from: Count | None = None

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
    """A recipe's `[loss]` table, which chooses the terms of the training loss and their weights.

    `decoder`, `auxiliary` and `edge` weight the losses of those heads. The final head has weight 1.
    """

    decoder: Weight = 0.0
    auxiliary: Weight = 0.0
    edge: Weight = 0.0
    lovasz: Share = 0.0  # the Lovász loss's fraction of a head's loss; the rest is cross-entropy
    count_ignored: bool = False  # whether cross-entropy is averaged over ignored pixels too
    consistency: Weight = 0.0  # weights the divergence between clean and augmented predictions
    custom: Functions = ()


class Augment(Record):
    """A recipe's `[augment]` table, which lists the augmentations in the order they are applied.

    A field of type `Share` is the fraction of the training images that get that augmentation.
    """

    test_corruptions: Share = 0.0  # trains on the benchmark's corruptions, so it is an oracle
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
    """A recipe's `[teacher]` table, which configures distillation from a frozen model.

    The teacher's predictions on the clean images are training targets. A training on unlabelled
    photographs always has a teacher.
    """

    model: str = ""  # by default, a frozen copy of the network before training
    weights: str = ""
    preprocessing: str = ""  # a TOML file
    weight: Positive = 1.0  # the distillation loss's weight, relative to any loss on labels
    temperature: Positive = 0.5  # below 1, it sharpens the teacher's probabilities
    balance: Share = 0.5  # a pixel's weight is (its class's fraction of the batch) ** −balance


class EvaluationSettings(Record):
    """A recipe's `[evaluation]` table: the options for scoring the trained model on a benchmark."""

    flip: bool = True
    geometry: Literal["exact", "paper"] = "exact"
    sample: Annotated[int, Field(ge=1, le=80, strict=True)] | None = None  # K; by default, all 80


class ValidationSettings(Record):
    """A recipe's `[validation]` table: how often clean mIoU is logged, and on how many images."""

    every: Count | None = None  # the number of epochs between validations
    images: Count | None = None  # use only the first N images of the split; by default, all


def _without_ignored_warmup(table: RawRecord) -> RawRecord:
    """Upgrade a version 1 recipe by dropping a `warmup` that its `poly` schedule ignored.

    Release 0.1.0 wrote out every key, including that unused `warmup`. Release 0.2.0 also marked its
    recipes as version 1. Those are recognised by their `exclude` key, and keep their `warmup`.
    """
    schedule = table.get("schedule")
    if "exclude" in table or not isinstance(schedule, dict) or schedule.get("kind") != "poly":
        return table
    is_written_out = schedule.keys() >= {"power", "warmup", "cycles_start", "cycle_length"}
    kept = {key: value for key, value in schedule.items() if key != "warmup"}
    return table | {"schedule": kept} if is_written_out else table


class Recipe(VersionedRecord):
    """The validated settings of a training: its data, network, optimiser, loss and augmentation."""

    FORMAT = Format(4, {1: _without_ignored_warmup})

    name: Name
    description: str = ""
    dataset: str
    limit: Count | None = None  # train on only the first N image ids
    exclude: tuple[str, ...] = ()  # image ids to leave out
    # Larger images are shrunk to this longer side, as by a build's --max-side, before any warp.
    max_side: Annotated[int, Field(ge=SMALLEST_MAX_SIDE, le=MAX_SIDE, strict=True)] | None = None
    seed: Annotated[int, Field(ge=0, strict=True)] = 0
    epochs: Count | None = None
    steps: Count | None = None
    batch_size: Count  # images per optimiser step, over all devices and accumulated batches
    accumulate: Count = 1
    views: Count | None = None  # train on cached features of this many augmented copies per image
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
            raise ValueError("set exactly one of epochs and steps")
        if not (self.geometry.crop or self.preprocessing.size):
            raise ValueError("training needs geometry.crop or preprocessing.size")
        if self.preprocessing.resize == "processor":
            raise ValueError(
                'preprocessing.resize cannot be "processor" in a recipe, because training does '
                "not use a Transformers image processor"
            )
        if self.preprocessing.postprocess and not self.network.is_loaded_model:
            raise ValueError(
                "remove preprocessing.postprocess: a network that the recipe builds is trained on "
                "its raw logits"
            )
        if self.preprocessing.class_map and not self.network.is_loaded_model:
            raise ValueError(
                "remove preprocessing.class_map: a network that the recipe builds is trained on "
                "the dataset's own classes"
            )
        if self.network.architecture == "patch" and self.preprocessing.align_corners:
            raise ValueError("the patch head needs preprocessing.align_corners = false")
        return self

    @model_validator(mode="after")
    def _check_views(self) -> Self:
        if self.views and not (self.network.frozen and self.network.architecture == "patch"):
            raise ValueError(
                "`views` works only with the patch head on a frozen backbone. Set "
                'network.architecture = "patch" and network.frozen = true, or remove `views`.'
            )
        if self.views and (self.loss.consistency or self.schedule.kind == "self-correcting"):
            raise ValueError(
                "`views` trains on cached features, so there are no images for loss.consistency "
                "or a self-correcting schedule. Remove either `views` or that setting."
            )
        return self

    @model_validator(mode="after")
    def _check_teacher(self) -> Self:
        if not (self.has_labels or self.network.is_loaded_model):
            raise ValueError(
                "training on unlabelled photographs needs an existing model. Set network.init, "
                "and leave out network.architecture."
            )
        if not self.has_labels and self.validation.every:
            raise ValueError("validation.every needs a dataset with labels")
        if self.views and self.teacher.model:
            raise ValueError(
                "teacher.model needs images, but `views` trains on cached features. Remove one "
                "of the two."
            )
        return self

    @property
    def has_labels(self) -> bool:
        """Whether the recipe trains on a labelled dataset, as opposed to unlabelled photographs."""
        return self.dataset != PHOTOGRAPHS

    @property
    def frame(self) -> tuple[int, int]:
        """The (height, width) of the training images as they enter the network."""
        frame = self.geometry.crop or self.preprocessing.size
        assert frame is not None
        return frame
