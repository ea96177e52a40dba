"""Our outputs on generated inputs. `python -m tests.pinned RELEASE` stores them in `tests/records`.

The stored ones are those of the code that agreed with the original networks, losses and scorer,
whose own outputs are not distributed. So a clone without them still notices a change.
"""

import hashlib
import lzma
import shutil
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

import benchmark_builder
import evaluator
import heteraug
import human_parsers
from heteraug.recipes import load_recipe
from heteraug.training.losses import SelfCorrection, edge_target, loss_terms
from heteraug.training.schedule import LRSchedule
from human_parsers.heads import PUBLISHED_HEADS
from human_parsers.models.published import load_published
from human_parsers.networks.folding import fold
from human_parsers.networks.published_names import KEY_NAMES, resnet_names
from tests import models, published
from tests.heteraug.tiny import CYCLES, TINY, write_training
from tests.models import logits_of
from tests.support import ROOT, patches, photo, save, write_predictions

RELEASE = ROOT / "tests/fixtures/0.1.0"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
INPUT = {"channels": "bgr", "mean": MEAN, "std": STD, "size": [40, 52]}
RESIZES = {
    "letterbox": {"resize": "letterbox"},
    "letterbox-ce2p": {"resize": "letterbox-ce2p", "align_corners": False},
    "stretch": {"resize": "stretch"},
    "bicubic": {"resize": "stretch", "interpolation": "pillow-bicubic"},
    "area": {"resize": "stretch", "interpolation": "area", "size": 20},
    "fit": {"resize": "fit", "average": "probabilities", "align_corners": False},
    "native": {"resize": "native", "class_map": [19 - k // 2 for k in range(20)]},
}
OPTIONS = {"plain": {}, "views": {"flip": True, "scales": [0.75, 1], "geometry": "paper"}}


def noise(name, *shape):
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    return torch.tensor(values, dtype=torch.float32)


def weight_by_formula(key, shape):
    values = noise(key, *shape)
    if len(shape) == 4:
        return values / np.prod(shape[1:]) ** 0.5
    if key.endswith("running_var"):
        return 1 + values.abs() / 4
    return values.sign() + values / 8 if key.endswith("weight") else values / 8


def original_shapes(name, depth):
    """Each tensor's shape, under its name in a published checkpoint."""
    with torch.device("meta"):
        network = models.config(name, 20, depth=depth).build()
    naming = KEY_NAMES[name]
    layers = dict(resnet_names(network.backbone, {}, "backbone.", naming.backbone_prefix))
    layers |= naming.head_names
    return {
        f"{layers[key.rpartition('.')[0]]}.{key.rpartition('.')[2]}": tuple(tensor.shape)
        for key, tensor in network.state_dict().items()
        if "batches" not in key
    }


def networks(folder):
    for name in PUBLISHED_HEADS:
        listing = str(sorted(original_shapes(name, 101).items())).encode()
        yield f"{name} keys", np.frombuffer(hashlib.sha256(listing).digest(), np.uint8)
        shapes = original_shapes(name, 18)
        torch.save({k: weight_by_formula(k, s) for k, s in shapes.items()}, folder / "model.pth")
        parser = human_parsers.load(folder / "model.pth", device="cpu")
        side, step = (473, 24) if name == "pgecnet" else (65, 4)
        yield (
            f"{name} logits",
            logits_of(parser, noise("x", 1, 3, side, side))[0, ::3, ::step, ::step],
        )
        described = repr(parser).encode()
        yield f"{name} input", np.frombuffer(described, np.uint8)


def other_networks(_):
    """The published parsers that the trainer does not build."""
    for case in published.CASES:
        state = published.state_of(case)
        listing = str(sorted((key, tuple(tensor.shape)) for key, tensor in state.items())).encode()
        yield f"{case} keys", np.frombuffer(hashlib.sha256(listing).digest(), np.uint8)
        loaded = load_published(state, case)
        described = loaded.title + loaded.preprocessing.model_dump_json(
            exclude_defaults=True, exclude={"format_version"}
        )
        yield f"{case} input", np.frombuffer(described.encode(), np.uint8)
        fold(loaded.network)
        has_choice = len(loaded.datasets) > 1
        for dataset in [[name] for name in loaded.datasets] if has_choice else [[]]:
            with torch.no_grad():
                logits = loaded.network(noise("x", 1, 3, 48, 64), *dataset)["logits"][0, ::3]
            step = logits.shape[1] // 6
            yield " ".join([case, *dataset, "logits"]), (logits / logits.std())[:, ::step, ::step]


def small_benchmark(folder):
    for index, size in enumerate([(37, 44), (60, 31), (37, 44)]):
        save(folder / f"source/val_images/{index}.png", photo(*size, index))
        save(folder / f"source/val_segmentations/{index}.png", patches(*size, seed=index))
    (folder / "source/val_id.txt").write_text("0\n1\n2\n")
    options = {"corruptions": ["contrast"], "severities": [1], "jobs": 1}
    return benchmark_builder.build("lip", source=folder / "source", out=folder / "b", **options)


def strided_network():
    network = torch.nn.Conv2d(3, 20, 5, stride=2, padding=2)
    network.load_state_dict({"weight": noise("w", 20, 3, 5, 5), "bias": noise("b", 20)})
    return network


def masks(folder):
    bench = small_benchmark(folder)
    for rule, settings in RESIZES.items():
        for views, options in OPTIONS.items():
            out = folder / f"{rule} {views}"
            given = {"preprocessing": INPUT | settings, "device": "cpu"}
            evaluator.run(bench, strided_network(), save_predictions=out, **given, **options)
            files = sorted(out.glob("*/*.png"))
            yield out.name, np.concatenate([np.ravel(Image.open(file)) for file in files])


def scores(folder):
    bench = small_benchmark(folder)
    found = write_predictions(bench, folder / "masks", lambda label, *_: np.roll(label, 3, 1) | 1)
    result = evaluator.score(bench, found, partial=True)
    yield "metrics", result.metrics().iloc[0, 3:].to_numpy(float)
    yield "class_iou", result.class_iou().to_numpy()


def run_keys(folder):
    """A run continues an earlier result only under the same key."""
    path = folder / "model.safetensors"
    path.write_bytes(lzma.decompress((RELEASE / "schp.safetensors.xz").read_bytes()))
    runs = {
        "checkpoint": (path, {"set": {"class_map": [0, 1, 2]}}),
        "views": (path, {"set": {"class_map": [0, 1, 2]}, **OPTIONS["views"]}),
        "function": (lambda image: 0 * models.by_redness(image), {"name": "f"}),
    }
    for name, (model, options) in runs.items():
        key = evaluator.run(RELEASE / "folders", model, **options).provenance.run.key
        yield name, np.frombuffer(bytes.fromhex(key), np.uint8)


def losses(_):
    labels = torch.tensor(np.stack([patches(24, 20, 6, seed) for seed in (0, 1)])).long()
    labels[labels == 3] = 255
    yield "edges", edge_target(labels)
    channels = {"logits": 7, "decoder": 7, "auxiliary": 7, "edge": 2}
    teacher = {name: noise(f"teacher {name}", 2, n, 6, 5) for name, n in channels.items()}
    for recipe, cycles in [("schp", 0), ("schp", 2), ("ce2p", 0), ("pgecnet", 0)]:
        heads = {name: noise(name, 2, n, 6, 5).requires_grad_() for name, n in channels.items()}
        loss = load_recipe(f"{recipe}-lip-baseline").loss
        correction = SelfCorrection(teacher, cycles) if cycles else None
        terms = loss_terms(heads, labels, loss, align_corners=True, correction=correction)
        sum(weight * value for weight, value in terms.values()).backward()
        yield f"{recipe} {cycles} terms", [terms[name].value.item() for name in sorted(terms)]
        yield f"{recipe} {cycles} gradient", 100 * heads["logits"].grad
    for recipe in ("schp-lip-baseline", "ce2p-lip-baseline"):
        schedule = LRSchedule(load_recipe(recipe), steps_per_epoch=2)
        yield f"{recipe} rates", [1000 * schedule.learning_rate(step) for step in range(300)]


def augmentations(_):
    pixels = torch.tensor(np.stack([photo(30, 26, seed) for seed in range(12)])).permute(0, 3, 1, 2)
    normalised = (pixels / 255 - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)
    statistics = {"mean": MEAN, "std": STD}
    for seed in range(3):
        kinds = {
            "image-aware": heteraug.ImageAwareAugment(**statistics, seed=seed),
            "model-aware": heteraug.ModelAwareAugment(seed=seed),
            "heteraug": heteraug.HeterAug(**statistics, seed=seed),
            "random": heteraug.HeterAug(
                **statistics, image_aware=0.5, composition="random", mix=False, seed=seed
            ),
            "grid": heteraug.GridMask(seed=seed),
        }
        for name, augment in kinds.items():
            yield f"{name} {seed}", augment(normalised, step=seed)[..., ::7, ::6]
        chain = heteraug.ImageAwareAugment(mix=False, swap_red_blue=False, seed=seed)
        yield f"bytes {seed}", chain(pixels.repeat(3, 1, 1, 1))[..., ::7, ::6]


def trainings(folder):
    """Some weights of every tensor, after steps too small for a processor's rounding to grow."""
    source = write_training(folder / "source", first_seed=0)
    slow = TINY | {"dataset": "lip", "optimizer.learning_rate": 1e-4, "network.head_width": 0.125}
    recipes = {
        "schp-lip-heteraug": CYCLES | {"steps": 5, "schedule.final_learning_rate": 1e-6},
        "pgecnet-lip-heteraug": {"optimizer.learning_rate": 1e-6},
        "deeplabv3plus-voc-baseline": {"schedule.final_learning_rate": 0},
        "pspnet-voc-baseline": {"schedule.final_learning_rate": 0, "network.stem": "7x7"},
        "small-prime": {"optimizer.kind": "sgd", "optimizer.backbone_learning_rate": 1e-5},
    }
    for name, settings in recipes.items():
        model = heteraug.train(
            name, source=source, out=folder / name, set=slow | settings, device="cpu"
        )
        weights = sorted(load_file(model).items())
        yield name, torch.cat([w.flatten()[:3] for key, w in weights if "running" not in key])
        shutil.rmtree(model.parent)  # it is large


GROUPS = {
    "0.1.0": [networks, masks, scores, run_keys, losses, augmentations],
    "0.2.0": [trainings],
    "0.4.0": [other_networks],
}


def file_of(release):
    return ROOT / f"tests/records/outputs-{release}.npz"


def outputs(group, folder):
    with warnings.catch_warnings(action="ignore"):
        return {f"{group.__name__}: {name}": np.asarray(values) for name, values in group(folder)}


if __name__ == "__main__":
    found = {}
    for group in GROUPS[sys.argv[1]]:
        with tempfile.TemporaryDirectory() as scratch:
            found |= outputs(group, Path(scratch))
    np.savez_compressed(file_of(sys.argv[1]), **found)
