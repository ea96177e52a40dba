"""A JPEG segment parser that separates the picture from its metadata without recompressing it."""

import itertools
import re
from typing import NamedTuple

from manifests.imaging.images import JPEG_END, JPEG_START

# In compressed data, 0xFF is followed by 0 or by a restart marker. Any other byte ends the scan.
MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
END_OF_IMAGE = 0xD9
START_OF_SCAN = 0xDA
COMMENT = 0xFE
APPLICATION_MARKERS = range(0xE0, 0xF0)
START_OF_FRAME = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
COEFFICIENTS = 64  # the DCT coefficients in each 8 × 8 block of a colour component
TABLE_MARKERS = (0xC4, 0xCC, 0xDB, 0xDD)
MARKERS_BETWEEN_SCANS = {START_OF_SCAN, COMMENT, *TABLE_MARKERS, *APPLICATION_MARKERS}
JFIF = b"JFIF\0"
ADOBE = b"Adobe"
EXIF = b"Exif\0\0"
XMP = b"http://ns.adobe.com/xap/1.0/\0"
ICC_PROFILE = b"ICC_PROFILE\0"
HEADER_BYTES = 12  # the length of a JFIF segment before its thumbnail, and of an Adobe segment


class SplitJpeg(NamedTuple):
    """A JPEG file split into its picture and its metadata.

    Attributes:
        picture: A JPEG file with the same pixels and no metadata. It has no end marker if the
            original has none.
        metadata: The content of each application and comment segment that was removed.
        has_every_scan: Whether the scans supply the last bit of every DCT coefficient. A
            progressive file that is truncated between two scans still decodes, but more coarsely.
    """

    picture: bytes
    metadata: list[bytes]
    has_every_scan: bool

    @property
    def has_end_marker(self) -> bool:
        """Return whether the picture ends with the JPEG end-of-image marker."""
        return self.picture.endswith(JPEG_END)

    @property
    def pillow_info(self) -> dict[str, bytes]:
        """Return the file's EXIF, XMP and ICC profile, if any, keyed as in Pillow's `Image.info`.

        This is the metadata that affects how the picture is displayed.
        """
        exif, xmp, chunks = (
            [part.removeprefix(start) for part in self.metadata if part.startswith(start)]
            for start in (EXIF, XMP, ICC_PROFILE)
        )
        # Each chunk starts with two bytes that give its position and the number of chunks.
        profile = b"".join(chunk[2:] for chunk in sorted(chunks))
        info = {"exif": b"".join(exif), "xmp": b"".join(xmp), "icc_profile": profile}
        return {key: value for key, value in info.items() if value}


def split_jpeg(data: bytes) -> SplitJpeg:
    """Split a JPEG file's bytes into a metadata-free JPEG and the metadata, without decoding it.

    Any data after the picture, such as a video that a phone appended, is dropped.
    """
    kept = [JPEG_START]
    metadata: list[bytes] = []
    position = len(JPEG_START)
    kept_after_last_scan = 0
    pending_conditions: set[tuple[int, int]] = (
        set()
    )  # the (component, coefficient) pairs still incomplete
    while found := MARKER.search(data, position):
        marker = data[found.end() - 1]
        # After the first scan, anything but fill bytes between segments means the picture is over.
        if kept_after_last_scan and data[position : found.start()].strip(b"\xff"):
            break
        if marker == END_OF_IMAGE:
            return SplitJpeg(b"".join([*kept, JPEG_END]), metadata, not pending_conditions)
        position = found.end() + max(int.from_bytes(data[found.end() : found.end() + 2]), 2)
        content = data[found.end() + 2 : position]
        if kept_after_last_scan and not _may_follow_a_scan(marker, content):
            break
        if marker in START_OF_FRAME:
            pending_conditions = set(itertools.product(content[6::3], range(COEFFICIENTS)))
        if marker == START_OF_SCAN:
            pending_conditions -= _finished_by_scan(content)
            following = MARKER.search(data, position)
            position = following.start() if following else len(data)
            kept.append(data[found.start() : position])
            kept_after_last_scan = len(kept)
        elif marker != COMMENT and marker not in APPLICATION_MARKERS:
            kept.append(data[found.start() : position])
        elif header := _colour_header(marker, content):
            kept.append(found[0] + (len(header) + 2).to_bytes(2) + header)
        else:
            metadata.append(content)
    return SplitJpeg(
        b"".join(kept[:kept_after_last_scan] or kept), metadata, not pending_conditions
    )


def _finished_by_scan(header: bytes) -> set[tuple[int, int]]:
    """Return the (colour component, DCT coefficient) pairs that this JPEG scan completes."""
    if len(header) < 4 or header[-1] & 0x0F:  # nonzero if lower bits follow in a later scan
        return set()
    return set(itertools.product(header[1:-3:2], range(header[-3], header[-2] + 1)))


def _may_follow_a_scan(marker: int, content: bytes) -> bool:
    """Return whether a JPEG segment is valid after a scan, as opposed to stray trailing bytes."""
    if marker == START_OF_SCAN:
        return bool(content) and len(content) == 4 + 2 * content[0]
    return marker in MARKERS_BETWEEN_SCANS


def _colour_header(marker: int, content: bytes) -> bytes:
    """Return the part of a JFIF or Adobe segment that tells a decoder the colour space."""
    if len(content) < HEADER_BYTES:
        return b""
    if marker == 0xE0 and content.startswith(JFIF):
        return content[:HEADER_BYTES] + bytes(2)  # a thumbnail of 0 × 0 pixels
    return content[:HEADER_BYTES] if marker == 0xEE and content.startswith(ADOBE) else b""
