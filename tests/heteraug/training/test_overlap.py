"""Training images that the benchmark has too are refused, whatever their names."""

import numpy as np
import pytest
from PIL import Image

import benchmark_builder
from heteraug.training.overlap import copies_in_benchmark
from manifests import InputError
from manifests.sources.datasets import load_dataset
from manifests.sources.splits import find_examples
from manifests.sources.survey import LoadOptions, survey
from manifests.support.errors import Problems
from tests.heteraug.tiny import PLAIN
from tests.support import DATA, needs_shared, patches, photo, save

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1, 3, -1], ids=["saved again", "enlarged", "mirrored"])
def test_a_copy_under_another_name_is_refused_until_it_is_excluded(scale, train, bench, tmp_path):
    picture = Image.fromarray(bench.image("b_1")[:, :: np.sign(scale)])
    picture = picture.resize((abs(scale) * picture.width, abs(scale) * picture.height))
    save(tmp_path / "training/train_images/t3.jpg", picture, quality=90)
    save(tmp_path / "training/train_segmentations/t3.png", patches(*picture.size[::-1]))
    with pytest.raises(InputError, match=r"1 training images are also in the benchmark.*t3 = b_1"):
        train(PLAIN, benchmark=bench)
    assert not (tmp_path / "run").exists()
    train(PLAIN, benchmark=bench, exclude=["t3"], **{"evaluation.sample": 1})


def test_frames_of_a_fixed_camera_with_small_subjects_are_no_copies(tmp_path):
    for split, left in (("val", 100), ("train", 400)):
        frame = photo(480, 640) // 2
        frame[200:240, left : left + 16] += 40
        save(tmp_path / f"{split}_images/{split}.png", frame)
        save(tmp_path / f"{split}_segmentations/{split}.png", patches(480, 640))
        (tmp_path / f"{split}_id.txt").write_text(split)
    bench = benchmark_builder.build("lip", source=tmp_path, out=tmp_path / "b", corruptions=[])
    samples = find_examples(bench.dataset, tmp_path, training=True)
    files = survey(samples, bench.dataset, LoadOptions(), 1, Problems()).files
    assert copies_in_benchmark(files, bench, 1) == {}


@needs_shared
def test_real_photographs_are_matched_with_their_shrunk_copies_and_no_others(tmp_path):
    dataset, source = load_dataset("pascal-person-part"), DATA / "pascal-person-part"
    samples = find_examples(dataset, source, limit=40)
    options = {"source": source, "limit": 20, "max_side": 168, "corruptions": [], "jobs": 1}
    bench = benchmark_builder.build(dataset.name, out=tmp_path, **options)
    samples += find_examples(dataset, source, training=True, limit=200)
    files = survey(samples, dataset, LoadOptions(), 1, Problems()).files
    assert copies_in_benchmark(files, bench, 1) == {image_id: image_id for image_id in bench.ids}
