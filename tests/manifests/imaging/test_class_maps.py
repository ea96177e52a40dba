"""What a palette PNG means, in labels and in predictions."""

import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import evaluator
from benchmark_builder import adopt, build
from manifests import InputError, open_benchmark
from manifests.imaging.palettes import COLOURS
from tests.support import DATA, needs_shared, save, write_predictions, write_split

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

OWN = np.uint8([(10 * i, 7, 200 - i) for i in range(20)])
GREYS = np.repeat(np.arange(20, dtype=np.uint8)[:, None], 3, 1)
MAGICK = shutil.which("magick") or shutil.which("convert")


def run_program(name, *words):
    if not shutil.which(name or ""):
        pytest.skip(f"needs {name or 'ImageMagick'}")
    subprocess.run([name, *map(str, words)], check=True, capture_output=True)


OPTIMISERS = {
    "oxipng": lambda path: pytest.importorskip("oxipng").optimize(path, level=2),
    "optipng": lambda path: run_program("optipng", "-o1", "-force", path),
    "imagemagick": lambda path: run_program(MAGICK, path, path),
    "imagemagick, to a palette": lambda path: run_program(MAGICK, path, f"PNG8:{path}"),
    "pillow": lambda path: Image.open(path).convert("RGB").quantize().save(path),
}


def renumbered(ids, colours, shift):
    """It shows each id's colour, under other indices."""
    order = np.roll(np.arange(len(colours), dtype=np.uint8), shift)
    picture = Image.fromarray(np.argsort(order).astype(np.uint8)[ids])
    picture.putpalette(colours[order].tobytes())
    return picture


def accuracy(bench, folder, **options):
    return evaluator.score(bench, folder, partial=True, **options).metrics()["pixel_accuracy"].min()


def labels_only(source, out, dataset="lip", **options):
    return build(dataset, source=source, out=out, labels_only=True, jobs=1, **options)


def redraw_labels(source, draw):
    for index, path in enumerate(sorted(source.glob("val_segmentations/*"))):
        save(path, draw(np.array(Image.open(path)), index))


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_a_real_optimiser_changes_no_score_id_or_digest(optimiser, tmp_path):
    def optimised(name, pattern):
        folder = shutil.copytree(DATA / name, tmp_path / name, copy_function=shutil.copyfile)
        for path in folder.glob(pattern):
            path.parent.chmod(0o755)
            OPTIMISERS[optimiser](path)
        return folder

    for name in ("voc2012", "lip", "atr"):
        before = labels_only(DATA / name, tmp_path / f"{name}-before", name)
        after = labels_only(
            optimised(name, "**/*[sS]egmentation*/*.png"), tmp_path / f"{name}-after", name
        )
        assert (after.id, after.digest) == (before.id, before.digest)
    folders = DATA / "atr-predictions", optimised("atr-predictions", "*/*.png")
    first, second = (evaluator.score(before, folder, partial=True) for folder in folders)
    assert first.confusion().equals(second.confusion())
    assert second.metrics().loc["clean", "miou"] == pytest.approx(64.08, abs=0.005)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
@pytest.mark.parametrize("kept", [[0], [0, 7], [0, 3, 17]])  # these become 1-bit or grey files
def test_a_mask_of_few_classes_survives_an_optimiser(optimiser, kept, source, tmp_path):
    redraw_labels(source, lambda label, index: label * np.isin(label, kept) if index else label)
    bench = labels_only(source, tmp_path / "bench")
    for name, colours in {"grey": GREYS, "voc": COLOURS["voc"]}.items():
        masks = write_predictions(
            bench, tmp_path / name, lambda ids, *_, c=colours: renumbered(ids, c, 0)
        )
        for path in masks.glob("clean/*"):
            OPTIMISERS[optimiser](path)
        if (optimiser, name) == ("imagemagick", "voc") and len(kept) < 3:
            # One palette file is left, whose indices are valid ids too: either may be meant.
            with pytest.raises(InputError, match="by their indices than by their voc colours"):
                accuracy(bench, masks)
            assert accuracy(bench, masks, palette="voc") == 100
        else:
            assert accuracy(bench, masks) == 100, name


@pytest.mark.parametrize("colours", [GREYS, COLOURS["voc"][:20], COLOURS["lip"]])
def test_renumbered_indices_are_read_by_their_greys_or_known_colours(
    bench, source, tmp_path, colours
):
    masks = write_predictions(
        bench, tmp_path / "p", lambda ids, _, k: renumbered(ids, colours, k + 1)
    )
    assert accuracy(bench, masks) == 100
    redraw_labels(source, lambda label, index: renumbered(label, colours, index + 1))
    assert labels_only(source, tmp_path / "out").id == bench.id


