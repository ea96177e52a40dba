"""The manual's recipes for the two parsers of the paper that are not torch models."""

import lzma

import numpy as np
import pytest
from PIL import Image

import benchmark_builder
from evaluator import cli, read_result
from examples import tgpnet
from tests.support import ROOT, invoke, photo, save

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

# libmatio wrote this file, with the calls of TGPNet's MatWrite layer. Its 300 × 200 image has the
# classes below, in blocks of 100 × 100, and its padding has class 17.
BLOB = ROOT / "tests/records/tgpnet_blob_0.mat.xz"
BLOCKS = np.array([[1, 2], [3, 4], [5, 6]], np.uint8)


@pytest.fixture
def atr(tmp_path):
    save(tmp_path / "ATR/JPEGImages/a_1.jpg", photo(45, 50))
    save(tmp_path / "ATR/SegmentationClassAug/a_1.png", BLOCKS.repeat(15, 0).repeat(25, 1))
    (tmp_path / "ATR/test_id.txt").write_text("a_1\n")
    options = {"corruptions": ["fog"], "severities": [3], "jobs": 1}
    return benchmark_builder.build("atr", source=tmp_path / "ATR", out=tmp_path / "C", **options)


def scores(benchmark, masks, *options):
    out = masks.with_suffix(".h5")
    done = invoke(cli.main, "score", benchmark.path, masks, "--partial", "--out", out, *options)
    assert done.exit_code == 0, done.output
    return read_result(out).metrics()["miou"].tolist()


def test_tgpnets_blobs_are_turned_cropped_and_scored(atr, tmp_path):
    assert invoke(tgpnet.main, "inputs", atr.path, tmp_path / "in").exit_code == 0
    listed = (tmp_path / "in/test.txt").read_text().split()
    assert [Image.open(f"{tmp_path}/in{line}").size for line in listed] == [(200, 300)] * 2
    (tmp_path / "features").mkdir()
    for name in (tmp_path / "in/test_id.txt").read_text().split():
        (tmp_path / f"features/{name}_blob_0.mat").write_bytes(lzma.decompress(BLOB.read_bytes()))
    assert invoke(tgpnet.main, "masks", tmp_path / "features", tmp_path / "masks").exit_code == 0
    assert scores(atr, tmp_path / "masks", "--resize", "stretch") == [100, 100]
    assert "holds no file" in invoke(tgpnet.main, "masks", tmp_path / "in", tmp_path / "m").output


def test_jppnets_folders_are_scored_as_they_are(atr, tmp_path):
    """Its script saves the ids with OpenCV, and their colours with Pillow."""
    cv2 = pytest.importorskip("cv2")
    label = atr.label("a_1")
    for condition in ("clean", "fog_3"):
        save(tmp_path / "masks" / condition / "a_1_vis.png", np.stack([label * 40] * 3, -1))
        cv2.imwrite(str(tmp_path / "masks" / condition / "a_1.png"), label.astype(np.int32))
    assert scores(atr, tmp_path / "masks") == [100, 100]
