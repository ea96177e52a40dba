"""Other backbones, ImageNet weights, and fine-tuning."""

import json

import pytest
import torch
from safetensors.torch import load_file

from heteraug.recipes import load_recipe
from heteraug.training.initial_network import card_of, initial_network
from human_parsers.networks.published_names import resnet_names
from human_parsers.networks.resnet import ResNet
from human_parsers.transforms.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from human_parsers.transforms.warping import Normaliser
from manifests import InputError
from manifests.sources.datasets import load_dataset
from tests.heteraug.tiny import (
    PLAIN,
    TINY,
    write_training,
)
from tests.support import TIMM_SETUP, photo, python

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def test_fine_tuning_keeps_all_weights_but_the_classifiers_of_other_classes(train):
    start = train(PLAIN)
    for dataset, changed in (
        ("lip", set()),
        ("cihp", {"decoder_out", "fusion.out"}),
        ("atr", {"decoder_out", "fusion.out"}),
    ):
        recipe = load_recipe(
            PLAIN, TINY | {"network.init": str(start.parent), "dataset": dataset, "seed": 1}
        )
        state = initial_network(
            recipe, card_of(recipe, load_dataset(dataset)), pretrained=True
        ).state_dict()
        assert {
            k.rpartition(".")[0]
            for k, v in load_file(start).items()
            if not torch.equal(v, state[k])
        } == changed
    with pytest.raises(InputError, match="must describe it"):
        train(PLAIN, "other", **{"network.init": str(start), "network.head_width": 0.125})


CONVNEXT = """
import json, timm, heteraug, human_parsers
from safetensors.torch import load_file, save_file
from tests.support import photo
folder, settings = sys.argv[1], json.loads(sys.argv[2])
classifier = timm.create_model("convnext_atto")
save_file(classifier.state_dict(), f"{folder}/imagenet.safetensors")
settings["network.backbone"] = "timm:convnext_atto"
settings["network.pretrained"] = f"{folder}/imagenet.safetensors"
folders = {"source": f"{folder}/source", "out": f"{folder}/run"}
model = heteraug.train("schp-lip-heteraug", **folders, set=settings)
stem = load_file(model)["backbone.model.stem_0.weight"]
moved = (stem - classifier.stem[0].weight.flip(1)).abs().max()
parser = human_parsers.load(model)
print(0 < moved < 0.01, parser(photo()).shape, parser)
"""


@pytest.mark.slow
def test_a_timm_convnext_starts_from_its_weights_takes_steps_and_loads_with_no_options(tmp_path):
    write_training(tmp_path / "source")
    settings = {key: value for key, value in TINY.items() if key != "network.depth"} | {
        "preprocessing.size": 64,
        "geometry.crop": [64, 64],
    }
    done = python("-c", TIMM_SETUP + CONVNEXT, tmp_path, json.dumps(settings))
    assert "(True) (36, 44) <Parser SCHP (timm:convnext_atto), 20 classes" in done.stdout


@pytest.mark.parametrize(
    "name", ["schp-lip-baseline", PLAIN, "pgecnet-lip-baseline", "small-baseline"]
)
def test_imagenet_weights_give_the_same_features_for_a_recipes_colours(name, tmp_path):
    torch.manual_seed(0)
    trained = ResNet(18, "7x7", output_stride=16, ceil_mode="pgec" in name)
    trained(torch.randn(4, 3, 32, 32))  # moves the norms' statistics
    names = dict(resnet_names(trained, {}))
    state = {
        f"{names[k.rpartition('.')[0]]}.{k.rpartition('.')[2]}": v
        for k, v in trained.state_dict().items()
    }
    torch.save(state, tmp_path / "imagenet.pth")
    network = {
        "depth": 18,
        "stem": "7x7",
        "head_width": 0.0625,
        "pretrained": str(tmp_path / "imagenet.pth"),
    }

    def features(**changes):
        recipe = load_recipe(name, {"network": network | changes})
        ours = initial_network(
            recipe, card_of(recipe, load_dataset(recipe.dataset)), pretrained=True
        )
        return ours.backbone.eval().stem(Normaliser(recipe.preprocessing, "cpu")(pixels))[
            ..., 2:-2, 2:-2
        ]

    pixels = torch.tensor(photo()).permute(2, 0, 1)[None].float()
    statistics = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
    expected = trained.eval().stem((pixels / 255 - statistics[0]) / statistics[1])[..., 2:-2, 2:-2]
    torch.testing.assert_close(features(), expected, atol=1e-4, rtol=1e-4)
    assert torch.allclose(features(pretrained_channels="bgr"), expected, atol=0.1) == (
        name == "small-baseline"
    )
