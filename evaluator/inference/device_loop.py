"""Run a torch parser in batches. From uint8 pixels to counts, all work is on its device."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from evaluator.inference.batches import Batch, load_batches
from evaluator.inference.pgd import attacked
from evaluator.inference.samples import Outcome
from evaluator.inference.tasks import Task
from evaluator.provenance import Attack, Run
from human_parsers.pipeline import Pipeline, TestTimeAugmentation
from human_parsers.runtime.devices import device_name, explaining_memory
from manifests.benchmark import Benchmark
from manifests.support.errors import InputError

# Input pixels in a batch, by default. A CPU is fastest while a batch's maps stay in its cache.
GPU_BATCH_PIXELS, CPU_BATCH_PIXELS = 32 * 512 * 512, 512 * 512
ATTACK_MEMORY_FACTOR = 8  # an attack keeps every view's activations for its gradient


class ParserRunner:
    def __init__(
        self,
        benchmark: Benchmark,
        pipeline: Pipeline,
        testing: TestTimeAugmentation,
        batch_size: int | None,
        jobs: int | None,
    ) -> None:
        network, settings = pipeline.network, pipeline.preprocessing
        if network.classes:
            pipeline.check_classes(network.classes, testing.classes)
        if not settings.class_map and network.class_names not in (None, benchmark.classes):
            raise InputError(
                f"The model's classes ({', '.join(network.class_names or ())}) are not the "
                f"benchmark's ({', '.join(benchmark.classes)}). Give a class_map in "
                "--preprocessing."
            )
        self.benchmark, self.pipeline, self.testing = benchmark, pipeline, testing
        self.batch_size, self.jobs = batch_size, jobs
        self.is_identified = network.sha256 is not None and not network.is_code
        self.facts = Run(
            key="",
            architecture=network.title,
            checkpoint_sha256=network.sha256,
            preprocessing=settings.model_dump(
                mode="json", exclude={"format_version"}, exclude_none=True
            ),
            geometry=testing.geometry if settings.is_letterbox else None,
            precision=pipeline.precision,
            device=device_name(pipeline.device),
        )

    def outcomes(self, tasks: Sequence[Task]) -> Iterator[Outcome]:
        """Conditions come before attacks in `tasks`, and share one set of workers."""
        way_out = "Pass a smaller --batch-size, or --precision bf16; finished conditions are kept."
        with explaining_memory(way_out):
            yield from self._run([task.condition for task in tasks if not task.attack], None)
            for task in tasks:
                if task.attack:
                    yield from self._run([task.condition], task.attack)

    def _run(self, conditions: list[str], attack: Attack | None) -> Iterator[Outcome]:
        device, jobs = self.pipeline.device, self.jobs
        size = self.batch_size or self._default_batch_size(attack is not None)
        for batch in load_batches(self.benchmark, conditions, size, device, jobs):
            yield self._outcome(batch, attack)

    def _default_batch_size(self, attacking: bool) -> int:
        budget = CPU_BATCH_PIXELS if self.pipeline.device.type == "cpu" else GPU_BATCH_PIXELS
        height, width = self.pipeline.preprocessing.input_size(512, 512)
        areas = [height * width * scale**2 for scale in self.testing.scales]
        views = 1 if self.testing.mirrored_classes is None else 2
        cost = ATTACK_MEMORY_FACTOR * views * sum(areas) if attacking else max(areas)
        return int(min(max(budget // cost, 1), 64))

    def _outcome(self, batch: Batch, attack: Attack | None) -> Outcome:
        pixels = attacked(self.pipeline, self.testing, batch, attack) if attack else batch.pixels
        masks = self.pipeline.predict(batch.split(pixels), self.testing)
        matrices = _confusion_matrices(batch, masks, len(self.benchmark.classes))
        return Outcome(batch.ids, batch.hashes, matrices, lambda: [m.cpu().numpy() for m in masks])


def _confusion_matrices(batch: Batch, masks: list[Tensor], classes: int) -> np.ndarray:
    """One count for the whole batch. Truth 255 goes to an extra row, which is dropped."""
    cells = (classes + 1) * classes
    places = batch.labels.clamp(max=classes).int() * classes
    for index, (place, mask) in enumerate(zip(batch.split(places), masks, strict=True)):
        place.add_(mask).add_(index * cells)
    counts = torch.bincount(places, minlength=len(masks) * cells)
    return counts.view(-1, classes + 1, classes)[:, :classes].cpu().numpy()
