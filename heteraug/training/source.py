"""Finding and validating the training images, and keeping the benchmark's images out of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from heteraug.recipe import Recipe
from heteraug.training.overlap import copies_in_benchmark
from human_parsers.models.history import History
from manifests.benchmark import Benchmark
from manifests.imaging.fingerprints import fingerprint
from manifests.imaging.images import read_file
from manifests.manifest import labels_identity
from manifests.sources.datasets import Dataset
from manifests.sources.photographs import DEFAULT_MAX_SIDE, find_photographs
from manifests.sources.splits import Example, find_examples, split_kind
from manifests.sources.survey import LoadOptions, Survey, survey
from manifests.support.console import note
from manifests.support.errors import InputError, Problems, first_few, warn
from manifests.support.hashes import pairs_digest

# The longer side of training photographs if the benchmark is not shrunk. A phone camera's full
# resolution would only slow the training down.
LARGEST_PHOTOGRAPH = 1024


class TrainingSource(ABC):
    """The base class for a set of training images: a labelled split or a folder of photographs."""

    def __init__(
        self, recipe: Recipe, dataset: Dataset, folder: Path, benchmark: Benchmark | None
    ) -> None:
        self._recipe = recipe
        self._dataset = dataset
        self._benchmark = benchmark
        self.examples = self._find(folder)
        self.max_side = self._max_side()

    @abstractmethod
    def _find(self, folder: Path) -> Sequence[Example]:
        """List the training images in `folder` without reading them."""

    @abstractmethod
    def _without_copies(
        self, files: Survey, copies: dict[str, str], benchmark: Benchmark
    ) -> Survey:
        """Handle the training images that are also in the benchmark, and return the files to use.

        `copies` maps the training id of each such image to its id in the benchmark.
        """

    @abstractmethod
    def described(self, files: Survey) -> str:
        """Describe the training images in a phrase such as `200 unlabelled photographs`."""

    def history(self, files: Survey) -> History:
        """Return the record of extra training data to store with the model, empty by default."""
        return History()

    def _max_side(self) -> int | None:
        """Return the longer side to shrink training images to, which is the benchmark's if known.

        Shrinking smooths an image, and the training's warp does not. A network that is trained on
        unshrunk images and tested on shrunk ones would lose several points for that reason alone.
        """
        stated, benchmark = self._recipe.max_side, self._benchmark
        settings = benchmark.manifest.description.settings if benchmark else None
        if benchmark is None or settings is None:  # an adopted benchmark has no build settings
            return stated
        max_side = settings.max_side
        if stated not in (None, max_side):
            built = f"with --max-side {max_side}" if max_side else "without --max-side"
            raise InputError(
                f"The recipe has max_side = {stated}, but {benchmark.path} was built {built}. "
                "A training must shrink its images as its benchmark does. Remove max_side from the "
                "recipe, or build the benchmark with the same value."
            )
        return max_side

    def checked_files(self, options: LoadOptions, jobs: int | None) -> Survey:
        """Read and validate every training file, and check for images that are in the benchmark.

        This happens before training starts, so that a bad file does not stop the run hours later.
        """
        files = survey(self.examples, self._dataset, options, jobs, Problems())
        if self._benchmark and (copies := copies_in_benchmark(files.files, self._benchmark, jobs)):
            return self._without_copies(files, copies, self._benchmark)
        return files

    def digest(self, files: Survey) -> str:
        """Return a hash of the training images, labels and left-right class pairs.

        It is used to detect that the data has changed when a training is resumed.
        """
        parts = {
            "images": files.images_digest,
            "labels": labels_identity(len(self._dataset.classes), files.labels_digest),
            "mirrored_classes": self._dataset.mirrored_classes,
        }
        return pairs_digest(parts.items())


class LabelledSource(TrainingSource):
    """The images and labels of a dataset's training split."""

    def _find(self, folder: Path) -> Sequence[Example]:
        recipe = self._recipe
        examples = find_examples(
            self._dataset, folder, training=True, limit=recipe.limit, exclude=recipe.exclude
        )
        tested = self._benchmark.ids if self._benchmark else ()
        if shared := sorted({example.id for example in examples}.intersection(tested)):
            raise InputError(
                f"{len(shared):,} training ids are also in the benchmark, which would inflate its "
                f"scores: {first_few(shared)}. Take them out of the training split or, if they are "
                "other pictures with the same names, rename them."
            )
        return examples

    def _without_copies(
        self, files: Survey, copies: dict[str, str], benchmark: Benchmark
    ) -> Survey:
        """Raise `InputError` for training images that are in the benchmark under other names.

        If both splits are the published ones, only warn, because published scores use them too.
        """
        listed = first_few([f"{trained} = {tested}" for trained, tested in copies.items()])
        cause = f"{len(copies):,} training images are also in the benchmark, under other names"
        if not self._split(files) == benchmark.manifest.description.split == "standard":
            raise InputError(
                f"{cause}: {listed}. They would inflate its scores. Take them out of the training "
                "split, or list their ids under the recipe's `exclude`."
            )
        warn(
            f"{cause}: {listed}. Both splits are the published ones, so they are used as they are."
        )
        return files

    def _split(self, files: Survey) -> str:
        assert self._dataset.train is not None
        return split_kind(self._dataset.train, [file.example.id for file in files.files])

    def described(self, files: Survey) -> str:
        """Return a phrase with the number of images, the dataset's name and the kind of split."""
        return f"{len(files.files):,} images of {self._dataset.name} ({self._split(files)} split)"


class Photographs(TrainingSource):
    """A folder of unlabelled photographs to train on, minus any that are also in the benchmark."""

    def _find(self, folder: Path) -> Sequence[Example]:
        excluded = set(self._recipe.exclude)
        examples = find_photographs(folder)
        if unknown := sorted(excluded - {example.id for example in examples}):
            raise InputError(
                f"The recipe's `exclude` lists {first_few(unknown)}, which {folder} does not have."
            )
        return [example for example in examples if example.id not in excluded][: self._recipe.limit]

    def _max_side(self) -> int | None:
        settings = self._benchmark.manifest.description.settings if self._benchmark else None
        if settings and settings.max_side:
            return super()._max_side()
        return self._recipe.max_side or (LARGEST_PHOTOGRAPH if settings else DEFAULT_MAX_SIDE)

    def _without_copies(
        self, files: Survey, copies: dict[str, str], benchmark: Benchmark
    ) -> Survey:
        kept = [file for file in files.files if file.example.id not in copies]
        if len(kept) < self._recipe.batch_size:
            raise InputError(
                f"{len(copies):,} of the {len(files.files):,} photographs are in {benchmark.path}, "
                "and a model must not train on its test images. Give other photographs as "
                "--source, or build the benchmark from only some of them, with --limit."
            )
        note(f"{len(copies):,} photographs are in the benchmark, and are left out of the training.")
        return replace(files, files=kept)

    def described(self, files: Survey) -> str:
        """Return a phrase with the number of photographs, such as `200 unlabelled photographs`."""
        return f"{len(files.files):,} unlabelled photographs"

    def history(self, files: Survey) -> History:
        """Return a record that declares the photographs as extra training data.

        It holds their perceptual hashes, so that a later run can detect them in its benchmark.
        """
        images = (file.image(read_file(file.example.image)) for file in files.files)
        return History(
            extra_data=self.described(files), fingerprints=tuple(map(fingerprint, images))
        )
