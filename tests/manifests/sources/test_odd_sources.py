"""Sources as other people make them: other formats, depths, names and damage."""

import errno
import os
import shutil
import subprocess
import unicodedata

import imagecodecs
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import evaluator
from benchmark_builder import build
from benchmark_builder.cli import main
from benchmark_builder.writing import assembly
from manifests import InputError, InputWarning, open_benchmark, verify
from manifests.sources.datasets import load_dataset
from manifests.sources.splits import find_examples
from tests.support import invoke, patches, photo, save, write_predictions, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


@pytest.fixture
def own(tmp_path):
    """Builds `tmp_path / "own"`, which has no id list."""
    write_split(tmp_path / "own", "abc", images="img", labels="gt", listing=None)

    def built(images="img", labels="gt", **options):
        text = f'name = "own"\nclasses = {list("abcdefghijklmnopqrst")}\n'
        (tmp_path / "own.toml").write_text(
            f'{text}benchmark = {{images = "{images}", labels = "{labels}"}}'
        )
        options.setdefault("corruptions", [])
        return build(
            tmp_path / "own.toml", source=tmp_path / "own", out=tmp_path / "out", **options
        )

    return built


@pytest.mark.parametrize("suffix", [".webp", ".tif", ".TIFF", ".bmp", ".jfif"])
def test_a_labelled_image_of_another_format_is_read(own, tmp_path, suffix):
    (tmp_path / "own/img/a.jpg").unlink()
    path = save(tmp_path / f"own/img/a{suffix}", photo())
    save(tmp_path / f"own/img/logo{suffix}", photo())
    built = own()
    assert built.ids == ("a", "b", "c")
    assert (built.image("a") == np.asarray(Image.open(path))).all()


def test_an_image_that_would_be_left_out_is_named(own, tmp_path):
    for folder, suffix in (("img", "jpg"), ("gt", "png")):
        (tmp_path / f"own/{folder}/more").mkdir()
        (tmp_path / f"own/{folder}/c.{suffix}").rename(tmp_path / f"own/{folder}/more/c.{suffix}")
    with pytest.raises(InputError, match=r"subfolder with images.*img/\*/\{id\}"):
        own()
    assert own("img/*/{id}", "gt/*/{id}").ids == ("c",)
    shutil.rmtree(tmp_path / "own/img/more")
    (tmp_path / "own/img/b.jpg").rename(tmp_path / "own/img/b.heic")
    with pytest.raises(InputError, match=r"b\.heic has a label"):
        own()


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.png", lambda path: save(path, photo()[..., 0].astype(np.uint16)), "16 bits"),
        (
            "a.png",
            lambda path: path.write_bytes(imagecodecs.png_encode(photo().astype(np.uint16))),
            "16 bits",
        ),
        ("a.tif", lambda path: save(path, photo()[..., 0] / np.float32(255)), "float"),
    ],
)
def test_an_image_that_would_come_out_black_is_refused(own, tmp_path, name, write, cause):
    (tmp_path / "own/img/a.jpg").unlink()
    write(tmp_path / "own/img" / name)
    with pytest.raises(InputError, match=cause):
        own()


def test_a_cut_jpeg_is_read_as_opencv_reads_it_only_on_request(own, tmp_path, notes):
    cv2 = pytest.importorskip("cv2", exc_type=ImportError)
    path = tmp_path / "own/img/b.jpg"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="--allow-truncated"):
        own()
    with pytest.warns(InputWarning, match="1 truncated JPEGs"):
        built = own(allow_truncated=True)
    assert "These JPEGs are truncated: b." in notes()
    assert "1 truncated JPEGs" in built.manifest.description.warnings[0]
    assert (built.image("b") == cv2.imread(str(path))[..., ::-1]).all()


@pytest.mark.parametrize(("image", "label"), [("{id}", "{id}_gt"), ("{id}_img", "{id}_mask")])
def test_labels_with_another_ending_show_the_pattern_that_fits(own, tmp_path, image, label):
    for folder, pattern in (("img", image), ("gt", label)):
        for path in list((tmp_path / "own" / folder).iterdir()):
            path.rename(path.with_stem(pattern.format(id=path.stem)))
    with pytest.raises(InputError) as caught:
        own()
    assert f"{label.format(id='a')}.png" in str(caught.value)
    assert f'{label}.png"' in str(caught.value)
    assert own(f"img/{image}.jpg", f"gt/{label}.png").ids == ("a", "b", "c")


def test_a_mat_file_of_another_kind_is_named(own, tmp_path):
    from scipy.io import savemat

    (tmp_path / "own/gt/a.png").unlink()
    savemat(tmp_path / "own/gt/a.mat", {"M": np.zeros((36, 44))})
    with pytest.raises(InputError, match=r"(?s)PASCAL-Part annotation.*a\.mat"):
        own()


def test_unusual_spaces_and_either_unicode_form_are_found(tmp_path):
    ids = sorted(["café", "at 9\u202fAM", "写真\u30001"])
    source = write_split(tmp_path / "source", [unicodedata.normalize("NFD", i) for i in ids])
    (source / "val_id.txt").write_text("\n".join(ids))
    bench = build("lip", source=source, out=tmp_path / "out", corruptions=[])
    assert (list(bench.ids), verify(bench, jobs=1)) == (ids, [])
    masks = write_predictions(bench, tmp_path / "masks")
    (masks / "clean/café.png").rename(masks / unicodedata.normalize("NFD", "clean/café.png"))
    assert evaluator.score(bench, masks, partial=True).metrics()["pixel_accuracy"].item() == 100
    if shutil.which("zip"):
        subprocess.run(["zip", "-qr", "../masks.zip", "."], cwd=masks, check=True)
        found = evaluator.score(bench, tmp_path / "masks.zip", partial=True)
        assert found.metrics()["pixel_accuracy"].item() == 100


