"""A benchmark of one's own images holds no metadata, and other bytes always give another id."""

import io
import struct

import numpy as np
import pytest
from PIL import Image

from benchmark_builder import build
from manifests.support.hashes import pairs_digest, sha256
from tests.support import DATA, needs_shared, patches, photo, save

pytestmark = pytest.mark.filterwarnings("ignore::manifests.InputWarning")

SECRET = b"PRIVATE"
OWN = 'name = "own"\nextends = "lip"\n[benchmark]\nimages = "img"\nlabels = "val_segmentations"\n'


def jpeg(picture=None, format="JPEG", **options):
    buffer = io.BytesIO()
    (picture or Image.fromarray(photo())).save(buffer, format, **options)
    return buffer.getvalue()


def segment(marker, content):
    return bytes([0xFF, marker]) + struct.pack(">H", len(content) + 2) + content


def with_gps():
    exif = Image.Exif()
    exif[0x13B] = SECRET.decode()
    exif.get_ifd(0x8825)[2] = (48.0, 51.0, 30.0)
    return exif


def between_scans(data, inserted):
    place = data.rindex(b"\xff\xda")
    return data[:place] + inserted + data[place:]


THUMBNAIL = segment(0xE0, b"JFIF\0\1\1\0\0\1\0\1\3\1" + SECRET + b"..")
FILES = {
    "EXIF": jpeg(exif=with_gps()),
    "EXIF in grey": jpeg(Image.fromarray(photo()[..., 0]), exif=with_gps()),
    "EXIF in RGB with restarts": jpeg(exif=with_gps(), keep_rgb=True, restart_marker_blocks=2),
    "XMP": jpeg(xmp=SECRET),
    "a comment": jpeg(comment=SECRET),
    "IPTC": jpeg()[:2] + segment(0xED, b"Photoshop 3.0\0" + SECRET) + jpeg()[2:],
    "a thumbnail": jpeg()[:2] + THUMBNAIL + jpeg()[20:],
    "a comment between scans": between_scans(jpeg(progressive=True), segment(0xFE, SECRET)),
    "a video after it": jpeg() + SECRET + b"\xff\xd9",
    "a second picture": jpeg(None, "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    + SECRET,
}


def built(kind, data, tmp_path, name="a.jpg"):
    for folder in ("img", "val_images"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_bytes(data)
    save(tmp_path / "val_segmentations/a.png", patches())
    (tmp_path / "val_id.txt").write_text("a")
    (tmp_path / "own.toml").write_text(OWN)
    dataset = tmp_path / "own.toml" if kind == "own" else kind
    source = tmp_path / "img" if kind == "photos" else tmp_path
    return build(dataset, source=source, out=tmp_path / "b", corruptions=[])


def has_plain_id(bench, data, orientation=1):
    """Whether its images' part is that of a plain copy, which release 0.3.0 gave to every file."""
    return bench.id.startswith(pairs_digest([("a", f"{sha256(data)} {orientation}")])[:12])


@pytest.mark.parametrize("kind", ["photos", "own"])
@pytest.mark.parametrize("data", FILES.values(), ids=FILES)
def test_metadata_is_removed_with_no_loss_and_the_id_changes(data, kind, tmp_path):
    assert SECRET in data
    bench = built(kind, data, tmp_path)
    stored = bench.read("a")
    assert SECRET not in stored and stored.startswith(b"\xff\xd8") and len(stored) < len(data)
    assert np.array_equal(bench.image("a"), Image.open(io.BytesIO(data)).convert("RGB"))
    assert not has_plain_id(bench, data)


@pytest.mark.parametrize(
    ("kind", "data"), [("lip", FILES["EXIF"]), ("photos", jpeg()), ("own", jpeg())]
)
def test_a_built_in_dataset_and_a_file_with_no_metadata_keep_their_bytes_and_id(
    kind, data, tmp_path
):
    bench = built(kind, data, tmp_path)
    assert bench.read("a") == data and has_plain_id(bench, data)


@pytest.mark.parametrize(
    ("name", "data", "orientation", "is_plain"),
    [
        ("a.png", jpeg(None, "PNG", exif=with_gps()), 1, True),
        ("a.png", jpeg(Image.fromarray(photo()).convert("RGBA"), "PNG"), 1, True),
        ("a.png", jpeg(Image.fromarray(np.dstack([photo(), patches()])), "PNG"), 1, False),
        ("a.tif", jpeg(None, "TIFF", tiffinfo={0x0112: 3}), 3, False),
    ],
    ids=["EXIF", "opaque", "transparent", "turned TIFF"],
)
def test_a_decoded_photograph_gets_a_new_id_only_with_new_pixels(
    name, data, orientation, is_plain, tmp_path
):
    bench = built("photos", data, tmp_path, name)
    assert SECRET not in bench.read("a")
    assert has_plain_id(bench, data, orientation) == is_plain


@needs_shared
def test_real_jpegs_keep_their_pixels(tmp_path):
    files = sorted((DATA / "voc2012/JPEGImages").glob("*.jpg"))
    bench = build("photos", source=files[0].parent, out=tmp_path, corruptions=[], jobs=1)
    assert len(bench.ids) == len(files)
    for file in files:
        assert np.array_equal(bench.image(file.stem), Image.open(file).convert("RGB"))
