"""Benchmarks of photographs with no labels, and images that are shrunk first."""

import os
import sys
import unicodedata
import warnings

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

import evaluator
from benchmark_builder import build, convert
from benchmark_builder.cli import main
from manifests import InputError, InputWarning, verify
from manifests.imaging.overlays import coloured
from manifests.support.hashes import pixels_hash
from tests import scenes
from tests.support import DATA, invoke, needs_shared, patches, photo, save, write_split

FOG = {"corruptions": "fog", "severities": 3, "jobs": 1}


def photos(tmp_path, out="b", **options):
    return build("photos", source=tmp_path / "photos", out=tmp_path / out, **FOG | options)


def turned_exif():
    exif = Image.Exif()
    exif[0x0112] = 6  # stored on its left side, as by a phone that is held upright
    return exif


def test_a_folder_as_phones_and_people_leave_it(tmp_path):
    root = tmp_path / "photos"
    names = ["a.JPG", "a.webp", unicodedata.normalize("NFD", "Été/jour 1/café.png"), " b.jpg.png"]
    names += ["x/y.png", "x__y.png", "Z.png", "z.jpg", "tab\there.png"]
    for seed, name in enumerate(names):
        save(root / name, photo(seed=seed))
    for name in ("Thumbs.db", "clip.MOV", "._a.JPG", ".cache/c.jpg", "x/@eaDir/y.jpg"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(b"no image")
    (root / "x/again").symlink_to(root)
    flags = ["--corruptions", "fog", "--jobs", 1]
    done = invoke(main, "build", "photos", "--source", root, "--out", root / "b", *flags)
    assert "Found 9 photographs, and skipped 5 others: hidden ones (3), .db (1)" in done.stderr

    bench = photos(tmp_path, "photos/b")  # it now lies among them, and is not taken for any
    assert verify(bench, jobs=1) == []
    plain = {"a_JPG", "a_webp", "Été__jour 1__café", "b_jpg", "Z_png", "z_jpg", "tab_here"}
    assert [image_id[:9] for image_id in set(bench.ids) - plain] == ["x__y_png_"] * 2
    assert np.array_equal(bench.image("Été__jour 1__café"), photo(seed=2))
    assert not [*bench.path.rglob("val_segmentations")]


def test_a_turned_photograph_gives_the_pixels_of_an_upright_one(tmp_path):
    upright = photo(700, 530)
    save(tmp_path / "photos/upright.png", upright)
    save(tmp_path / "photos/turned.png", np.rot90(upright), exif=turned_exif())
    pictures = []
    for name in ("upright", "turned"):
        (tmp_path / "ids.txt").write_text(name)
        pictures.append(photos(tmp_path, name, ids=tmp_path / "ids.txt").image(name))
    assert pictures[0].shape == (512, 388, 3)
    assert np.array_equal(*pictures)


def test_heic_is_read_upright_through_the_plugin_or_names_it(tmp_path, monkeypatch):
    upright = photo(96, 64)
    (tmp_path / "photos").mkdir()
    stored = pillow_heif.from_pillow(Image.fromarray(np.rot90(upright)))
    stored.save(tmp_path / "photos/a.HEIC", quality=-1, chroma=444, exif=turned_exif().tobytes())
    assert np.abs(photos(tmp_path).image("a").astype(int) - upright).mean() < 2
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"(?s)pip install pillow-heif.*a\.HEIC"):
        photos(tmp_path, "again")


def test_every_file_that_cannot_be_read_is_named_and_nothing_is_written(tmp_path):
    whole = save(tmp_path / "photos/whole.jpg", photo()).read_bytes()
    (tmp_path / "photos/cut.jpg").write_bytes(whole[:900])
    (tmp_path / "photos/empty.png").touch()
    wide = save(tmp_path / "photos/wide.png", np.zeros((8, 70000), np.uint8))
    wide.write_bytes(wide.read_bytes()[:60])  # only its header can tell
    causes = r"(?s)truncated.*cut\.jpg.*empty\.png.*65,500.*70000×8.*--skip-damaged"
    with pytest.raises(InputError, match=causes):
        photos(tmp_path)
    assert not (tmp_path / "b").exists()


