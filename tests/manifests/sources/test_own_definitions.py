"""A user's definition means what it says, and nothing is dropped without a word."""

import numpy as np
import pandas as pd
import pillow_heif
import pytest
from PIL import Image

import benchmark_builder
import evaluator
from manifests import InputError, InputWarning
from manifests.sources.datasets import load_dataset
from manifests.sources.splits import find_examples
from manifests.support.hashes import ids_digest
from tests.support import DATA, needs_shared, patches, photo, save

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

LABEL = patches(classes=2)
FOLDERS = '[benchmark]\nimages = "images"\nlabels = "labels"\n'
HEAD = 'name = "d"\nclasses = ["Background", "Object"]\n'


@pytest.fixture
def build(tmp_path):
    def build(text, **options):
        (tmp_path / "d.toml").write_text(text)
        return benchmark_builder.build(
            tmp_path / "d.toml",
            source=tmp_path / "s",
            out=tmp_path / "b",
            corruptions=[],
            **options,
        )

    return build


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("{id}.tif", "{id}.png"),
        ("{id}.jpg", "{id}.png"),
        ("{id}.jpg", "{id}_mask.png"),  # as Roboflow exports them
        ("{id}.png", "{id}_mask.png"),
        ("{id}_photo.png", "{id}.png"),
    ],
)
def test_images_and_labels_in_one_folder_are_told_apart(build, tmp_path, images, labels):
    for name in "ab":
        save(tmp_path / "s" / images.format(id=name), photo())
        save(tmp_path / "s" / labels.format(id=name), LABEL)
    bench = build(f'{HEAD}[benchmark]\nimages = "{images}"\nlabels = "{labels}"\n')
    assert bench.ids == ("a", "b")
    assert (bench.image("a") == Image.open(tmp_path / "s" / images.format(id="a"))).all()
    assert (bench.label("a") == LABEL).all()


def test_one_file_is_never_both(build, tmp_path):
    save(tmp_path / "s/a.png", LABEL)
    with pytest.raises(InputError, match="both image and label"):
        build(f'{HEAD}[benchmark]\nimages = "."\nlabels = "."\n')
    (tmp_path / "s/ids.txt").write_text("a")
    with pytest.raises(InputError, match="no such image file"):
        build(f'{HEAD}[benchmark]\nids = "ids.txt"\nimages = "{{id}}.tif"\nlabels = "{{id}}.png"\n')


def extended(tmp_path, text):
    (tmp_path / "e.toml").write_text(f'extends = "atr"\n{text}')
    return load_dataset(tmp_path / "e.toml")


def test_respelt_classes_keep_their_pairs_and_renamed_ones_ask_for_them(tmp_path):
    atr = load_dataset("atr")
    respelt = [name.lower().replace("-", "_") for name in atr.classes]
    assert extended(tmp_path, f"classes = {respelt}").pairs == [(9, 10), (12, 13), (14, 15)]
    renamed = [name.replace("Left-", "L").replace("Right-", "R") for name in atr.classes]
    with pytest.raises(InputError, match="Give left_right"):
        extended(tmp_path, f"classes = {renamed}")
    assert not extended(tmp_path, f"classes = {renamed}\nleft_right = []").pairs
    with pytest.raises(InputError, match="Left-arm and Right-arm"):
        extended(tmp_path, 'classes = ["0", "L", "R"]\nlabel_map = {14="L", 15="R", default="0"}')
    with pytest.warns(InputWarning, match="Give left_right"):
        extended(tmp_path, 'classes = ["a", "b"]')


def touch(root, ids):
    for folder, suffix in (("images", "jpg"), ("labels", "png")):
        (root / folder).mkdir(parents=True)
        for image_id in ids:
            (root / folder / f"{image_id}.{suffix}").touch()


def test_atrs_rule_is_not_for_ones_own_folders(tmp_path):
    touch(tmp_path, range(1100))
    own = extended(tmp_path, FOLDERS + FOLDERS.replace("benchmark", "train"))
    assert len(find_examples(own, tmp_path)) == 1100
    with pytest.raises(InputError, match="no image outside the benchmark's split"):
        find_examples(own, tmp_path, training=True)
    (tmp_path / "images").rename(tmp_path / "JPEGImages")
    (tmp_path / "labels").rename(tmp_path / "SegmentationClassAug")
    with pytest.warns(InputWarning, match="takes 1,000 of the 1,100 images"):
        find_examples(load_dataset("atr"), tmp_path)


@needs_shared
def test_atr_itself_in_other_folders_keeps_its_published_split(tmp_path):
    published = (DATA / "splits/atr-test.txt").read_text().split()
    touch(tmp_path, [*published, "997_9999", "z"])
    assert {s.id for s in find_examples(extended(tmp_path, FOLDERS), tmp_path)} == {*published}


def with_labels(tmp_path, label):
    save(tmp_path / "s/images/a.png", photo())
    save(tmp_path / "s/labels/a.png", label)


def two_tone():
    image = Image.fromarray(LABEL)
    image.putpalette([0, 0, 0, 255, 255, 255])
    return image


@pytest.mark.parametrize("label", [two_tone(), 255 * LABEL, Image.fromarray(LABEL > 0)])
def test_white_objects_are_found_under_a_label_map(build, tmp_path, label):
    with_labels(tmp_path, label)
    bench = build(f'{HEAD}label_map = {{ 255 = "Object", default = "Background" }}\n{FOLDERS}')
    assert (bench.label("a") == LABEL).all()