@pytest.mark.parametrize("colours", [OWN, 0 * OWN, 12 * GREYS])
def test_true_ids_keep_any_palette_of_their_own(bench, source, tmp_path, colours):
    masks = write_predictions(bench, tmp_path / "p", lambda ids, *_: renumbered(ids, colours, 0))
    assert accuracy(bench, masks) == accuracy(bench, masks, palette="voc") == 100
    redraw_labels(source, lambda label, _: renumbered(label, colours, 0))
    assert labels_only(source, tmp_path / "out").id == bench.id


def test_renumbered_unknown_colours_need_their_palette(bench, source, tmp_path):
    masks = write_predictions(bench, tmp_path / "p", lambda ids, _, k: renumbered(ids, OWN, k))
    with pytest.raises(InputError, match=r"different colours in different.*--palette FILE"):
        accuracy(bench, masks)
    np.savetxt(tmp_path / "own.txt", OWN, "%d", ",")
    assert accuracy(bench, masks, palette=tmp_path / "own.txt") == 100


def test_where_both_readings_fit_and_differ_the_user_says_which(bench, tmp_path):
    masks = write_predictions(bench, tmp_path, lambda ids, *_: renumbered(ids, GREYS, 3))
    with pytest.raises(InputError, match=r"--palette grey.*--palette indices"):
        accuracy(bench, masks)
    assert accuracy(bench, masks, palette="grey") == 100
    assert accuracy(bench, masks, palette="indices") == 0


def test_labels_in_colour_are_read_through_a_known_or_given_palette(bench, source, tmp_path):
    plain = shutil.copytree(source, tmp_path / "plain")
    redraw_labels(plain, lambda label, _: COLOURS["lip"][label])
    assert labels_only(plain, tmp_path / "known").id == bench.id
    redraw_labels(source, lambda label, _: OWN[label])
    with pytest.raises(InputError, match="--palette"):
        labels_only(source, tmp_path / "out")
    np.savetxt(tmp_path / "own.txt", OWN, "%d", ",")
    assert labels_only(source, tmp_path / "out", palette=tmp_path / "own.txt").id == bench.id


@pytest.mark.parametrize("draw", [lambda on: np.uint8(255) * on, Image.fromarray])
def test_labels_of_0_and_255_need_a_label_map(tmp_path, draw):
    source = write_split(tmp_path / "source", "ab", classes=2)
    truth = np.array(Image.open(source / "val_segmentations/a.png"))
    redraw_labels(source, lambda label, _: draw(label > 0))
    text = 'extends = "lip"\nclasses = ["Background", "Person"]\n'
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(InputError, match=r'label_map = \{ 255 = "Person" \}'):
        labels_only(source, tmp_path / "out", tmp_path / "own.toml")
    (tmp_path / "own.toml").write_text(text + 'label_map = { 255 = "Person" }')
    assert (labels_only(source, tmp_path / "out", tmp_path / "own.toml").label("a") == truth).all()


def test_an_adopted_sets_renumbered_labels_are_rewritten_only_in_a_copy(bench, tmp_path):
    theirs = shutil.copytree(bench.path, tmp_path / "theirs", symlinks=True)
    redraw_labels(theirs, lambda label, index: renumbered(label, GREYS, index + 1))
    assert (open_benchmark(theirs).label("a") == bench.label("a")).all()
    (theirs / "manifest.json").unlink()
    assert (
        adopt("lip", theirs, out=tmp_path / "copy", jobs=1).label("a") == bench.label("a")
    ).all()
    with pytest.raises(InputError, match="with --out"):
        adopt("lip", theirs, jobs=1)


def test_a_grey_among_colour_labels_is_its_class_also_where_any_value_is_valid(source, tmp_path):
    (tmp_path / "coats.toml").write_text(
        'extends = "lip"\nname = "coats"\nclasses = ["Other", "Coat"]\n'
        '[label_map]\n7 = "Coat"\ndefault = "Other"'
    )
    redraw_labels(source, lambda label, index: 7 * (label % 2) if index else label % 20)
    expected = labels_only(source, tmp_path / "ids", tmp_path / "coats.toml").id
    redraw_labels(source, lambda label, _: COLOURS["voc"][label])
    assert labels_only(source, tmp_path / "colours", tmp_path / "coats.toml").id == expected
