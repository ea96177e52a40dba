"""The inference loop: what it asks of the device, and how it resumes and is limited."""

import json

import pytest
import torch

import benchmark_builder
import evaluator
import human_parsers
from evaluator.inference.batches import BatchReader, WorkItem, plan_batches
from evaluator.inference.models import load_model
from evaluator.inference.options import Inference, Loading, Request
from evaluator.inference.truth import Truth
from evaluator.measures import chosen_measures
from evaluator.plan import Plan
from manifests import CONDITIONS, InputError
from tests import models
from tests.operations import Operations
from tests.support import same_counts

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

RESIZES = ["letterbox", "stretch", "fit", "native"]
NAMES = [condition.name for condition in CONDITIONS]
SMALL = models.config("schp", 20, width=1 / 16)


@pytest.mark.parametrize("resize", RESIZES)
def test_a_variant_costs_at_most_3_operations_and_an_image_one_call(bench, resize):
    operations, calls = Operations(), []

    def before(_, inputs):
        calls.append(len(inputs[0]))
        operations.is_paused = True

    network = models.small(20)
    network.register_forward_pre_hook(before)
    network.register_forward_hook(lambda *_: setattr(operations, "is_paused", False))
    parser = human_parsers.load(
        network, preprocessing=models.PLAIN | {"resize": resize, "size": 48}, device="cpu"
    )
    with operations:
        evaluator.run(bench, parser)
    assert calls[:8] == [2, 2, 2, 81, 2, 81, 81, 2]  # one for each image, and the probe's pairs
    assert set(calls[8:]) == {1}  # then the network is timed
    assert operations.count <= 3 * 81 * 3


def test_large_images_are_split_evenly_and_small_runs_are_joined(bench):
    def sizes(names, capacity):
        batches = plan_batches(bench, Plan.whole(names, range(3)), {}, lambda *_: capacity)
        return [[len(item.conditions) for item in batch] for batch in batches]

    assert sizes(NAMES, 37) == [[27]] * 9
    assert sizes(NAMES[:6], 13) == [[6, 6], [6]]


@pytest.mark.slow
@pytest.mark.parametrize("resize", RESIZES)
@pytest.mark.parametrize("window", [None, 33])
def test_on_the_meta_device_a_batch_goes_from_pixels_to_counts(bench, tmp_path, resize, window):
    models.save(SMALL.build(), SMALL, bench.classes, tmp_path / "model.safetensors")
    settings = {"resize": resize, "size": 65, "window": window}
    loaded = human_parsers.load(tmp_path, preprocessing=settings, device="cpu")
    loaded.model.network.to("meta")
    loaded.model.device = torch.device("meta")
    request = Request(conditions=NAMES, measures=chosen_measures(["confidence", "boundary"]))
    model = load_model(human_parsers.Parser(loaded.model), Loading())
    predictor = model.predictor(bench, request, Inference(flip=True, scales=[0.75, 1]))
    batch = BatchReader(bench)([WorkItem(0, NAMES), WorkItem(1, NAMES[:2])])
    outcomes = predictor.outcomes_of(
        [v._replace(pixels=torch.tensor(v.pixels), label=torch.tensor(v.label)) for v in batch],
        request.measures,
        Truth(bench),
    )
    assert [(o.counts[0].is_meta, *o.counts[0].shape) for o in outcomes] == [
        (True, 81, 20, 20),
        (True, 2, 20, 20),
    ]
    assert [(counts.is_meta, len(counts)) for counts in outcomes[0].counts] == [(True, 81)] * 3


def test_compiling_does_not_begin_again_for_each_shape(bench, monkeypatch):
    graphs, real = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(
        torch, "compile", lambda model, **options: real(model, backend=backend, **options)
    )
    options = {"preprocessing": models.PLAIN, "corruptions": "fog", "scales": [0.5, 1]}
    network = models.small(20)
    assert same_counts(
        evaluator.run(bench, network, compile=True, **options),
        evaluator.run(bench, network, **options),
    )
    assert len(graphs) == 1


def test_a_limited_run_is_marked_stands_apart_and_never_replaces_a_whole_one(bench, tmp_path):
    out = tmp_path / "r.h5"
    quick = evaluator.run(bench, models.by_redness, limit=2, out=out)
    assert (quick.complete, quick.headline.endswith("partial: 2 of 3 images")) == (False, True)
    (body,) = json.loads(evaluator.report(out, format="json"))["results"]
    assert (body["images"], body["complete"]) == (2, False)
    whole = evaluator.run(bench, models.by_redness, out=out, resume=True)
    assert quick.per_image("fog_2").equals(whole.per_image("fog_2")[:2])
    text = evaluator.report([quick, whole], table="summary", format="markdown")
    assert (
        text.count("### LIP-C"),
        "† by_redness: partial." in text,
        "the first 2 of 3 images" in text,
    ) == (
        2,
        True,
        True,
    )
    with pytest.raises(InputError, match="more images"):
        evaluator.run(bench, models.by_redness, limit=2, out=out)


def test_conditions_are_added_to_a_result_across_containers(bench, tmp_path):
    lazy, seen = benchmark_builder.convert(bench, container="on-demand", out=tmp_path / "b"), []

    def parser(image):
        seen.append(image)
        return models.by_redness(image)

    evaluator.run(lazy, parser, corruptions="snow", out=tmp_path / "r.h5")
    wider = evaluator.run(bench, parser, corruptions="fog", out=tmp_path / "r.h5", resume=True)
    assert len(seen) == 3 * 11 + 2 * 2  # each run repeats its first image twice, as a check
    assert same_counts(wider, evaluator.run(bench, parser, corruptions=["fog", "snow"]))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "r.h5"]
