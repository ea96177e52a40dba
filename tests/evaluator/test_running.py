"""`evaluator run`. The device's loop runs on CPU tensors, and on a GPU where there is one."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import benchmark_builder
import evaluator
import human_parsers
from evaluator.cli import main
from evaluator.inference.attacking import attacked, random_start
from human_parsers import tta
from human_parsers.class_mapping import ClassMapping
from human_parsers.parser import Parser, PredictionOptions
from manifests import InputError
from tests import models
from tests.support import invoke, photo, same_counts, save, torchrun, write_split

pytestmark = pytest.mark.filterwarnings(
    "ignore::manifests.InputWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)

FOG = {"corruptions": ["fog"]}
LETTERBOX = models.PLAIN | {"resize": "letterbox", "size": 48}
SET_LETTERBOX = [word for key, value in LETTERBOX.items() for word in ("--set", f"{key}={value}")]


@pytest.fixture
def model(tmp_path):
    torch.jit.script(models.redness()).save(tmp_path / "model.pt")
    return tmp_path / "model.pt"


@pytest.mark.slow
@pytest.mark.parametrize(("batch_size", "jobs"), [(1, 0), (2, 2), (64, 0)])
def test_any_batch_size_counts_every_image_as_a_plain_function_does(bench, batch_size, jobs):
    result = evaluator.run(
        bench, models.redness(), preprocessing=models.PLAIN, batch_size=batch_size, jobs=jobs, **FOG
    )
    assert same_counts(result, evaluator.run(bench, models.by_redness, **FOG))
    assert result.confusion("fog_5").to_numpy().sum() == sum(bench.label(i).size for i in bench.ids)


@pytest.mark.parametrize("geometry", ["exact", "paper"])
def test_what_is_saved_is_what_is_scored(bench, model, tmp_path, geometry):
    options = [
        "--flip",
        "--scales",
        "0.5,1",
        "--geometry",
        geometry,
        "--batch-size",
        2,
        "--severities",
        3,
    ]
    done = invoke(
        main,
        "run",
        bench.path,
        "--model",
        model,
        *SET_LETTERBOX,
        *options,
        "--save-predictions",
        tmp_path / "p",
        "--out",
        tmp_path / "r.h5",
    )
    assert "letterbox 48×48" in done.stderr
    ran, scored = (
        evaluator.read_result(tmp_path / "r.h5"),
        evaluator.score(bench, tmp_path / "p", partial=True),
    )
    assert len(ran.counts) == 17
    assert same_counts(ran, scored)
    for fact in ("name", "test_settings", "input"):
        assert getattr(ran.provenance, fact) == getattr(scored.provenance, fact)
    assert ran.provenance.run.images_per_second > 0
    assert "scales 0.5, 1, flip" in ran.provenance.test_settings


@pytest.mark.parametrize(
    ("dataset", "classes", "pairs"),
    [("lip", 20, [14, 16, 18]), ("atr", 18, [9, 12, 14]), ("pascal-person-part", 7, [])],
)
def test_flip_swaps_the_data_sets_own_pairs(tmp_path, dataset, classes, pairs):
    source = write_split(tmp_path / "source", ["a"], classes=classes)
    bench = benchmark_builder.build(dataset, source=source, out=tmp_path / "b", corruptions=[])
    corner = int(bench.image("a")[0, 0, 0])

    class Sided(torch.nn.Module):
        """Votes for class k in column k. In the mirror's view it votes twice as hard."""

        def forward(self, images):
            votes = torch.eye(44, device=images.device)[None, :classes, None].expand(1, -1, 36, -1)
            return (1 + (images[:, :1, :1, :1] != corner)) * votes

    evaluator.run(
        bench, Sided(), preprocessing=models.PLAIN, flip=True, save_predictions=tmp_path / "p"
    )
    expected = [k + 1 if k in pairs else k - 1 if k - 1 in pairs else k for k in range(classes)]
    assert (
        np.asarray(Image.open(tmp_path / "p/clean/a.png"))[0, ::-1][:classes].tolist() == expected
    )


def test_another_class_count_is_refused_with_both_counts(bench):
    with pytest.raises(InputError, match="18 classes, and the benchmark 20"):
        evaluator.run(bench, models.redness(18), preprocessing=models.PLAIN)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_says_what_to_do(bench, model):
    with pytest.raises(InputError, match="--device cpu"):
        evaluator.run(bench, model, device="cuda")


