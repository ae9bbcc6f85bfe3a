"""A JPEG's segments. The kernels compile `segment_at` and `frame_at`, so those keep to what Numba takes."""

import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from recordio import limits
from recordio.images.errors import ImageError, require_within

SOF0, SOF1, SOF2 = 0xC0, 0xC1, 0xC2
DHT, RST0, SOI, EOI, SOS, DQT, DRI = 0xC4, 0xD0, 0xD8, 0xD9, 0xDA, 0xDB, 0xDD
APP0, APP1, APP2, APP13, APP14, APP15, COM = 0xE0, 0xE1, 0xE2, 0xED, 0xEE, 0xEF, 0xFE
EXIF, XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"

_FRAMES = set(range(0xC0, 0xD0)) - {DHT, 0xC8, 0xCC}
# What libjpeg would stop at. It passes over anything else, in a scan or between segments.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_CODES = {code for code in range(0xFF00, 0x10000) if _MARKER.match(code.to_bytes(2))}
_NEEDED = {APP1, SOS, EOI, *_FRAMES}
_code_and_length = struct.Struct(">HH").unpack_from


class Jpeg(NamedTuple):
    width: int
    height: int
    components: int
    progressive: bool
    app1: list[tuple[int, int]]  # Where the body of each segment of EXIF or XMP starts and ends.
    whole: bool  # Whether it is a usual Huffman JPEG, and has its end marker.


def segment_at(data: Any, at: int) -> tuple[int, int, int]:
    """The marker, and where its body starts and claims to end. The marker is 0 if there is none."""
    if at + 4 > len(data) or data[at] != 0xFF:
        return 0, at, at
    return data[at + 1] + 0, at + 4, at + 2 + (data[at + 2] << 8 | data[at + 3])


def frame_at(data: Any, body: int) -> tuple[int, int, int, int]:
    """The bits, width, height and components in a frame's first six bytes. Adding 0 widens them for Numba."""
    width, height = data[body + 3] << 8 | data[body + 4], data[body + 1] << 8 | data[body + 2]
    return data[body] + 0, width, height, data[body + 5] + 0


def read(data: bytes) -> Jpeg:
    segments, app1, frame, kind = _segments(data), [], 0, 0
    for marker, body, end in segments:
        if marker == APP1:
            app1.append((body, end))
        elif marker in _FRAMES and end - body >= 6 and not frame:
            frame, kind = body, marker
        elif marker == SOS and frame and end > body:
            break
    else:
        raise ImageError("cannot read the image's header: the JPEG is truncated, or has no frame")
    bits, width, height, components = frame_at(data, frame)
    if bits != 8 or components not in (1, 3, 4):
        raise ImageError(f"cannot decode a {bits}-bit JPEG of {components} components")
    if kind > SOF1 or data[body] < components:  # Otherwise libjpeg takes no second scan.
        scans = 1 + sum(marker == SOS for marker, _, _ in segments)
        most = min(limits.MAX_JPEG_SCANS, limits.MAX_SCANNED_PIXELS // max(1, width * height))
        require_within(scans, most, f"scans for a JPEG of {width} x {height}")
    # Only after the header, since a thumbnail in it has an end marker of its own.
    return Jpeg(
        width, height, components, kind & 3 == 2, app1, kind <= SOF2 and data.rfind(b"\xff\xd9", end) > 0
    )


def metadata(data: bytes, jpeg: Jpeg) -> tuple[bytes, bytes]:
    """The EXIF, which may take several segments, and the XMP."""
    exif = [data[start + len(EXIF) : end] for start, end in jpeg.app1 if data.startswith(EXIF, start, end)]
    xmp = [data[start + len(XMP) : end] for start, end in jpeg.app1 if data.startswith(XMP, start, end)]
    return b"".join(exif), b"".join(xmp[-1:])


def without_metadata(data: bytes, jpeg: Jpeg) -> bytes:
    """Pillow would parse the EXIF, warn of its faults, and for some of them refuse good pixels."""
    if not jpeg.app1:
        return data
    renamed = bytearray(data)
    for start, _ in jpeg.app1:
        renamed[start - 3] = APP15
    return bytes(renamed)


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Each whole frame, scan header and APP1, to the end of the first image."""
    at, scanned, size = 2, False, len(data)
    for _ in range(limits.MAX_IMAGE_PIECES):
        if at + 4 > size:
            return
        code, length = _code_and_length(data, at)
        if code not in _CODES:
            if not (found := _MARKER.search(data, at, size - 2)):
                return
            code, length = _code_and_length(data, at := found.start())
        marker, body = code & 0xFF, at + 4
        at = body + length - 2 if length > 2 else body
        if marker not in _NEEDED:
            continue
        if marker == EOI and not scanned:  # The end of a set of tables, which an image may follow.
            at = body - 2
        elif marker == EOI or at > size:
            return
        else:
            scanned = scanned or marker == SOS
            yield marker, body, at
    require_within(limits.MAX_IMAGE_PIECES + 1, limits.MAX_IMAGE_PIECES, "segments")
