"""What users bring as a dataset."""

import io
import os
import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmark_builder import build
from manifests import InputError, InputWarning
from manifests.sources.datasets import builtin_datasets, load_dataset
from manifests.sources.id_lists import read_ids
from manifests.sources.splits import find_examples, split_kind
from tests.support import DATA, needs_shared, patches, photo, save, write_split

LIP, PARTS = "TrainVal_images", "TrainVal_parsing_annotations"
VOC, PART = "VOCdevkit/VOC2012", "pascal_person_part/pascal_person_part"
LAYOUTS = [
    ("lip", f"{LIP}/val_images", f"{PARTS}/val_segmentations", f"{LIP}/val_id.txt"),
    ("lip", f"{LIP}/{LIP}/val_images", f"{PARTS}/{PARTS}/val_segmentations", f"{LIP}/val_id.txt"),
    ("lip", "val_images", "val_segmentations", "val_id.txt"),
    ("atr", "JPEGImages", "SegmentationClassAug", None),
    ("atr", "humanparsing/JPEGImages", "humanparsing/SegmentationClassAug", None),
    ("atr", "JPEGImages", "SegmentationClassAug", "test_id.txt"),
    ("atr", "val_images", "val_segmentations", "val_id.txt"),
    ("pascal-person-part", "JPEGImages", "SegmentationPart", "list/val_id.txt"),
    ("pascal-person-part", "JPEGImages", f"{PART}_gt", f"{PART}_trainval_list/val.txt"),
    ("pascal-person-part", "val_images", "val_segmentations", "val_id.txt"),
    ("voc2012", "JPEGImages", "SegmentationClass", "ImageSets/Segmentation/val.txt"),
    (
        "voc2012",
        f"{VOC}/JPEGImages",
        f"{VOC}/SegmentationClass",
        f"{VOC}/ImageSets/Segmentation/val.txt",
    ),
]


def labels_of(source, out="labels", dataset="lip", **options):
    return build(
        dataset, source=source, out=source.parent / out, labels_only=True, jobs=1, **options
    )


def clean_of(source, **options):
    return build(
        "lip",
        source=source,
        out=source.parent / "out",
        corruptions=["brightness"],
        jobs=1,
        **options,
    )


@pytest.mark.parametrize(("dataset", "images", "labels", "listing"), LAYOUTS)
def test_every_layout_is_found_and_left_untouched(tmp_path, dataset, images, labels, listing):
    root = write_split(
        tmp_path / "mes données",
        ["x", "é y"],
        images=images,
        labels=labels,
        listing=listing,
        classes=7,
    )
    for path in [root, *root.rglob("*")]:
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    assert labels_of(root, dataset=dataset).ids == ("x", "é y")
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before


