import hashlib

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torchmetrics.functional.classification import binary_calibration_error

import benchmark_builder
import evaluator
import human_parsers
from evaluator.measures.confidence import STARTS, Confidence
from evaluator.measures.measure import Pairs
from human_parsers.parser import PredictionOptions
from manifests import InputError, InputWarning
from tests import models
from tests.models import logits_of
from tests.support import DATA, dinov2_or_skip, needs_shared, same_counts, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

KEYS = ["ece", "auroc", "foreground_ece", "foreground_auroc"]
CLEAN = {"corruptions": [], "measures": "confidence", "preprocessing": models.PLAIN}


def by_oracles(labels, masks, confidences):
    label, mask, q = (
        np.concatenate([np.ravel(part) for part in parts]) for parts in (labels, masks, confidences)
    )
    scores = []
    for kept in (label != 255, (label != 255) & ((label != 0) | (mask != 0))):
        right = (label == mask)[kept]
        sure = q[kept].clip(0, 1).astype(float)
        ece = binary_calibration_error(torch.tensor(sure), torch.tensor(right), n_bins=15)
        scores += [100 * ece.item(), 100 * roc_auc_score(right, sure)]
    return pytest.approx(scores, abs=0.1)


def clean_scores(result):
    return result.metrics().loc["clean", KEYS].tolist()


def expected_of(bench, probabilities_of, mask_of=None):
    """From functions of an image, as float (1, 3, height, width)."""
    images = [torch.tensor(bench.image(i)).permute(2, 0, 1)[None].float() for i in bench.ids]
    with torch.no_grad():
        chances = [probabilities_of(image) for image in images]
        masks = [
            mask_of(i) if mask_of else p.argmax(1) for i, p in zip(images, chances, strict=True)
        ]
    sure = [p.gather(1, mask[:, None]) for p, mask in zip(chances, masks, strict=True)]
    return by_oracles([bench.label(i) for i in bench.ids], masks, sure)


@pytest.mark.parametrize("sharpness", [0.5, 3, 12])
def test_the_histograms_give_what_every_pixel_gives(sharpness):
    torch.manual_seed(0)
    label = torch.randint(5, (200, 300))
    logits = torch.randn(200, 300, 5) + 1.5 * nn.functional.one_hot(label)
    sure, mask = (sharpness * logits).softmax(2).max(2)
    label[:9] = 255
    counts = Confidence().count_on_device(Pairs(label.byte(), mask.byte()[None], 5, sure[None]))
    found = Confidence().scores(counts[0].numpy())
    assert [found[key] for key in KEYS] == by_oracles([label], [mask], [sure])


def test_the_bins_of_stored_results_never_change():
    assert np.isin(np.float32(np.arange(15) / 15), STARTS).all()
    assert (len(STARTS), hashlib.sha256(STARTS.tobytes()).hexdigest()[:16]) == (
        878,
        "d3db11b638aec817",
    )


@pytest.mark.slow
@needs_shared
def test_a_shipped_parser_on_real_labels_agrees_with_torchmetrics_and_scikit_learn(tmp_path):
    dinov2_or_skip()
    source = DATA / "pascal-person-part"
    ids = tmp_path / "ids.txt"
    ids.write_text("\n".join((source / "list/val_id.txt").read_text().split()[:4]))
    options = {"source": source, "out": tmp_path / "b", "ids": ids, "corruptions": []}
    bench = benchmark_builder.build("pascal-person-part", **options)
    parser = human_parsers.load("dinov2-small-pascal", device="cpu")

    def probabilities(image):
        logits = logits_of(parser, parser.inputs([image.permute(0, 2, 3, 1).byte()]))
        return nn.functional.interpolate(logits, image.shape[2:], mode="bilinear").softmax(1)

    result = evaluator.run(bench, parser, measures="confidence")
    assert clean_scores(result) == expected_of(bench, probabilities)


@pytest.mark.parametrize("last", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
def test_logits_and_probabilities_give_the_same(bench, last):
    result = evaluator.run(bench, nn.Sequential(models.redness(), last), **CLEAN)
    assert clean_scores(result) == expected_of(bench, lambda x: models.redness()(x).softmax(1))


@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid()])
def test_one_channel_is_the_foregrounds_chance(tmp_path, last):
    source = write_split(tmp_path / "source", "ab", classes=2)
    definition = tmp_path / "two.toml"
    definition.write_text('extends = "lip"\nname = "two"\nclasses = ["a", "b"]\nleft_right = []\n')
    bench = benchmark_builder.build(definition, source=source, out=tmp_path / "b", corruptions=[])
    layer = nn.Conv2d(3, 1, 1)
    layer.weight.data[0, :, 0, 0] = torch.tensor([0.0213, 0.0171, 0.0229])  # so that none tie
    layer.bias.data.fill_(-7.51)
    result = evaluator.run(bench, nn.Sequential(layer, last), **CLEAN)
    expected = expected_of(bench, lambda x: torch.cat([-layer(x), layer(x)], 1).sigmoid())
    assert clean_scores(result) == expected