def out_of_memory(logits):
    raise torch.OutOfMemoryError


@pytest.mark.parametrize(
    ("problem", "hint"),
    [(lambda logits: logits * torch.nan, "NaN"), (out_of_memory, "Even one image")],
)
def test_a_failed_run_keeps_its_blocks_for_itself_alone(
    bench, model, tmp_path, monkeypatch, problem, hint
):
    calls, real = [], Parser.logits_of_view
    mended = False

    def logits(self, inputs, options):
        calls.append(len(inputs))
        has_problem = len(calls) >= 3 and not mended
        return problem(real(self, inputs, options)) if has_problem else real(self, inputs, options)

    def run(**options):
        before = len(calls)
        result = evaluator.run(
            bench,
            model,
            preprocessing=LETTERBOX,
            out=tmp_path / "r.h5",
            batch_size=6,
            **FOG,
            **options,
        )
        return result, calls[before:].count(6)  # the batches, and not the calls that time it

    whole = evaluator.run(bench, model, preprocessing=LETTERBOX, **FOG)
    monkeypatch.setattr(Parser, "logits_of_view", logits)
    with pytest.raises(InputError, match=hint):
        run()
    assert not (tmp_path / "r.h5").exists()
    mended = True
    assert run(geometry="paper")[1] == 3
    resumed, passes = run(overwrite=True)
    assert passes == 1
    assert same_counts(resumed, whole)
    assert run()[1] == 0
    torch.jit.script(torch.nn.Conv2d(3, 20, 1)).save(model)
    assert run(overwrite=True)[1] == 3