def test_an_unknown_layout_says_what_was_looked_for_and_where(tmp_path):
    with pytest.raises(InputError, match="Found no id list of lip") as caught:
        labels_of(tmp_path)
    assert str(tmp_path / LIP / "val_id.txt") in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "a\r\nb_1\r\nc\r\n",
        "\ufeffa\nb_1\nc",
        "\nc  \n\n a\t\nb_1\n\n",
        "a.jpg\nb_1.JPG\nc.png\n",
        "".join(f"/JPEGImages/{i}.jpg /SegmentationClassAug/{i}.png\n" for i in ("a", "b_1", "c")),
    ],
)
def test_an_id_list_as_users_save_it_gives_the_same_benchmark(source, bench, text):
    (source / "val_id.txt").write_bytes(text.encode())
    assert labels_of(source).id == bench.id


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a\nc\na\n", "listed twice"),
        ("../val_images/a\n", "not a plain id"),
        ("a\nd\n", "no such"),
        ("\n", "no ids"),
    ],
)
def test_a_bad_id_is_refused_never_dropped(source, text, cause):
    (source / "val_id.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        labels_of(source)


def test_all_faults_of_a_source_come_in_one_message_before_anything_is_written(source):
    image = source / "val_images/a.jpg"
    image.write_bytes(image.read_bytes()[:-200])
    save(source / "val_segmentations/b_1.png", patches(10, 12))
    save(source / "val_segmentations/c.png", np.full((38, 42), 20, np.uint8))
    (source / "val_id.txt").write_text("a\nb_1\nc\nd\n")
    with pytest.raises(InputError) as caught:
        labels_of(source)
    for part in ("truncated", "a.jpg", "differ in size", "label 12×10", "value 20", "no such"):
        assert part in str(caught.value)
    assert not (source.parent / "labels").exists()


def odd_images():
    rgb = photo()
    grey, palette = rgb[..., 1], Image.fromarray(rgb).quantize(32)
    return {
        "grey.jpg": (Image.fromarray(grey), np.dstack([grey] * 3), 12),
        "cmyk.jpeg": (Image.fromarray(rgb).convert("CMYK"), rgb, 12),
        "upper.JPG": (Image.fromarray(rgb), rgb, 12),
        "rgba.png": (Image.fromarray(np.dstack([rgb, grey])), rgb, 0),
        "palette.png": (palette, np.asarray(palette.convert("RGB")), 0),
        "16-bit.png": (
            Image.fromarray(grey.astype(np.uint16) * 256 + 255),
            np.dstack([grey] * 3),
            0,
        ),
    }


@pytest.mark.parametrize("name", odd_images())
def test_any_kind_of_image_is_read_as_8_bit_rgb(source, name):
    picture, expected, tolerance = odd_images()[name]
    (source / "val_images/a.jpg").unlink()
    save(source / "val_images" / f"a{os.path.splitext(name)[1]}", picture, quality=95)
    found = clean_of(source).image("a")
    assert (found.dtype, found.shape) == (np.uint8, expected.shape)
    assert np.abs(found - expected.astype(int)).mean() <= tolerance


@pytest.mark.parametrize("rule", ["apply", "ignore"])
def test_an_exif_rotation_needs_a_rule_and_then_all_files_align(source, rule):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save(source / "val_images/a.jpg", photo(), exif=exif)
    expected = np.asarray(
        ImageOps.exif_transpose(Image.open(path)) if rule == "apply" else Image.open(path)
    )
    save(source / "val_segmentations/a.png", patches(*expected.shape[:2]))
    with pytest.raises(InputError, match="--exif apply"):
        clean_of(source)
    built = clean_of(source, exif=rule)
    np.testing.assert_array_equal(built.image("a"), expected)
    for collection in ("clean", "brightness_1", "labels"):
        stored = Image.open(io.BytesIO(built.read("a", collection)))
        assert (stored.size[::-1], dict(stored.getexif())) == (expected.shape[:2], {})


@pytest.mark.parametrize("side", [8193, 100_000])
def test_a_huge_image_is_refused_from_its_header(source, side):
    (source / "val_images/a.jpg").unlink()
    data = bytearray(save(source / "val_images/a.png", photo()).read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (source / "val_images/a.png").write_bytes(data)
    with pytest.raises(InputError, match="limit of 8,192 px"):
        labels_of(source)


def test_a_users_own_data_set_is_one_file_and_its_faults_are_named(tmp_path):
    root = write_split(
        tmp_path / "own", ["x", "y"], images="img", labels="gt", listing=None, classes=3
    )
    text = 'name = "own"\nclasses = ["bg", "l", "r"]\nleft_right = [["l", "r"]]\n'
    text += '[benchmark]\nimages = "img"\nlabels = "gt"\n'
    definition = tmp_path / "own.toml"
    definition.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    built = labels_of(root, dataset=definition)
    assert (built.ids, built.dataset.mirrored_classes) == (("x", "y"), [0, 2, 1])
    for old, new, cause in [
        ("labels =", "lables =", "benchmark.lables: unknown key"),
        ('["l", "r"]]', '["l", "x"]]', "not in classes"),
        ("name", "format_version = 3\nname", "Upgrade"),
    ]:
        definition.write_text(text.replace(old, new))
        with pytest.raises(InputError, match=cause):
            load_dataset(definition)


def test_the_built_in_data_sets_have_the_protocols_classes_and_pairs():
    found = {
        name: (len(d.classes), d.pairs)
        for name in builtin_datasets()
        for d in [load_dataset(name)]
        if not d.stored_classes
    }
    assert found == {
        "lip": (20, [(14, 15), (16, 17), (18, 19)]),
        "atr": (18, [(9, 10), (12, 13), (14, 15)]),
        "pascal-person-part": (7, []),
        "voc2012": (21, []),
        "cihp": (20, [(14, 15), (16, 17), (18, 19)]),
        "ccp": (13, []),
        "cityscapes": (19, []),
        "ade20k": (150, []),
    }


def test_atr_without_lists_takes_the_public_split_and_never_trains_on_a_test_id(tmp_path):
    ids = sorted(str(number) for number in range(1705))
    for folder, suffix in (("JPEGImages", ".jpg"), ("SegmentationClassAug", ".png")):
        (tmp_path / folder).mkdir()
        for image_id in ids:
            (tmp_path / folder / (image_id + suffix)).touch()

    def split(**options):
        return [sample.id for sample in find_examples(load_dataset("atr"), tmp_path, **options)]

    assert (split(), split(training=True)) == (ids[:1000], ids[1000:])
    (tmp_path / "val_id.txt").write_text("\n".join(ids[1000:1700]))
    with pytest.warns(InputWarning, match="700 ids"):
        split()
    (tmp_path / "test_id.txt").write_text(ids[-1])
    assert split(training=True) == ids[1000:-1]
    for name in ("test_id.txt", "val_id.txt"):
        (tmp_path / name).unlink()
    (tmp_path / "list").mkdir()  # Grapy-ML's, whose test list is a stub
    for name, part in {"val": ids[5:9], "train": ids[9:12], "test": ids[:2]}.items():
        (tmp_path / f"list/{name}_id.txt").write_text("\n".join(part))
    assert (split(), split(training=True)) == (ids[5:9], ids[9:12])


@needs_shared
def test_the_public_id_lists_are_recognised_as_standard():
    lists = [read_ids([path]) for path in (DATA / "splits").rglob("*.txt")]
    lists.append(read_ids([DATA / "splits/atr-all.txt"])[1000:])
    lists += [
        [f"ADE_{s}_{k + 1:08}" for k in range(n)] for s, n in (("val", 2000), ("train", 20210))
    ]
    for dataset in map(load_dataset, ["lip", "atr", "pascal-person-part", "voc2012", "ade20k"]):
        for layout in (layout for layout in (dataset.benchmark, dataset.train) if layout.standard):
            (ids,) = [ids for ids in lists if split_kind(layout, ids) == "standard"]
            assert len(ids) == layout.standard.count
            assert split_kind(layout, ids[1:]) == "custom"


def test_the_id_says_which_part_differs(source, bench):
    def parts_that_differ(**options):
        found = labels_of(source, **options).id
        shutil.rmtree(source.parent / "labels")
        return [a != b for a, b in zip(found.split("-"), bench.id.split("-"), strict=True)]

    assert parts_that_differ(container="hdf5") == [False, False, False]
    assert parts_that_differ(seed=1) == parts_that_differ(jpeg_quality=80) == [False, False, True]
    save(source / "val_segmentations/a.png", Image.fromarray(patches()).convert("P"))
    save(source / "val_images/a.jpg", photo(seed=9))
    assert parts_that_differ() == [True, False, False]
    save(source / "val_segmentations/a.png", patches(seed=9))
    assert parts_that_differ() == [True, True, False]