def test_skip_damaged_builds_the_benchmark_of_the_other_files_and_names_these(tmp_path, notes):
    whole = save(tmp_path / "photos/whole.jpg", photo())
    expected = photos(tmp_path, "expected").id
    (tmp_path / "photos/cut.jpg").write_bytes(whole.read_bytes()[:900])
    assert photos(tmp_path, skip_damaged=True).id == expected
    assert "cut.jpg" in notes()
    whole.unlink()
    with pytest.raises(InputError, match=r"cut\.jpg"):
        photos(tmp_path, "none", skip_damaged=True)


@pytest.mark.parametrize("size", [(36, 44), (1100, 1300)])
def test_copies_of_a_photograph_count_once(size, tmp_path, notes):
    for name in ("a/1.jpg", "b/1.jpg"):
        save(tmp_path / "photos" / name, photo(*size))
    save(tmp_path / "photos/c/tagged.jpg", photo(*size), comment="The same picture")
    for name in ("d.png", "e.bmp"):
        save(tmp_path / "photos" / name, photo(*size, seed=1))
    assert photos(tmp_path).ids == ("a__1", "d")
    assert "Skipped 3 copies of other images: b__1, c__tagged, e." in notes()


def test_a_labelled_split_keeps_its_copies_and_the_benchmark_names_them(tmp_path):
    for folder, pixels in zip(("img", "gt"), scenes.scene(0), strict=True):
        save(tmp_path / folder / "copy.png", pixels)
    with pytest.warns(InputWarning, match="copies of others in the split.*: copy"):
        bench = scenes.labelled(tmp_path, count=2, corruptions=[])
    assert bench.ids == ("00", "01", "copy")
    assert "copies of others" in evaluator.run(bench, scenes.by_colour).doubts[0]


def test_label_maps_are_skipped_and_a_folder_of_only_those_is_refused(tmp_path, notes):
    label = patches(120, 120)
    maps = {
        "ids": label,
        "ids with a void": np.where(label == 3, 255, label),
        "noisy ids": np.random.RandomState(0).randint(0, 20, (40, 40), np.uint8),
        "blank": 0 * label,
        "binary": Image.fromarray(label > 9),
        "palette": coloured(label + 1),
        "colours": coloured(label).convert("RGB"),
        "colours on white": ImageOps.invert(coloured(label).convert("RGB")),
        "16 bits": label.astype(np.uint16) * 1000,
    }
    for name, pixels in maps.items():
        save(tmp_path / f"photos/labels/{name}.png", pixels)
    with pytest.raises(InputError, match="label maps, and not photographs"):
        photos(tmp_path)
    on_white = np.pad(photo()[..., 0], 80, constant_values=255)
    pictures = {
        "grey": on_white,
        "night": photo()[..., 0] // 5,
        "few colours": Image.fromarray(photo()).quantize(32),
    }
    for name, pixels in pictures.items():
        save(tmp_path / f"photos/{name}.png", pixels)
    assert set(photos(tmp_path).ids) == set(pictures)
    assert f"Skipped {len(maps)} label maps" in notes()


@needs_shared
@pytest.mark.parametrize(("folder", "count"), [("atr", 17), ("voc2012", 5), ("cihp", 3)])
def test_of_a_real_dataset_only_the_photographs_are_taken(folder, count, tmp_path):
    bench = build("photos", source=DATA / folder, out=tmp_path, corruptions=[], jobs=1)
    assert len(bench.ids) == count and all("Images" in image_id for image_id in bench.ids)


def test_recycle_bins_and_unreadable_folders_are_skipped_and_counted(tmp_path, notes, monkeypatch):
    for seed, name in enumerate(["a", "$RECYCLE.BIN/S-1-5/b", "#recycle/c", "locked/d"]):
        save(tmp_path / f"photos/{name}.jpg", photo(seed=seed))
    listdir = os.listdir

    def refusing(path):  # permissions do not bind root, who may run these tests
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return listdir(path)

    monkeypatch.setattr(os, "listdir", refusing)
    assert photos(tmp_path).ids == ("a",)
    assert "recycle bins (2), folders that cannot be read (1)" in notes()