def test_the_probabilities_of_merged_classes_add(tmp_path):
    source = write_split(tmp_path / "source", "abc")
    bench = benchmark_builder.build("lip-groups", source=source, out=tmp_path / "b", corruptions=[])
    table = torch.tensor([bench.dataset.class_of_predicted[value] for value in range(20)])
    network = models.redness()

    def added(image):
        chances = network(image).softmax(1)
        return torch.stack([chances[:, table == c].sum(1) for c in range(len(bench.classes))], 1)

    expected = expected_of(bench, added, lambda image: table[network(image).argmax(1)])
    assert clean_scores(evaluator.run(bench, network, **CLEAN)) == expected
    mapped = CLEAN | {"set": {"class_map": table.tolist()}}
    assert clean_scores(evaluator.run(bench, network, **mapped)) == expected


@pytest.mark.parametrize("average", ["logits", "probabilities"])
def test_views_are_averaged_as_the_masks_are(bench, average):
    torch.manual_seed(0)
    network = nn.Conv2d(3, 20, 5, padding=2)
    network.weight.data /= 20
    sides = list(bench.dataset.mirrored_classes)

    def averaged(image):
        views = torch.stack([network(image), network(image.flip(3)).flip(3)[:, sides]])
        return views.mean(0).softmax(1) if average == "logits" else views.softmax(2).mean(0)

    result = evaluator.run(bench, network, flip=True, set={"average": average}, **CLEAN)
    assert clean_scores(result) == expected_of(bench, averaged)


def test_a_models_own_probabilities_are_averaged_as_its_masks_are(bench):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 20, 5, padding=2), nn.Softmax(1))
    network[0].weight.data /= 20
    sides = list(bench.dataset.mirrored_classes)

    def averaged(image):
        return (network(image) + network(image.flip(3)).flip(3)[:, sides]) / 2

    result = evaluator.run(bench, network, flip=True, **CLEAN)
    assert clean_scores(result) == expected_of(bench, averaged)


@pytest.mark.parametrize("stride", [1, 4])
def test_a_pixel_outside_the_letterbox_has_its_neighbours_confidence(stride):
    layer = nn.Conv2d(3, 2, stride, stride)
    layer.weight.data.zero_()
    layer.bias.data = torch.tensor([0.9, 0.1]).log()
    settings = models.PLAIN | {"resize": "letterbox-ce2p", "size": 64}
    parser = human_parsers.load(layer, preprocessing=settings, device="cpu")
    image = torch.zeros(1, 200, 10, 3, dtype=torch.uint8)
    (sure,) = parser.predict([image], PredictionOptions(with_confidences=True)).confidences
    assert sure.numpy() == pytest.approx(0.9)


@pytest.mark.parametrize("resize", ["letterbox", "stretch", "fit"])
@pytest.mark.parametrize("stride", [1, 4])
def test_it_counts_each_labelled_pixel_and_changes_no_mask(bench, resize, stride):
    network = nn.Sequential(nn.AvgPool2d(stride), models.redness())
    options = CLEAN | {"set": {"resize": resize, "size": 65}}
    result = evaluator.run(bench, network, **options)
    assert same_counts(result, evaluator.run(bench, network, **options | {"measures": ()}))
    wrong, *right = result.measures["clean"]["confidence"].sum(1)
    confusion = result.counts["clean"].confusion
    assert (wrong + sum(right), sum(right)) == (confusion.sum(), confusion.trace())


def test_a_sigmoid_for_each_class_brings_a_warning(bench):
    with pytest.warns(InputWarning, match="do not add up to 1"):
        evaluator.run(bench, nn.Sequential(models.redness(), nn.Sigmoid()), **CLEAN)


def test_class_ids_and_masks_have_none(bench, submissions):
    class Ids(nn.Module):
        def forward(self, images):
            return images[:, 0].long() // 13

    for attempt in (
        lambda: evaluator.run(bench, Ids(), **CLEAN),
        lambda: evaluator.run(bench, models.by_redness, measures="confidence"),
        lambda: evaluator.score(bench, submissions["good"], measures="confidence"),
    ):
        with pytest.raises(InputError, match="Confidence needs a model's scores"):
            attempt()
