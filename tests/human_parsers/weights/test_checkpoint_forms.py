"""Checkpoints that training libraries write, with the weights somewhere inside."""

import io
import pickle
import struct
import tarfile
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from torch import nn

import human_parsers
from manifests import InputError
from tests import models
from tests.support import photo, python

pytestmark = pytest.mark.filterwarnings("ignore")

RIGHT = models.redness().state_dict()
WRONG = {key: value.flip(0) for key, value in RIGHT.items()}

LIGHTNING = """
import pathlib, sys, lightning, torch
from tests import models
class Task(lightning.LightningModule):
    def __init__(self, root):
        super().__init__()
        self.save_hyperparameters()
        self.net, self.ema = torch.nn.Conv2d(3, 20, 1), models.redness().requires_grad_(False)
        self.loss = torch.nn.CrossEntropyLoss(torch.ones(20))
    def training_step(self, batch):
        return self.net(batch).mean()
    def configure_optimizers(self):
        return torch.optim.Adam(self.net.parameters())
trainer = lightning.Trainer(
    max_steps=1, logger=False, enable_checkpointing=False, accelerator="cpu"
)
trainer.fit(Task(pathlib.Path("data")), torch.utils.data.DataLoader(torch.zeros(1, 3, 4, 4)))
trainer.save_checkpoint(sys.argv[1])
"""
MMENGINE = """
import sys, numpy, torch
from mmengine.model import BaseModel
from mmengine.runner import Runner
from tests import models
class Model(BaseModel):
    def __init__(self):
        super().__init__()
        self.head = models.redness()
    def forward(self, images, mode):
        return {"loss": 0 * self.head(images).mean()}
runner = Runner(
    Model(), sys.argv[1], torch.utils.data.DataLoader([[torch.zeros(3, 4, 4)]]),
    train_cfg={"by_epoch": True, "max_epochs": 1},
    optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.1}},
)
runner.train()
runner.save_checkpoint(sys.argv[1], "last.pth", meta={"palette": numpy.eye(3)})
"""


def is_right(path, **options):
    parser = human_parsers.load(
        nn.Conv2d(3, 20, 1), weights=path, preprocessing=models.PLAIN, **options
    )
    return (parser(photo()) == models.by_redness(photo())).all()


@pytest.mark.slow
def test_a_real_lightning_checkpoint_lists_its_two_networks_and_loads_either(tmp_path):
    python("-c", LIGHTNING, tmp_path / "last.ckpt")
    with pytest.raises(InputError, match=r"state_dict\.net\., state_dict\.ema\..*--weights-key"):
        is_right(tmp_path / "last.ckpt")
    assert is_right(tmp_path / "last.ckpt", weights_key="ema.")
    assert is_right(tmp_path / "last.ckpt", weights_key="state_dict.ema")
    assert not is_right(tmp_path / "last.ckpt", weights_key="net")


@pytest.mark.slow
def test_a_real_mmengine_checkpoint_loads_and_says_what_was_taken(tmp_path, notes):
    python("-c", MMENGINE, tmp_path)
    assert b"HistoryBuffer" in (tmp_path / "last.pth").read_bytes()
    assert is_right(tmp_path / "last.pth")
    assert "under state_dict.head." in notes()


@pytest.mark.parametrize(
    "content",
    [
        {"steps": 9, "model_state": RIGHT, "optimizer_state": {"state": {}}},
        {"run": {"nets": [{f"module.{k}": v for k, v in RIGHT.items()}]}, "best": torch.ones(1)},
        {"state_dict": RIGHT | {"loss.weight": torch.ones(20)}, "root": Path("data")},
        {"state_dict": RIGHT, "state_dict_ema": WRONG},
        {
            "first": RIGHT,
            "copy": RIGHT,
            "critic": {"fc.weight": torch.ones(2)} | {"x": torch.ones(1)},
        },
    ],
)
def test_the_entry_that_fits_is_found(tmp_path, content):
    torch.save(content, tmp_path / "w.pth")
    assert is_right(tmp_path / "w.pth")


def test_a_key_that_is_not_there_lists_those_that_are(tmp_path):
    torch.save({"student": WRONG, "teacher": RIGHT}, tmp_path / "w.pth")
    assert is_right(tmp_path / "w.pth", weights_key="teacher")
    with pytest.raises(InputError, match=r"no weights under 'ema'.*student.*teacher"):
        is_right(tmp_path / "w.pth", weights_key="ema")


def test_a_foreign_object_beside_the_weights_is_never_built(tmp_path):
    class Touching:
        def __reduce__(self):
            return io.FileIO, (str(tmp_path / "ran"), "w")

    torch.save({"state_dict": RIGHT, "callback": Touching()}, tmp_path / "w.pth")
    assert is_right(tmp_path / "w.pth")
    assert not (tmp_path / "ran").exists()
    torch.save(models.redness(), tmp_path / "whole.pth")
    with pytest.raises(InputError, match=r"Conv2d.*save its state_dict alone"):
        is_right(tmp_path / "whole.pth")


def test_the_tar_files_of_the_first_torch_releases_load(tmp_path):
    """No torch that installs today writes them, so this follows `torch.load`'s own reader."""

    class Naming(pickle.Pickler):
        def persistent_id(self, value):
            return str(10 + value.ndim) if isinstance(value, torch.Tensor) else None

    storages = tensors = pickle.dumps(len(RIGHT), 2)
    for value in RIGHT.values():
        storages += pickle.dumps((value.ndim, "cpu", torch.FloatStorage), 2)
        storages += struct.pack("<q", value.numel()) + value.numpy().tobytes()
        tensors += pickle.dumps((10 + value.ndim, value.ndim, torch.FloatTensor), 2)
        tensors += struct.pack(
            f"<ii{2 * value.ndim + 1}q", value.ndim, 0, *value.shape, *value.stride(), 0
        )
    Naming(content := io.BytesIO(), 2).dump(OrderedDict(RIGHT.items()))
    members = {
        "storages": storages + pickle.dumps([], 2),
        "tensors": tensors,
        "pickle": content.getvalue(),
    }
    with tarfile.open(tmp_path / "old.pth", "w") as archive:
        for name, data in members.items():
            (tmp_path / name).write_bytes(data)
            archive.add(tmp_path / name, name)
    assert is_right(tmp_path / "old.pth")


@pytest.mark.parametrize("other", ["teacher", "model"])
def test_of_two_sets_with_the_right_names_the_one_with_the_right_shapes_is_taken(tmp_path, other):
    content = {other: models.redness(7).state_dict(), "student": models.redness().state_dict()}
    torch.save(content, tmp_path / "w.pth")
    network = torch.nn.Conv2d(3, 20, 1)
    parser = human_parsers.load(network, weights=tmp_path / "w.pth", preprocessing=models.PLAIN)
    assert (parser(photo()) == models.by_redness(photo())).all()
