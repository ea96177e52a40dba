"""Models that Transformers makes from configurations, and the names of their classes."""

import importlib.util
import json
import os
import sys
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import evaluator
import human_parsers
from manifests import InputError, InputWarning
from tests import hugging_face
from tests.hugging_face import ARCHITECTURES, check_masks, small_network
from tests.support import TIMM_SETUP, photo, python, same_counts

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

PROCESSOR = {"size": {"height": 64, "width": 64}, "image_mean": 0.5, "image_std": 0.25}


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


PROMPTED = ("oneformer", "videomt")
OF_TORCHVISION = ("sapiens2", "tipsv2_dpt")  # their processors have no variant for Pillow


@pytest.mark.parametrize("architecture", sorted({*ARCHITECTURES} - {*OF_TORCHVISION}))
def test_every_architecture_gives_transformers_masks_or_is_refused(architecture, tmp_path):
    if architecture in PROMPTED:
        small_network(architecture).save_pretrained(tmp_path)
        with pytest.raises(InputError, match="takes a video or a prompt"):
            human_parsers.load(tmp_path)
    else:
        check_masks(tmp_path, *hugging_face.saved(architecture, tmp_path))


WITH_TORCHVISION = """
from tests.hugging_face import check_masks, saved
for architecture in sys.argv[2:]:
    folder = f"{sys.argv[1]}/{architecture}"
    check_masks(folder, *saved(architecture, folder))
"""


def test_those_that_need_torchvision_give_its_masks_or_name_it(tmp_path):
    python("-c", TIMM_SETUP + WITH_TORCHVISION, tmp_path, *OF_TORCHVISION)
    for architecture in OF_TORCHVISION if not importlib.util.find_spec("torchvision") else ():
        with pytest.raises(InputError, match=r"(?i)image processor.*torchvision"):
            human_parsers.load(tmp_path / architecture)


BOUNDED = {"size": {"shortest_edge": 50, "longest_edge": 99}}
UNCROPPED = {"do_center_crop": False, **hugging_face.SQUARE}
KEPT_ASPECT = {"keep_aspect_ratio": True, "ensure_multiple_of": 32}


@pytest.mark.parametrize(
    ("architecture", "processing", "settings", "described"),
    [
        ("mobilevit", UNCROPPED, {}, "stretch 64×64, BGR 0–1, mean (0, 0, 0), std (1, 1, 1)"),
        ("segformer", {"rescale_factor": 1 / 127.5}, {}, "mean (0.2425, 0.228, 0.203)"),
        ("segformer", {"do_resize": False}, {}, "its processor's size, RGB 0–1"),
        ("segformer", {"resample": 0}, {}, "its processor's size, RGB 0–255"),
        ("upernet", KEPT_ASPECT, {"processor_of": "dpt"}, "its processor's size, RGB 0–1"),
        ("maskformer", {"pad_size": {"height": 256, "width": 256}}, {}, "size, RGB 0–255"),
        ("mask2former", BOUNDED, {}, "its processor's size, RGB 0–1"),
    ],
)
def test_a_processors_options_are_followed_also_where_we_stand_in_for_it(
    architecture, processing, settings, described, tmp_path
):
    network, processor = hugging_face.saved(architecture, tmp_path, processing, **settings)
    parser = check_masks(tmp_path, network, processor)
    assert described in str(parser.preprocessing)
    for shape in [] if "0–255" in described else [(50, 83), (121, 70), (99, 101), (60, 200)]:
        image = photo(*shape)
        theirs = processor(Image.fromarray(image), return_tensors="pt")["pixel_values"]
        ours = parser.inputs([torch.tensor(image)[None].float()])  # as on a GPU, or in an attack
        assert (ours - theirs).abs().max() * 255 * min(parser.preprocessing.std) < 2.01