def test_a_function_resumes_only_when_asked_and_saved_masks_are_never_mixed(bench, model, tmp_path):
    def run(function, **options):
        return evaluator.run(
            bench,
            function,
            name="f",
            out=tmp_path / "r.h5",
            save_predictions=tmp_path / "p",
            **FOG,
            **options,
        )

    first = run(lambda image: image[..., 0] // 13)
    assert same_counts(run(lambda image: 1 / 0, resume=True), first)
    assert not same_counts(run(lambda image: image[..., 1] // 13, overwrite=True), first)
    (tmp_path / "r.h5").unlink()
    with pytest.raises(InputError, match="another model or setting"):
        run(model, preprocessing=LETTERBOX)


def test_an_image_that_the_manifest_disowns_is_refused(bench, tmp_path):
    copy = shutil.copytree(bench.path, tmp_path / "copy", symlinks=True)
    shutil.copy(copy / "val_images/a.jpg", copy / "weathers/fog/fog_2/a.jpg")
    with pytest.raises(InputError, match=r"fog_2 images .* do not match its manifest"):
        evaluator.run(copy, models.by_redness, **FOG)


@pytest.mark.slow
def test_two_ranks_on_hdf5_give_exactly_one_processes_counts(bench, model, tmp_path):
    packed = benchmark_builder.convert(bench, container="hdf5", out=tmp_path / "packed", jobs=1)
    torchrun(
        "-m",
        "evaluator",
        "run",
        packed.path,
        "--model",
        model,
        *SET_LETTERBOX,
        "--device",
        "cpu",
        "--out",
        tmp_path / "r.h5",
    )
    result = evaluator.read_result(tmp_path / "r.h5")
    assert result.complete
    assert same_counts(result, evaluator.run(bench, model, preprocessing=LETTERBOX, device="cpu"))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_lower_precision_is_recorded_and_stays_close(bench, precision):
    network = models.small(20)
    ran = [
        evaluator.run(bench, network, preprocessing=LETTERBOX, precision=p, corruptions=[])
        for p in ("fp32", precision)
    ]
    assert precision in ran[1].provenance.test_settings
    assert (
        np.abs(ran[0].confusion() - ran[1].confusion()).to_numpy().sum()
        < 0.1 * ran[0].confusion().to_numpy().sum()
    )


def clean_batch(bench):
    images = [torch.tensor(bench.image(i))[None] for i in bench.ids]
    return bench.ids, images, [torch.tensor(bench.label(i)) for i in bench.ids]


def test_pgd_keeps_its_budget_and_hurts_a_trained_model_more_than_noise(tmp_path):
    source = write_split(tmp_path / "source", ["a", "b", "c"])
    for path in source.glob("val_images/*"):
        save(
            source / "val_segmentations" / f"{path.stem}.png",
            np.asarray(Image.open(path))[..., 0] // 64,
        )
    bench = benchmark_builder.build("lip", source=source, out=tmp_path / "b", corruptions=[])
    torch.manual_seed(0)
    network, images = models.small(20), torch.tensor(np.array([photo(seed=n) for n in range(5, 9)]))
    optimizer = torch.optim.Adam(network.parameters(), 0.05)
    for _ in range(100):
        optimizer.zero_grad()
        logits = network(images.permute(0, 3, 1, 2).float())
        torch.nn.functional.cross_entropy(logits, images[..., 0].long() // 64).backward()
        optimizer.step()

    parser, attack = (
        human_parsers.load(network, preprocessing=LETTERBOX, device="cpu"),
        evaluator.PGD(epsilon=8 / 255, step=2 / 255, iterations=10),
    )
    ids, clean, labels = clean_batch(bench)
    pixels = attacked(parser, PredictionOptions(), attack, ids, clean, labels).images
    assert max((a.int() - b).abs().max() for a, b in zip(pixels, clean, strict=True)) == 8
    right = []
    for image_id, image, label in zip(ids, clean, labels, strict=True):
        noisy = (image + 8 * random_start(image_id, image, attack).sign()).clamp(0, 255).byte()
        right += (parser(noisy[0].numpy()) == label.numpy()).ravel().tolist()
    with_noise = 100 * np.mean(right)

    results = [
        evaluator.run(
            bench, parser, attack="pgd", iterations=[1, 10], batch_size=n, out=tmp_path / "r.h5"
        )
        for n in (1, 3)
    ]
    one, ten = (100 * c.confusion.trace() / c.confusion.sum() for c in results[0].attacks.values())
    assert ten < min(one, with_noise - 5)
    assert with_noise > 70
    assert list(results[0].counts) == ["clean"]
    assert results[1].attacks[attack].confusion.trace() == pytest.approx(
        results[0].attacks[attack].confusion.trace(), abs=3
    )
    assert "PGD 8/255, step 2/255" in invoke(main, "report", tmp_path / "r.h5").stdout


def test_pgd_follows_the_logits_gradient_where_probabilities_are_averaged(bench):
    torch.manual_seed(0)
    network, attack = (
        torch.nn.Conv2d(3, 20, 1),
        evaluator.PGD(epsilon=8 / 255, step=2 / 255, iterations=1),
    )
    # A 1×1 network's two views are equal.
    twice = PredictionOptions(tta.TestTimeAugmentation(flip=True), ClassMapping(20))

    def pixels(average):
        settings = models.PLAIN | {"std": 64, "average": average}
        parser = human_parsers.load(network, preprocessing=settings, device="cpu")
        return attacked(parser, twice, attack, *clean_batch(bench)).images[0]

    assert (pixels("probabilities") == pixels("logits")).float().mean() > 0.999


def test_attack_objects_give_what_the_options_give_and_are_stored(bench, tmp_path):
    options = {"preprocessing": models.PLAIN, "corruptions": "clean"}
    network = models.small(20)
    attacks = [evaluator.PGD(epsilon=4 / 255, iterations=n) for n in (1, 2)]
    by_options = evaluator.run(
        bench, network, attack="pgd", epsilon=4 / 255, iterations=[1, 2], **options
    )
    evaluator.run(bench, network, attack=attacks, out=tmp_path / "r.h5", **options)
    stored = evaluator.read_result(tmp_path / "r.h5")
    assert list(stored.attacks) == list(by_options.attacks) == attacks
    for attack in attacks:
        assert (stored.attacks[attack].confusion == by_options.attacks[attack].confusion).all()


def test_an_attack_object_takes_no_loose_options_and_no_other_loss_passes_for_it(bench):
    class Mine(evaluator.PGD):
        def loss(self, logits, label, iteration):
            return logits.sum()

    with pytest.raises(InputError, match="has its own epsilon"):
        evaluator.run(bench, models.small(20), attack=evaluator.PGD(), epsilon=4 / 255)
    with pytest.raises(InputError, match="not one of the attacks"):
        evaluator.run(bench, models.small(20), attack=Mine())
    with pytest.raises(InputError, match="at least one level"):
        evaluator.run(bench, models.small(20), attack=evaluator.PGD(epsilon=0.001))
