"""A photograph is read as a viewer shows it, by `build photos`, `predict` and `parse` alike."""

import io
import re
import shutil
import struct
import subprocess
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

import benchmark_builder
import evaluator
import human_parsers
from human_parsers import photographs
from manifests import InputError
from manifests.imaging.viewing import read_photograph
from tests import models
from tests.support import photo, save

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")
needs_imagemagick = pytest.mark.skipif(not shutil.which("convert"), reason="needs ImageMagick")

ORIENTATIONS = "TopLeft TopRight BottomRight BottomLeft LeftTop RightTop RightBottom LeftBottom"
D65 = 0.3127, 0.3290
SRGB_PRIMARIES = (0.64, 0.33), (0.30, 0.60), (0.15, 0.06)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos"


@pytest.fixture
def seen(folder, monkeypatch):
    """Return the picture that all three readers make of the folder's one file."""

    def read():
        (path,) = folder.iterdir()
        pictures = []

        def model(image):
            pictures.append(image)
            return np.zeros(image.shape[:2], np.uint8)

        evaluator.predict(path, model, out=folder.with_name("parsed"))
        monkeypatch.setattr("human_parsers.loading.load", lambda _: model)
        human_parsers.parse(path, "any")
        bench = benchmark_builder.build(
            "photos", source=folder, out=folder.with_name("b"), corruptions=[], jobs=1
        )
        pictures.append(bench.image(bench.ids[0]))
        assert len(pictures) == 3 and all(np.array_equal(p, pictures[0]) for p in pictures)
        return pictures[0]

    return read


def encoded(pixels, format="JPEG", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format, **options)
    return buffer.getvalue()


def decoded(data):
    return np.array(Image.open(io.BytesIO(data)).convert("RGB"))


@needs_imagemagick
@pytest.mark.parametrize("compression", ["None", "LZW"])
@pytest.mark.parametrize("orientation", ORIENTATIONS.split())
def test_a_tiff_is_turned_as_imagemagick_turns_it(orientation, compression, folder, seen):
    stored, upright = save(folder.with_name("s.png"), photo()), folder.with_name("u.png")
    tiff = folder / "a.tif"
    flags = ["-orient", orientation, "-compress", compression]
    subprocess.run(["convert", stored, *flags, tiff], check=True)
    subprocess.run(["convert", tiff, "-auto-orient", "-strip", upright], check=True)
    assert np.array_equal(seen(), decoded(upright.read_bytes()))