def test_a_cropping_processor_is_named_and_takes_no_scales_attacks_or_colours(bench, tmp_path):
    hugging_face.saved("mobilevit", tmp_path, num_labels=20)
    run = partial(evaluator.run, bench, tmp_path, corruptions=[])
    with pytest.warns(InputWarning, match="crops each image"):
        cropped = run(flip=True).provenance
    assert cropped.input == "its processor's size" and "crops each image" in cropped.warnings[0]
    for options, cause in [
        ({"scales": [1, 2]}, "would undo any scales"),
        ({"attack": "pgd"}, "gradients cannot pass"),
        ({"set": {"mean": 0.5}}, "leave out mean"),
    ]:
        with pytest.raises(InputError, match=cause):
            run(**options)
    whole = run(set={"resize": "stretch", "size": 64}, scales=[1, 2]).provenance.run.preprocessing
    assert (whole["channels"], whole["mean"], whole["std"]) == ("bgr", [0] * 3, [1] * 3)


def test_a_size_that_the_user_gives_keeps_the_processors_kind_of_resize(tmp_path):
    hugging_face.saved("mask2former", tmp_path)
    parser = human_parsers.load(tmp_path, preprocessing={"size": [96, 500]})
    assert parser.inputs([torch.tensor(photo(40, 60))[None]]).shape[2:] == (96, 160)


def test_only_a_model_with_a_processor_takes_that_resize(tmp_path):
    hugging_face.saved("segformer", tmp_path)
    parser = human_parsers.load(tmp_path, preprocessing={"resize": "processor"})
    assert parser.model.input_size(30, 50) == (64, 64)
    with pytest.raises(InputError, match="has no image processor"):
        human_parsers.load(torch.nn.Identity(), preprocessing={"resize": "processor"})


def test_a_lora_adapter_gives_the_tuned_models_masks_or_names_peft(tmp_path, monkeypatch):
    import peft

    network, processor = hugging_face.saved("segformer", tmp_path / "both")
    base = human_parsers.load(tmp_path / "both")
    layers = [n for n, m in network.segformer.named_modules() if isinstance(m, torch.nn.Linear)]
    config = peft.LoraConfig(
        target_modules=layers, modules_to_save=["classifier"], init_lora_weights=False
    )
    tuned = peft.get_peft_model(network, config).eval()
    for name, weight in tuned.named_parameters():
        if "modules_to_save" in name:
            weight.data = weight.data.flip(0)
    tuned.save_pretrained(tmp_path / "both")
    tuned.save_pretrained(tmp_path / "alone")
    parser = check_masks(tmp_path / "both", tuned, processor)
    assert (parser(photo()) != base(photo())).mean() > 0.2
    assert parser.model.sha256 != base.model.sha256
    with pytest.raises(InputError, match=r"adapter, with no base\. Merge it with peft"):
        human_parsers.load(tmp_path / "alone")
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(InputError, match=r"would be left out\. Install peft"):
        human_parsers.load(tmp_path / "both")


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def test_a_pointer_or_cut_weights_are_named(tmp_path):
    weights = saved(segformer("abcdefghijklmnopqrst"), tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1000])
    with pytest.raises(InputError, match=r"model\.safetensors is truncated"):
        human_parsers.load(tmp_path)
    for name in ("model.safetensors", "a.onnx", "a.pth"):
        (tmp_path / name).write_text(POINTER)
    for model in (tmp_path, tmp_path / "a.onnx", tmp_path / "a.pth"):
        with pytest.raises(InputError, match="is a Git LFS pointer"):
            human_parsers.load(model)


WRITE_UNET = """
import segmentation_models_pytorch as smp
smp.Unet("resnet18", encoder_weights=None, decoder_channels=[4] * 5).save_pretrained(sys.argv[1])
"""


def test_a_folder_of_segmentation_models_pytorch_is_named(tmp_path):
    python("-c", TIMM_SETUP + WRITE_UNET, tmp_path)
    with pytest.raises(InputError, match=r"segmentation_models\.pytorch.*smp\.from_pretrained"):
        human_parsers.load(tmp_path)


def test_the_hash_follows_the_weights_and_the_processor_and_not_the_version(tmp_path, monkeypatch):
    def hash_of(order=range(20), processor=PROCESSOR):
        folder = saved(segformer("abcdefghijklmnopqrst", order), tmp_path, processor)
        return human_parsers.load(folder).model.sha256

    first = hash_of()
    monkeypatch.setattr(transformers.configuration_utils, "__version__", "5.99.0")
    assert hash_of() == first
    assert "5.99.0" in (tmp_path / "config.json").read_text()
    assert len({first, hash_of(range(19, -1, -1)), hash_of(processor={"size": 32})}) == 3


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
