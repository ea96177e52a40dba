"""What users hand to `evaluator score`."""

import shutil
import stat
import zipfile

import h5py
import numpy as np
import pytest
from PIL import Image

import benchmark_builder
import evaluator
from evaluator.cli import main
from evaluator.predictions import storage
from manifests import CONDITIONS, InputError, InputWarning
from manifests.imaging.palettes import COLOURS
from manifests.sources.datasets import load_dataset
from tests.support import invoke, report_json, save, write_predictions, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")


def score(bench, folder, **options):
    return evaluator.score(bench, folder, partial=True, **options)


def is_perfect(result):
    return (result.metrics()["pixel_accuracy"] == 100).all()


def write_each(bench, folder, write, name="{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for image_id in bench.ids:
        write(folder / name.format(image_id), bench.label(image_id))


def with_labels(tmp_path, change):
    """A benchmark whose labels are `change` of the usual ones."""
    source = write_split(tmp_path / "source", ["a", "b"])
    for path in source.glob("val_segmentations/*"):
        save(path, change(np.array(Image.open(path))).astype(np.uint8))
    return benchmark_builder.build("lip", source=source, out=tmp_path / "b", labels_only=True)


def paletted(mask):
    picture = Image.fromarray(mask)
    picture.putpalette(COLOURS["mman"].tobytes())
    return picture


PICTURES = {
    "palette": paletted,
    "16-bit": lambda mask: mask.astype(np.uint16),
    "three equal channels": lambda mask: np.dstack([mask] * 3),
    "with alpha": lambda mask: np.dstack([mask] * 3 + [mask % 2]),
    "grey with alpha": lambda mask: np.dstack([mask, mask % 2]),
    **{f"{name} colours": colours.__getitem__ for name, colours in COLOURS.items()},
}


@pytest.mark.parametrize("kind", PICTURES)
def test_every_kind_of_png_gives_the_same_score(bench, tmp_path, kind):
    write_predictions(bench, tmp_path, lambda label, *_: PICTURES[kind](label))
    assert is_perfect(score(bench, tmp_path))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64", ">u2"])
@pytest.mark.parametrize("lead", [(), (1,), (1, 1)])
def test_arrays_of_any_integer_type_give_the_same_score(bench, tmp_path, dtype, lead):
    def write(path, label):
        np.save(path, np.asfortranarray(label.astype(dtype).reshape(*lead, *label.shape)))

    write_each(bench, tmp_path / "clean", write, "{}.npy")
    assert is_perfect(score(bench, tmp_path))


def test_the_palettes_begin_as_their_owners_define_them():
    assert COLOURS["voc"][[1, 7, 15, 20]].tolist() == [
        [128, 0, 0],
        [128] * 3,
        [192, 128, 128],
        [0, 64, 128],
    ]
    assert COLOURS["lip"][[2, 19]].tolist() == [[255, 0, 0], [255, 170, 0]]


def test_unknown_colours_need_a_palette_file(bench, tmp_path):
    colours = np.array([(10 * i, 7, 200 - i) for i in range(20)], np.uint8)
    folder = write_predictions(bench, tmp_path / "p", lambda label, *_: colours[label])
    with pytest.raises(InputError, match="--palette"):
        score(bench, folder)
    lines = "".join(f"{r}, {g}, {b}\r\n" for r, g, b in colours)
    (tmp_path / "palette.txt").write_text(lines, encoding="utf-8-sig")
    assert is_perfect(score(bench, folder, palette=tmp_path / "palette.txt"))


def test_colours_that_fit_two_palettes_differently_need_one_named(tmp_path):
    bench = with_labels(tmp_path, lambda label: 12 * (label % 2))  # VOC's class 2 has this green
    folder = write_predictions(bench, tmp_path / "p", lambda label, *_: COLOURS["lip"][label])
    with pytest.raises(InputError, match=r"voc and lip.*--palette"):
        score(bench, folder)
    assert is_perfect(score(bench, folder, palette="lip"))


@pytest.mark.parametrize(
    ("name", "write", "advice"),
    [
        ("{}.jpg", save, "save them as PNG"),
        ("{}.png", lambda path, label: save(path, label, format="JPEG"), "save them as PNG"),
        ("{}.png", lambda path, label: save(path, label > 0), "save class ids"),
        ("{}.png", lambda path, label: path.write_bytes(b"\x89PNG"), "damaged"),
        ("{}.npy", lambda path, label: np.save(path, np.eye(20)[label]), "argmax"),
        ("{}.npy", lambda path, label: np.save(path, label > 0), "integer class ids"),
        ("{}.npy", lambda path, label: np.save(path, np.array([{}])), "array of numbers"),
        ("{}.npy", lambda path, label: np.save(path, label.astype(int) - 256), "value -2"),
    ],
)
def test_what_cannot_hold_class_ids_is_refused_with_what_to_save(
    bench, tmp_path, name, write, advice
):
    write_each(bench, tmp_path / "clean", write, name)
    with pytest.raises(InputError, match=advice):
        score(bench, tmp_path)


def test_another_benchmarks_stamp_is_refused_and_none_is_unverified(bench, tmp_path):
    stamp = write_predictions(bench, tmp_path) / "submission.toml"
    assert score(bench, tmp_path).provenance.verified
    stamp.write_text(f'benchmark = "{bench.id[:-3]}xyz"')
    with pytest.raises(InputError, match="their settings differ"):
        score(bench, tmp_path)
    stamp.unlink()
    with pytest.warns(InputWarning, match="unverified"):
        assert not score(bench, tmp_path).provenance.verified


def zip_of(folder, archive, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(archive, "w", method) as file:
        for path in sorted(folder.rglob("*")):
            file.write(path, path.relative_to(folder))
    return archive


@pytest.mark.parametrize(
    "folders",
    [
        ("val_images", "weathers/fog/fog_3"),
        ("clean", "fog/3"),
        ("Clean", "FOG_3"),
        ("my run/clean", "my run/fog_3"),
        ("clean/sp_results", "fog_3/sp_results"),
    ],
)
@pytest.mark.parametrize("packing", ["folder", "zip", "a zip per condition"])
def test_every_arrangement_is_found_and_clutter_is_ignored(bench, tmp_path, folders, packing):
    root = tmp_path / "p"
    for folder in (root / name for name in folders):
        write_each(bench, folder, save)
        write_each(bench, folder, lambda path, label: save(path, label * 0), "{}_vis.png")
        write_each(bench, root / "__MACOSX" / folder.name, lambda path, _: path.write_text("x"))
        for name in (".DS_Store", "log.txt", "._a.png"):
            (folder / name).write_text("x")
        if packing == "a zip per condition":
            zip_of(folder, folder.with_name(f"{folder.name}.zip"), zipfile.ZIP_STORED)
            shutil.rmtree(folder)
    result = score(bench, zip_of(root, tmp_path / "p.zip") if packing == "zip" else root)
    assert list(result.counts) == ["clean", "fog_3"]
    assert is_perfect(result)


def test_another_naming_needs_a_pattern(bench, tmp_path):
    write_each(bench, tmp_path / "clean", save, "{}_fake_B.png")
    with pytest.raises(InputError, match=r"(?s)_fake_B.png.*--pattern"):
        score(bench, tmp_path)
    assert is_perfect(score(bench, tmp_path, pattern="{id}_fake_B.png"))


def test_all_problems_come_in_one_message_and_nothing_is_stored(bench, tmp_path):
    folder = write_predictions(bench, tmp_path / "p", conditions=["clean", "fog_1", "fog/1"])
    (folder / "clean" / "a.png").unlink()
    save(folder / "clean" / "b_1.png", np.zeros((9, 9), np.uint8))
    save(folder / "clean" / "c.png", bench.label("c") + 1)
    done = invoke(main, "score", bench.path, folder, "--out", tmp_path / "r.h5")
    assert done.exit_code == 1
    for cause in (
        "1 × missing prediction",
        "79 × missing condition",
        "--resize stretch|letterbox",
        "value 20",
        "two folders",
    ):
        assert cause in done.stderr
    assert not (tmp_path / "r.h5").exists()


def test_masks_of_the_parsers_own_size_are_brought_back(tmp_path):
    bench = with_labels(tmp_path, lambda label: label)

    def stretched(label, *_):
        return label.repeat(3, 0).repeat(2, 1)

    def letterboxed(label, *_):  # at scale 1, in a square frame
        return np.pad(label, [((label.shape[1] - len(label)) // 2,) * 2, (0, 0)])

    for rule, predict in {"stretch": stretched, "letterbox": letterboxed}.items():
        result = score(bench, write_predictions(bench, tmp_path / rule, predict), resize=rule)
        assert is_perfect(result)
        assert rule in result.provenance.test_settings


def test_ce2ps_letterbox_is_undone_by_its_own_rule(tmp_path):
    bench = with_labels(tmp_path, lambda label: label)

    def letterboxed(label, *_):  # the box of width − 1 px fills the frame, at scale 2
        side, (height, width) = 2 * (label.shape[1] - 1), label.shape
        mask = np.zeros((side + 1, side + 1), np.uint8)
        mask[width - height :: 2, ::2][:height] = label
        mask[:, side - 1] = mask[:, side]  # the last column lies just outside the frame
        return mask[:side, :side]

    folder = write_predictions(bench, tmp_path / "p", letterboxed)
    assert is_perfect(score(bench, folder, resize="letterbox-ce2p"))
    assert not is_perfect(score(bench, folder, resize="letterbox"))


@pytest.mark.parametrize("value", [20, 255])
def test_a_value_past_the_classes_is_refused_unless_the_truth_is_ignored(tmp_path, value):
    bench = with_labels(tmp_path, lambda label: np.where(label == 3, 255, label))
    for truth in (255, 0):
        write_predictions(
            bench,
            tmp_path / str(truth),
            lambda m, *_, t=truth: np.where(m == t, np.uint8(value), m),
        )
    assert is_perfect(score(bench, tmp_path / "255"))
    with pytest.raises(InputError, match=f"value {value}"):
        score(bench, tmp_path / "0")


def test_absent_classes_are_named_and_left_out_unless_they_are_to_count_zero(tmp_path):
    bench, out = with_labels(tmp_path, lambda label: label % 2), tmp_path / "r.h5"
    done = invoke(
        main,
        "score",
        bench.path,
        write_predictions(bench, tmp_path / "p"),
        "--partial",
        "--out",
        out,
    )
    assert "Hair, Glove" in done.stderr
    assert report_json(out)[0]["clean"]["miou"] == 100
    assert report_json(out, "--absent-classes", "zero")[0]["clean"]["miou"] == 10
    assert len(report_json(out)[0]["absent_classes"]) == 18
    assert report_json(out, "--absent-classes", "skip")[0]["clean"]["miou"] == 100


LIP, ATR = load_dataset("lip"), load_dataset("atr")
AS_ATR = [ATR.classes.index(name) if name in ATR.classes else 4 for name in LIP.classes]


@pytest.mark.parametrize(
    ("table", "conditions", "looks"),
    [
        ([*range(14), 15, 14, 17, 16, 19, 18], ["clean"], "Left and right look swapped"),
        (AS_ATR, ["clean"], "ATR class ids"),
        (range(20), ["clean", "fog_2"], "clean = fog_2"),
    ],
)
def test_a_likely_mistake_is_scored_with_a_warning(bench, tmp_path, table, conditions, looks):
    write_predictions(bench, tmp_path, lambda label, *_: np.uint8(table)[label], conditions)
    with pytest.warns(InputWarning, match=looks):
        score(bench, tmp_path)


@pytest.mark.slow
def test_an_honest_submission_gets_no_warning_and_any_worker_count_agrees(
    bench, submissions, tmp_path, monkeypatch
):
    done = invoke(main, "score", bench.path, submissions["poor"], "--out", tmp_path / "r.h5")
    assert done.stderr == ""
    monkeypatch.setattr("evaluator.predictions.counting.BLOCK_SIZE", 2)
    other, stored = (
        evaluator.score(bench, submissions["poor"], jobs=2),
        evaluator.read_result(tmp_path / "r.h5"),
    )
    assert stored.complete
    for condition in CONDITIONS:
        assert all(map(np.array_equal, other.counts[condition.name], stored.counts[condition.name]))


@pytest.mark.parametrize(
    ("name", "mode", "size", "cause"),
    [
        ("../outside.png", stat.S_IFREG, 1, "leaves the archive"),
        ("/outside.png", stat.S_IFREG, 1, "leaves the archive"),
        ("clean/link.png", stat.S_IFLNK, 1, "a link"),
        ("clean/huge.png", stat.S_IFREG, 2 << 20, "over the limit"),
    ],
)
def test_an_unsafe_archive_is_refused_and_nothing_is_written(
    bench, tmp_path, monkeypatch, name, mode, size, cause
):
    monkeypatch.setattr(storage, "MAX_FILE_BYTES", 1 << 20)
    archive = zip_of(write_predictions(bench, tmp_path / "p"), tmp_path / "p.zip")
    member = zipfile.ZipInfo(name)
    member.external_attr = mode << 16
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr(member, bytes(size))
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=cause):
        score(bench, archive)
    assert sorted(tmp_path.rglob("*")) == before


def test_labels_that_the_manifest_disowns_are_refused(tmp_path):
    bench = with_labels(tmp_path, lambda label: label)
    save(bench.path / "val_segmentations" / "a.png", bench.label("a") // 2)
    with pytest.raises(InputError, match="do not match its manifest"):
        score(bench, write_predictions(bench, tmp_path / "p"))


def test_out_never_replaces_a_file_that_is_no_result(bench, submissions, tmp_path):
    (tmp_path / "notes.h5").write_text("mine")
    with pytest.raises(InputError, match="is not a result"):
        score(bench, submissions["good"], out=tmp_path / "notes.h5")
    assert (tmp_path / "notes.h5").read_text() == "mine"


@pytest.mark.parametrize("damage", ["truncated", "counts", "newer"])
def test_a_damaged_or_newer_result_gets_a_clear_message(results, tmp_path, damage):
    path = shutil.copy(results["good"], tmp_path)
    with h5py.File(path, "r+") as file:
        file["conditions/fog_1/correct"][0, 0] += damage == "counts"
        file.attrs["format_version"] += 2 * (damage == "newer")
    if damage == "truncated":
        (tmp_path / "good.h5").write_bytes(results["good"].read_bytes()[:-2000])
    done = invoke(main, "report", path)
    assert (done.exit_code, done.stdout) == (1, "")
    assert ("Upgrade" if damage == "newer" else "is damaged") in done.stderr