@pytest.mark.parametrize("exif", ["apply", "ignore"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_a_labelled_tiff_follows_the_exif_rule(orientation, turns, exif, tmp_path):
    expected = np.rot90(photo(), turns if exif == "apply" else 0)
    save(tmp_path / "val_images/a.tif", photo(), tiffinfo={0x0112: orientation})
    save(tmp_path / "val_segmentations/a.png", models.by_redness(expected))
    (tmp_path / "val_id.txt").write_text("a")
    bench = benchmark_builder.build(
        "lip", source=tmp_path, out=tmp_path / "b", exif=exif, corruptions=[]
    )
    assert np.array_equal(bench.image("a"), expected)
    assert evaluator.run(bench, models.by_redness).scores().clean == 100


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif"])
def test_a_cut_out_lies_on_white(name, folder, seen):
    alpha = np.tile(np.uint8([0, 128, 255, 255]), (36, 11))
    save(folder / name, np.dstack([photo(), alpha]), lossless=True, exact=True)
    share = alpha[..., None] / 255
    assert np.abs(seen() - (share * photo() + (1 - share) * 255)).max() <= 1


@pytest.mark.parametrize("mode", ["P", "L", "RGB"])
def test_a_transparent_colour_is_white_too(mode, folder, seen):
    picture = Image.fromarray(photo()).convert(mode)
    save(folder / "a.png", picture, transparency=picture.getpixel((0, 0)))
    found = seen()
    assert found[0, 0].tolist() == [255] * 3
    assert (found == np.array(picture.convert("RGB"))).all(2).mean() > 0.8


def to_xyz(primaries):
    """The matrix from linear RGB to CIE XYZ under a D65 white, from the chromaticities."""
    columns, white = (
        np.array([[x / y, 1, (1 - x - y) / y] for x, y in points]).T
        for points in (primaries, [D65])
    )
    return columns * np.linalg.solve(columns, white).T


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.jpg"])
@pytest.mark.parametrize(
    "primaries",
    [((0.68, 0.32), (0.265, 0.69), (0.15, 0.06)), ((0.64, 0.33), (0.21, 0.71), (0.15, 0.06))],
    ids=["P3", "Adobe RGB"],
)
def test_a_wide_gamut_is_converted_to_srgb(primaries, name, folder, seen):
    colour = np.array([200, 60, 60])
    linear = np.linalg.solve(to_xyz(primaries), to_xyz(SRGB_PRIMARIES)) @ (
        ((colour / 255 + 0.055) / 1.055) ** 2.4
    )
    stored = np.full((16, 16, 3), (255 * linear ** (1 / 2.2)).round(), np.uint8)
    points = [value for x, y in primaries for value in (x, y, 1)]
    profile = imagecodecs.cms_profile("rgb", whitepoint=[*D65, 1], primaries=points, gamma=2.2)
    save(folder / name, stored, icc_profile=profile, lossless=True)
    assert np.abs(stored - colour).max() > 10
    assert np.abs(seen() - colour).max() <= 3


@pytest.mark.parametrize(
    "profile",
    [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"damaged" * 30],
    ids=["sRGB", "damaged"],
)
def test_an_srgb_or_a_damaged_profile_changes_nothing(profile, folder, seen):
    save(folder / "a.png", photo(), icc_profile=profile)
    assert np.array_equal(seen(), photo())


def test_parse_reads_a_pillow_image_as_it_reads_the_file_and_leaves_it_alone(monkeypatch):
    image = Image.fromarray(np.dstack([photo(), np.zeros((36, 44), np.uint8)]))
    image.info["note"] = "mine"
    monkeypatch.setattr("human_parsers.loading.load", lambda _: models.by_redness)
    assert (photographs.parse(image, "any") == 255 // 13).all()
    assert (image.mode, image.info) == ("RGBA", {"note": "mine"})


MALFORMED_EXIF = {
    "no TIFF header": b"not a TIFF header",
    "a cut header": b"II*\0\x08",
    "a cut directory": b"II*\0\x08\0\0\0\x05\0\x12\x01",
    "a resolution of one byte": b"II*\0\x08\0\0\0\x02\0"
    + struct.pack("<HHII", 0x011A, 7, 1, 72)
    + struct.pack("<HHII", 0x0128, 3, 1, 2)
    + bytes(4),
}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", MALFORMED_EXIF.values(), ids=MALFORMED_EXIF)
def test_malformed_exif_does_not_hide_a_whole_picture(exif, format, folder, seen):
    data = encoded(photo(), format, exif=b"Exif\0\0" + exif)
    (folder / f"a.{format}").write_bytes(data)
    assert np.array_equal(seen(), decoded(encoded(photo(), format)))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("marker", [0x13, 0xC0, 0xC4, 0xDA, 0xE1])
def test_a_jpeg_with_no_end_marker_and_a_video_after_it_is_read(marker, progressive, folder, seen):
    whole = encoded(photo(), progressive=progressive)
    video = (
        b"\0\0\0\x18ftypmp42PRIVATE" + bytes([0xFF, marker]) + np.random.RandomState(0).bytes(5000)
    )
    (folder / "a.jpg").write_bytes(whole[:-2] + video)
    assert np.array_equal(seen(), decoded(whole))
    assert b"PRIVATE" not in next(folder.with_name("b").glob("val_images/*")).read_bytes()


@pytest.mark.parametrize("progressive", [False, True])
def test_a_cut_jpeg_is_still_refused_and_only_a_build_is_told_of_its_option(progressive, folder):
    (folder / "a.jpg").write_bytes(encoded(photo(), progressive=progressive)[:-60])
    with pytest.raises(InputError, match=r"a truncated JPEG; get it again$"):
        read_photograph(folder / "a.jpg")
    with pytest.raises(InputError, match="--allow-truncated"):
        benchmark_builder.build("photos", source=folder, out=folder.with_name("b"))


def test_a_panorama_is_read_and_its_mask_is_kept(folder):
    save(folder / "a.jpg", photo(20, 9000))
    bench = benchmark_builder.build(
        "photos", source=folder, out=folder.with_name("b"), corruptions=[]
    )
    assert bench.image("a").shape == (1, 512, 3)
    parser = human_parsers.load(models.redness(), preprocessing=models.PLAIN)
    for _ in range(2):  # the second call reads the first one's mask
        (mask,) = evaluator.predict(folder, parser, out=folder.with_name("parsed")).values()
    assert Image.open(mask).size == (9000, 20)
    assert human_parsers.parse(photo(20, 9000), parser).shape == (20, 9000)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_108_megapixels_are_read_and_pillows_limit_is_left_as_it_was(folder):
    limit = Image.MAX_IMAGE_PIXELS
    save(folder / "a.jpg", Image.new("L", (12000, 9000), 90))
    bench = benchmark_builder.build(
        "photos", source=folder, out=folder.with_name("b"), corruptions=[]
    )
    assert np.array_equal(bench.image("a"), np.full((384, 512, 3), 90))
    assert limit == Image.MAX_IMAGE_PIXELS


def test_more_pixels_than_any_phone_makes_are_refused_from_the_header(folder):
    data = bytearray(encoded(photo(), "PNG"))
    data[16:24] = struct.pack(">II", 20000, 20000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (folder / "a.png").write_bytes(data)
    with pytest.raises(InputError, match=r"20000×20000.*256 megapixels"):
        read_photograph(folder / "a.png")


def test_an_avif_of_the_brand_mif1_is_read(folder, seen):
    data = encoded(photo(), "AVIF")
    (folder / "a.avif").write_bytes(data[:8] + b"mif1" + data[12:])
    assert np.array_equal(seen(), decoded(data))


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-200], lambda d: d[: d.index(b"mdat") + 4].ljust(len(d), b"\xff")]
)
def test_a_damaged_avif_is_named_and_the_other_files_get_their_masks(damage, folder):
    (folder / "a.avif").write_bytes(damage(encoded(photo(), "AVIF", quality=90)))
    save(folder / "b.jpg", photo())
    with pytest.raises(InputError, match=r"(?s)1 of the 2 masks.*damaged.*a\.avif"):
        evaluator.predict(folder, models.by_redness, out=folder.with_name("parsed"))


@pytest.mark.parametrize("channels", [slice(None), 0], ids=["RGB", "grey"])
def test_a_16_bit_tiff_is_refused_only_if_it_holds_8_bit_values(channels, folder):
    pixels = np.ascontiguousarray(photo()[..., channels]).astype(np.uint16)
    path = folder / "a.tif"
    path.write_bytes(imagecodecs.tiff_encode(pixels))
    with pytest.raises(InputError, match="values do not span 16 bits"):
        read_photograph(path)
    path.write_bytes(imagecodecs.tiff_encode(pixels * 257))
    assert np.array_equal(np.array(read_photograph(path))[..., channels], pixels)


@pytest.mark.parametrize(
    ("name", "start"), [("a.MP4", b""), ("a.mkv", b""), ("a.jpg", b"\0\0\0\x18ftypmp42")]
)
def test_a_video_is_called_a_video(name, start, folder):
    (folder / name).write_bytes(start + bytes(100))
    with pytest.raises(InputError, match="videos are not supported"):
        evaluator.predict(folder / name, models.by_redness, out=folder.with_name("parsed"))


def test_a_progressive_jpeg_that_is_cut_between_two_scans_is_refused(folder):
    whole = encoded(photo(), progressive=True)
    cuts = [found.start() for found in re.finditer(b"\xff[\xc4\xda]", whole)][4:]
    assert len(cuts) > 8
    for cut in cuts:
        (folder / "a.jpg").write_bytes(whole[:cut])
        with pytest.raises(InputError, match="truncated"):
            read_photograph(folder / "a.jpg")
