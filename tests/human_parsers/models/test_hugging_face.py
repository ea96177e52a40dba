"""Models that Transformers makes from configurations, and the names of their classes."""

import json
import os

import numpy as np
import pytest
import torch
import transformers

import evaluator
import human_parsers
from manifests import InputError
from tests.support import photo, same_counts

pytestmark = pytest.mark.filterwarnings("ignore")

PROCESSOR = {"size": {"height": 64, "width": 64}, "image_mean": 0.5, "image_std": 0.25}
STAGES = {"out_features": ["stage1", "stage2", "stage3", "stage4"], "depths": [1] * 4}


def saved(network, folder, processor=PROCESSOR):
    network.eval().save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def segformer(names, order=range(20)):
    torch.manual_seed(0)
    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    labels = {place: names[index] for place, index in enumerate(order)}
    config = transformers.SegformerConfig(
        id2label=labels, decoder_hidden_size=8, initializer_range=0.5, **sizes
    )
    network = transformers.SegformerForSemanticSegmentation(config)
    last = network.decode_head.classifier
    last.weight.data, last.bias.data = last.weight.data[list(order)], last.bias.data[list(order)]
    return network


def test_classes_are_matched_by_name_whatever_their_order_case_and_separators(bench, tmp_path):
    def run(names, order=range(20), **options):
        folder = saved(segformer(names, order), tmp_path)
        return evaluator.run(bench, folder, corruptions=[], flip=True, **options)

    expected, shuffled = (
        run([f"LABEL_{k}" for k in range(20)]),
        np.random.RandomState(0).permutation(20),
    )
    assert np.count_nonzero(expected.confusion().sum()) > 2
    assert same_counts(
        run([n.upper().replace("-", "_") for n in bench.classes], shuffled), expected
    )
    renamed = [name.replace("Hat", "Cap") for name in bench.classes]
    with pytest.raises(InputError, match=r"lacks Cap.*class_map"):
        run(renamed)
    assert same_counts(run(renamed, shuffled, set={"class_map": {"Cap": "Hat"}}), expected)


def test_upernet_gives_what_transformers_gives(tmp_path):
    torch.manual_seed(0)
    backbone = transformers.ConvNextConfig(hidden_sizes=[8] * 4, **STAGES)
    sizes = {"hidden_size": 8, "auxiliary_in_channels": 8, "initializer_range": 0.5}
    config = transformers.UperNetConfig(backbone_config=backbone, num_labels=5, **sizes)
    network = transformers.UperNetForSemanticSegmentation(config)
    parser, image = human_parsers.load(saved(network, tmp_path)), photo(64, 64)
    inputs = (torch.tensor(image).permute(2, 0, 1)[None] / 255 - 0.5) / 0.25
    assert (parser(image) == network(inputs).logits[0].argmax(0).numpy()).mean() > 0.999


@pytest.mark.parametrize(
    "size", [{"height": 64, "width": 96}, {"shortest_edge": 50, "longest_edge": 99}]
)
def test_mask2former_gives_what_its_own_processor_gives(tmp_path, size):
    torch.manual_seed(0)
    backbone = transformers.SwinConfig(embed_dim=8, num_heads=[1] * 4, **STAGES)
    widths = dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim"], 32)
    config = transformers.Mask2FormerConfig(
        backbone_config=backbone,
        num_labels=5,
        encoder_layers=1,
        decoder_layers=2,
        num_queries=8,
        **widths,
    )
    network = transformers.Mask2FormerForUniversalSegmentation(config).eval()
    for name, weight in network.named_parameters():
        if "predictor" in name or "queries" in name:
            weight.data.normal_()
    processor, image = transformers.Mask2FormerImageProcessorPil(size=size), photo(40, 60)
    network.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    output = network(processor(image, return_tensors="pt")["pixel_values"])
    (expected,) = processor.post_process_semantic_segmentation(output, [(40, 60)])
    assert len(expected.unique()) > 1
    assert (human_parsers.load(tmp_path)(image) == expected.numpy()).mean() > 0.98


def test_no_kernel_is_fetched_from_the_hub(tmp_path, monkeypatch):
    folder, seen = saved(segformer(list("abcdefghijklmnopqrst")), tmp_path), []
    monkeypatch.setattr(
        transformers.SegformerForSemanticSegmentation,
        "post_init",
        lambda self, real=transformers.PreTrainedModel.post_init: (
            seen.append(os.environ["USE_HUB_KERNELS"]),
            real(self),
        ),
    )
    human_parsers.load(folder)
    assert (seen, "USE_HUB_KERNELS" in os.environ) == (["NO"], False)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"attn_implementation": "someone/kernel"})
    )
    with pytest.raises(InputError, match="remote code, someone/kernel"):
        human_parsers.load(folder)