def test_white_objects_under_a_default_are_not_ignored_in_silence(build, tmp_path):
    text = f'{HEAD}label_map = {{ 0 = "Background", default = "Object" }}\n{FOLDERS}'
    with_labels(tmp_path, 255 * LABEL)
    with pytest.raises(InputError, match="say what 255 is"):
        build(text)
    soft = 255 * LABEL
    soft[0] = 128  # a smoothed edge
    with_labels(tmp_path, soft)
    with pytest.warns(InputWarning, match="More pixels are ignored"):
        build(text)


@pytest.mark.parametrize("colours", [[(255, 0, 0)], [(255, 0, 0), (0, 255, 0)], [(255, 255, 255)]])
def test_plain_colours_with_an_adaptive_palette_are_no_ids(build, tmp_path, colours):
    label = patches(classes=len(colours) + 1)
    with_labels(tmp_path, label)
    bench = build(f'name = "d"\nclasses = {list("abc"[: len(colours) + 1])}\n{FOLDERS}')
    drawn = Image.fromarray(np.uint8([(0, 0, 0), *colours])[label])
    save(tmp_path / "masks/clean/a.png", drawn.convert("P", palette=Image.Palette.ADAPTIVE))
    with pytest.raises(InputError, match="black at another index than 0"):
        evaluator.score(bench, tmp_path / "masks", partial=True)
    (tmp_path / "p.txt").write_text("\n".join(f"{r},{g},{b}" for r, g, b in [(0, 0, 0), *colours]))
    result = evaluator.score(bench, tmp_path / "masks", partial=True, palette=tmp_path / "p.txt")
    assert result.scores().clean == 100


def test_a_build_shows_each_class_share_and_names_an_absent_one(build, tmp_path, notes):
    with_labels(tmp_path, np.uint8([[0] * 22 + [1] * 11 + [255] * 11] * 36))
    with pytest.warns(InputWarning, match="No label has a pixel of Hat"):
        build(f'name = "d"\nclasses = ["Background", "Object", "Hat"]\n{FOLDERS}')
    assert "Background 50%, Object 25%, Hat 0%, ignored 25%" in notes()


def test_a_heic_photograph_named_jpg_is_named(build, tmp_path):
    save(tmp_path / "s/labels/a.png", LABEL)
    (tmp_path / "s/images").mkdir()
    pillow_heif.from_pillow(Image.fromarray(photo())).save(tmp_path / "s/images/a.jpg")
    with pytest.raises(InputError, match=r"a HEIC photograph.*convert it"):
        build(HEAD + FOLDERS)


def test_a_parquet_download_is_named(tmp_path):
    (tmp_path / "data").mkdir()
    table = pd.DataFrame({"image": [{"bytes": b"", "path": None}]})
    table.to_parquet(tmp_path / "data/train-00000-of-00002.parquet")
    with pytest.raises(InputError, match=r"Hugging Face table.*Save each row's image and mask"):
        benchmark_builder.build("atr", source=tmp_path, out=tmp_path / "b")


def test_cvats_label_map_is_named(build, tmp_path):
    with_labels(tmp_path, LABEL)
    path = tmp_path / "labelmap.txt"
    path.write_text("# label:color_rgb:parts:actions\nbackground:0,0,0::\nObject:250,50,83::\n")
    with pytest.raises(InputError, match=r"CVAT label map.*in the order of the dataset's classes"):
        build(HEAD + FOLDERS, palette=path)


def test_a_rule_that_the_user_gives_wins_over_the_standard_split(tmp_path):
    touch(tmp_path, "abcde")
    standard = f'standard = {{ count = 2, digest = "{ids_digest(["a", "b"])}" }}'
    dataset = extended(tmp_path, f"{FOLDERS}{standard}\nunlisted_start = 2\nunlisted_count = 2")
    assert [sample.id for sample in find_examples(dataset, tmp_path)] == ["c", "d"]


def test_an_inherited_list_is_named_and_an_inherited_label_map_is_respelt(tmp_path, notes):
    text = f'extends = "lip-person"\nclasses = ["background", "person"]\n{FOLDERS}'
    (tmp_path / "e.toml").write_text(text)
    assert load_dataset(tmp_path / "e.toml").class_of_stored[13] == 1
    assert "still takes its ids from lip-person's list" in notes()


def test_a_palette_whose_only_black_is_ignore_holds_ids(build, tmp_path):
    ids = np.where(patches(classes=3) == 2, 255, LABEL).astype(np.uint8)
    label = Image.fromarray(ids)
    label.putpalette([128, 64, 128, 244, 35, 232] + [0] * 762)
    with_labels(tmp_path, label)
    assert (build(HEAD + FOLDERS).label("a") == ids).all()


def test_an_adaptive_palette_with_no_black_raises_a_doubt(build, tmp_path):
    with_labels(tmp_path, LABEL)
    drawn = Image.fromarray(np.uint8([(68, 1, 84), (253, 231, 37)])[LABEL])
    save(tmp_path / "masks/clean/a.png", drawn.convert("P", palette=Image.Palette.ADAPTIVE))
    (doubt,) = evaluator.score(build(HEAD + FOLDERS), tmp_path / "masks", partial=True).doubts
    assert "look exchanged" in doubt