def test_a_long_text_chunk_is_not_called_damage(own, tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("workflow", "x" * (2 << 20), zip=True)
    save(tmp_path / "own/gt/a.png", np.array(Image.open(tmp_path / "own/gt/a.png")), pnginfo=text)
    with pytest.raises(InputError, match="text chunk"):
        own()


def test_an_unreadable_folder_of_masks_is_not_called_missing(bench, tmp_path, monkeypatch):
    masks = write_predictions(bench, tmp_path, conditions=["clean", "fog_1"])

    def scandir(path, real=os.scandir):  # as root, no permission would be refused
        if str(path).endswith("fog_1"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(PermissionError, match="fog_1"):
        evaluator.score(bench, masks, partial=True)


def test_a_zipped_benchmark_and_a_huge_manifest_get_their_true_causes(bench, tmp_path):
    archive = shutil.make_archive(tmp_path / "LIP-C", "zip", bench.path / "checksums")
    with pytest.raises(InputError, match="Unpack it"):
        open_benchmark(archive)
    (tmp_path / "manifest.json").touch()
    os.truncate(tmp_path / "manifest.json", 300 << 20)
    with pytest.raises(InputError, match="limit of 256 MiB"):
        open_benchmark(tmp_path)


def test_a_huge_array_is_refused_from_its_header_and_a_transposed_mask_is_named(bench, tmp_path):
    masks = write_predictions(bench, tmp_path, lambda label, *_: label.T)
    (masks / "clean/a.png").unlink()
    with open(masks / "clean/a.npy", "wb") as file:  # it has no content to read
        np.lib.format.write_array_header_1_0(
            file, {"descr": "|u1", "fortran_order": False, "shape": (9000, 9000)}
        )
    with pytest.raises(InputError, match=r"(?s)limit of 8,192 px.*transposed or rotated") as caught:
        evaluator.score(bench, masks, partial=True)
    assert "--resize" not in str(caught.value)


def test_the_advice_for_a_source_that_changes_during_a_build_works(own, tmp_path, monkeypatch):
    path, claim = tmp_path / "own/img/a.jpg", assembly.workspace.claim
    original = path.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(InputError, match="restore it and resume"):
        patch.setattr(
            assembly.workspace, "claim", lambda *a: (save(path, photo(seed=5)), claim(*a))
        )
        own()
    path.write_bytes(original)
    assert verify(own(), jobs=1) == []


def test_a_string_or_a_groups_name_chooses_corruptions(own, source, tmp_path):
    assert list(map(str, own(corruptions="fog", severities=2).conditions)) == ["clean", "fog_2"]
    flags = [
        "--source",
        source,
        "--out",
        tmp_path / "noise",
        "--corruptions",
        "noise",
        "--severities",
        1,
    ]
    invoke(main, "build", "lip", *flags)
    assert [c.corruption[-5:] for c in open_benchmark(tmp_path / "noise").conditions[1:]] == [
        "noise"
    ] * 4


def test_voc_trains_on_both_label_folders_as_mmsegmentation_prepares_them(tmp_path):
    lists = "ImageSets/Segmentation"
    write_split(
        tmp_path, "a", images="JPEGImages", labels="SegmentationClass", listing=f"{lists}/train.txt"
    )
    write_split(
        tmp_path,
        "b",
        images="JPEGImages",
        labels="SegmentationClassAug",
        listing=f"{lists}/aug.txt",
    )
    samples = find_examples(load_dataset("voc2012"), tmp_path, training=True)
    assert [sample.label.parent.name for sample in samples] == [
        "SegmentationClass",
        "SegmentationClassAug",
    ]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("gt", ["a_hair.png", "a_skin.png", "b_hair.png"]),
        ("gt", ["a-0.png", "b-0.png", "b-1.png"]),  # the first image has only one region
        ("gt", ["hair_a.png", "skin_a.png"]),
        ("gt", ["hair_a_0.png", "skin_a_1.png"]),
        ("gt", ["a_hair.png", "a-skin.tif"]),
        ("gt", ["hair/a.png", "skin/a.png"]),
        ("gt", ["a/hair.png", "a/skin.png"]),
        ("gt/{id}_*.png", ["a_hair.png", "a_skin.png"]),
        ("gt/*/{id}", ["hair/a.png", "skin/a.png"]),
    ],
)
def test_several_label_files_for_an_image_get_no_pattern_that_drops_some(pattern, names, tmp_path):
    for image_id in "ab":
        save(tmp_path / f"img/{image_id}.jpg", photo())
    for name in names:
        save(tmp_path / "gt" / name, patches(classes=2))
    definition = tmp_path / "d.toml"
    definition.write_text(
        f'name = "d"\nclasses = ["a", "b"]\n[benchmark]\nimages = "img"\nlabels = "{pattern}"\n'
    )
    with pytest.raises(InputError, match="several files for one image") as raised:
        build(definition, source=tmp_path, out=tmp_path / "b")
    assert "{id}" not in str(raised.value)