def test_a_folder_with_no_photograph_says_what_it_has(tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/a.CR2").touch()
    with pytest.raises(InputError, match=r"holds no photograph.*\.cr2 \(1\)"):
        photos(tmp_path)


def test_a_name_that_is_too_long_or_is_no_text_gets_an_id(tmp_path):
    deep = tmp_path / "photos" / ("é" * 100) / ("ü" * 100)
    save(deep / "a.png", photo())
    save(tmp_path / "photos" / os.fsdecode(b"caf\xe9.png"), photo(seed=1))
    bench = photos(tmp_path)
    assert (bench.ids[0], bench.ids[1][-4:], verify(bench, jobs=1)) == ("caf_", "ü__a", [])


@pytest.mark.parametrize("container", ["hdf5", "on-demand"])
def test_every_container_holds_them(container, tmp_path):
    for seed, name in enumerate("abc"):
        save(tmp_path / f"photos/{name}.jpg", photo(seed=seed))
    (tmp_path / "ids.txt").write_text("c\nb.jpg\n")
    bench = photos(tmp_path, ids=tmp_path / "ids.txt")
    other = convert(bench, container=container, out=tmp_path / "other", jobs=1)
    assert (other.ids, other.id, verify(other, jobs=1)) == (("b", "c"), bench.id, [])
    assert other.read("b", "fog_3") == bench.read("b", "fog_3")
    assert set(evaluator.BenchmarkDataset(other)[0]) == {"image", "id", "condition"}


def test_what_needs_labels_says_so(tmp_path):
    save(tmp_path / "photos/a.jpg", photo())
    bench = photos(tmp_path)
    for job in (lambda: bench.label("a"), lambda: evaluator.score(bench, tmp_path)):
        with pytest.raises(InputError, match="needs labels"):
            job()
    with pytest.raises(InputError, match="no labels"):
        photos(tmp_path, "c", labels_only=True)


@pytest.fixture
def large(tmp_path):
    root = write_split(tmp_path / "large", "ab")
    save(root / "val_images/a.jpg", photo(1100, 1500))
    save(root / "val_segmentations/a.png", patches(1100, 1500))
    return root


def test_max_side_shrinks_a_larger_image_with_its_label_and_enters_the_id(large, tmp_path):
    bench = build("lip", source=large, out=tmp_path / "b", max_side=150, **FOG)
    source = Image.open(large / "val_images/a.jpg")
    assert np.array_equal(bench.image("a"), source.resize((150, 110), Image.Resampling.BICUBIC))
    assert np.array_equal(bench.label("a"), patches(1100, 1500)[5::10, 5::10])
    assert bench.image("a", "fog_3").shape == (110, 150, 3)
    assert bench.read("b") == (large / "val_images/b.jpg").read_bytes()
    plain = build("lip", source=large, out=tmp_path / "c", labels_only=True, jobs=1)
    assert bench.id.split("-")[0] == plain.id.split("-")[0]
    assert plain.id.endswith("-6c5c2aad3b70") and not bench.id.endswith("-6c5c2aad3b70")
    assert verify(bench, jobs=1) == []


def test_shrunk_pixels_never_change(tmp_path):
    rows, columns = np.indices((701, 1003))
    card = np.stack([rows * columns, rows + 3 * columns, rows ^ columns], -1).astype(np.uint8)
    save(tmp_path / "photos/a.png", card)
    assert pixels_hash(photos(tmp_path).image("a"))[:16] == "ac28e1da446063af"


def test_large_images_of_ones_own_bring_a_warning_unless_a_size_is_chosen(large, tmp_path):
    options = {"source": large, "limit": 1, "labels_only": True, "jobs": 1}
    with pytest.warns(InputWarning, match=r"1,500 px long.*--max-side"):
        build("lip", out=tmp_path / "b", **options)
    with warnings.catch_warnings(action="error"):
        build("lip", out=tmp_path / "c", max_side=2000, **options)
