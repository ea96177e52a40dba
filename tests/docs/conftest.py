import os
import shutil

import pytest
import torch

import evaluator
from human_parsers.transforms.preprocessing import Preprocessing
from manifests import CONDITIONS
from tests import models
from tests.docs.pages import PAGES, blocks
from tests.support import ROOT, photo, save, write_predictions, write_split


@pytest.fixture(scope="session")
def desk(bench, tmp_path_factory):
    """Tiny stand-ins for the files that the manual and the docstrings name."""
    folder = tmp_path_factory.mktemp("desk")
    shutil.copytree(bench.path, folder / "LIP-C", symlinks=True)
    (folder / "CCP-C").symlink_to("LIP-C")
    shutil.copytree(bench.path.parent / "source", folder / "LIP")
    (folder / "examples").symlink_to(ROOT / "examples")
    for part, ids in {"test": "ab", "train": "cdef"}.items():
        write_split(
            folder / "People" / part,
            ids,
            images="images",
            labels="labels",
            listing=None,
            classes=3,
            first_seed=ord(ids[0]),
        )
    for seed, name in enumerate(["photo", "photos/first", "photos/second"], 200):
        save(folder / f"{name}.jpg", photo(seed=seed))

    def predict(_, condition, index):
        return models.by_redness(bench.image(bench.ids[index], condition))

    masks = write_predictions(bench, folder / "masks", predict, CONDITIONS)
    for name in ("SCHP", "Mine"):
        evaluator.score(bench, masks, name=name, out=folder / f"results/{name.lower()}.h5")
    (folder / "my_parser.py").write_text("def predict(image):\n    return image[..., 0] // 13\n")
    (folder / "network.py").write_text(
        "from tests.models import small\n\ndef build(classes=20):\n    return small(classes)\n"
    )
    torch.save(models.small(20).state_dict(), folder / "network.pth")
    config = models.config("schp", 20, width=1 / 16)
    settings = Preprocessing(**models.PLAIN | {"resize": "letterbox", "size": 9})
    models.save(config.build(), config, bench.classes, folder / "schp.pth", settings)
    for name in ("dinov2-small-pascal", "dinov2-small-ccp"):  # a file takes a name's place
        (folder / name).symlink_to("schp.pth")
    for page in PAGES:
        for _, text in blocks(page, "toml", "py"):
            (folder / text.split()[1]).write_text(text)  # the first line names the file
    return folder


@pytest.fixture
def at_desk(desk, tmp_path, monkeypatch):
    """Work in a copy of the desk. Hard links will do, because every command writes by renaming."""
    copy = shutil.copytree(desk, tmp_path / "desk", symlinks=True, copy_function=os.link)
    monkeypatch.chdir(copy)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # starting workers would take most of the time
